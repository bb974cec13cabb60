; out = a @ b on RDNA3, through tiles in local memory. n must be a multiple of 16.

.target gfx1100
.const  TILE = 16

.kernel matmul_tiled(f32* a, f32* b, f32* out, i32 n)
.required_threads TILE, TILE
.waits  auto
.shared f32 tile_a[TILE, TILE]
.shared f32 tile_b[TILE, TILE]
.reg    row, column, at_a, at_b, own, row_start, column_start, sum
.reg    from_a[4], from_b[4]
.ureg   left, stride

    v_lshl_add_u32    column, ctaid.x, 4, tid.x
    v_lshl_add_u32    row, ctaid.y, 4, tid.y
    v_mad_u32_u24     at_a, row, n, tid.x
    v_mad_u32_u24     at_b, tid.y, n, column
    v_lshlrev_b32     at_a, 2, at_a
    v_lshlrev_b32     at_b, 2, at_b
    v_mul_u32_u24     row_start, 4 * TILE, tid.y
    v_lshlrev_b32     column_start, 2, tid.x
    v_add_nc_u32      own, row_start, column_start
    v_mov_b32         sum, 0
    s_mul_i32         stride, n, 4 * TILE
    s_mov_b32         left, n

next_tile:
    global_load_b32   from_a[0], at_a, a        ; each thread fetches one element of each tile
    global_load_b32   from_b[0], at_b, b
    ds_store_b32      own, from_a[0] offset:tile_a
    ds_store_b32      own, from_b[0] offset:tile_b
    s_barrier

.repeat TILE / 4, quad
    ds_load_b128      from_a, row_start offset:tile_a + 16 * quad
.repeat 4, k
    ds_load_b32       from_b[k], column_start offset:tile_b + 4 * TILE * (4 * quad + k)
.endrepeat
.repeat 4, k
    v_fmac_f32        sum, from_a[k], from_b[k]
.endrepeat
.endrepeat
    s_barrier                                   ; no thread may refill a tile that another still reads

    v_add_nc_u32      at_a, 4 * TILE, at_a
    v_add_nc_u32      at_b, stride, at_b
    s_sub_i32         left, left, TILE
    s_cmp_gt_i32      left, 0
    s_cbranch_scc1    next_tile

    v_mad_u32_u24     at_a, row, n, column
    v_lshlrev_b32     at_a, 2, at_a
    global_store_b32  at_a, sum, out
    s_endpgm

.launch grid = [n / TILE, n / TILE], block = [TILE, TILE]
.arg    n = 64
.arg    a[n, n] = (i + 2 * j) % 7
.arg    b[n, n] = (3 * i + j) % 5 - 2
.arg    out[n, n]
.expect out = a @ b
