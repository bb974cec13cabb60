// out = a @ b on Intel, through tiles in shared local memory. n must be a multiple of 16, and below 16,384.
.target gen12
.const  TILE = 16
.kernel matmul_tiled(f32* a, f32* b, f32* out, i32 n)
.required_threads TILE, TILE
.shared f32 tile_a[TILE, TILE]
.shared f32 tile_b[TILE, TILE]
.reg    row:d, column:d, at_a:d, at_b:d, own:d, at:d, sum:f, from_a[4]:f, from_b:f
.ureg   first:d, stride:d, left:d
        shl    stride, n, 2
        shl    first, ctaid.y, 4
        add    row, first, tid.y
        mul    row, row, stride:uw                  // rows and columns are byte offsets from here on
        shl    first, ctaid.x, 6
        shl    own, tid.x, 2
        add    column, first, own
        add    at_a, row, own
        mul    at_b, stride, tid.y
        add    at_b, at_b, column
        mul    at, tid.y, 4 * TILE
        add    own, own, at
        shl    stride, stride, 4
        mov    left, n
        mov    sum, 0.0
next_tile:
        load   from_a, a[at_a]
        load   from_b, b[at_b]
        store  slm[own], from_a                     // tile_a starts at 0
        add    at, own, tile_b
        store  slm[at], from_b
        barrier
.repeat TILE / 4, quad
        and    at, own, -4 * TILE
        add    at, at, 16 * quad
        load.x4 from_a, slm[at]
.repeat 4, k
        and    at, own, 4 * TILE - 1
        add    at, at, tile_b + 4 * TILE * (4 * quad + k)
        load   from_b, slm[at]
        mad    sum, sum, from_a[k], from_b
.endrepeat
.endrepeat
        barrier
        add    at_a, at_a, 4 * TILE
        add    at_b, at_b, stride
        add    (gt)f0.0 left, left, -TILE
(W&f0.0) jmpi  next_tile
        add    at, row, column
        store  out[at], sum

.launch grid = [n / TILE, n / TILE], block = [TILE, TILE]
.arg    n = 64
.arg    a[n, n] = (i + 2 * j) % 7
.arg    b[n, n] = (3 * i + j) % 5 - 2
.arg    out[n, n]
.expect out = a @ b
