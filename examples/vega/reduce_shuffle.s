; The sum of an array on Vega: DPP across the wave, then one atomic for each wave.

.target gfx900
.kernel reduce_shuffle(i32* values, i32* total, i32 n)
.waits  auto
.reg    i, sum, zero
.ureg   first, low
.pred   everyone

    s_mul_i32         first, ctaid.x, ntid.x
    v_add_u32         i, first, tid.x
    v_mov_b32         sum, 0
    s_mov_b64         everyone, exec
    v_cmpx_gt_i32     vcc, n, i
    v_lshlrev_b32     i, 2, i
    global_load_dword sum, i, values
    s_mov_b64         exec, everyone            ; the lanes past the end take part again, with zeros

.repeat 4, step                                 ; add the lane 1, 2, 4 and 8 places down, or zero at the row's edge
.const  DISTANCE = 1 << step
    v_add_u32         sum, sum, sum row_shr:DISTANCE bound_ctrl:1
.endrepeat
    v_add_u32         sum, sum, sum row_bcast:15 row_mask:0xa     ; rows 1 and 3 add the row before
    v_add_u32         sum, sum, sum row_bcast:31 row_mask:0xc     ; rows 2 and 3 add the lower half
    v_readlane_b32    low, sum, 63

    s_mov_b64         exec, 1
    v_mov_b32         sum, low
    v_mov_b32         zero, 0
    global_atomic_add zero, sum, total
    s_endpgm

.launch grid = (n + 255) / 256, block = 256
.arg    n = 10000
.arg    values[n] = i % 100 - 20
.arg    total[1]
.expect total = sum(values)
