; Collatz steps on RDNA3. A wave has one program counter, so lanes leave a loop by leaving EXEC.

.target gfx1100
.kernel divergent_loop(u32* start, u32* steps)
.reg    at, value, count, tripled, odd
.pred   everyone

    v_lshlrev_b32     at, 2, tid.x
    global_load_b32   value, at, start
    v_mov_b32         count, 0
    s_mov_b32         everyone, exec_lo
    s_waitcnt         vmcnt(0)
loop:
    v_cmpx_lt_u32     1, value                  ; the lanes that have reached 1 drop out
    s_cbranch_execz   together                  ; the wave leaves only when all have
    v_and_b32         odd, 1, value
    v_cmp_eq_u32      vcc_lo, 1, odd
    v_mad_u32_u24     tripled, value, 3, 1
    v_lshrrev_b32     value, 1, value
    v_cndmask_b32     value, value, tripled, vcc_lo
    v_add_nc_u32      count, 1, count
    s_branch          loop
together:
    s_mov_b32         exec_lo, everyone
    global_store_b32  at, count, steps
    s_endpgm

.launch grid = 1, block = 32
.arg    start[32] = i + 1
.arg    steps[32]
.expect steps = [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9, 9, 17, 17, 4,
                 12, 20, 20, 7, 7, 15, 15, 10, 23, 10, 111, 18, 18, 18, 106, 5]
