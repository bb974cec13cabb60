; out[i] = a[i] + b[i] on RDNA3, with one thread for each element.

.target gfx1100
.kernel vector_add(f32* a, f32* b, f32* out, i32 n)     ; parameters are scalar registers, loaded for you
.reg    i, x, y
.ureg   first

    s_mul_i32         first, ctaid.x, ntid.x    ; the scalar unit computes what all lanes share
    v_add_nc_u32      i, first, tid.x
    v_cmpx_gt_i32     n, i                      ; EXEC keeps only the lanes with n > i
    v_lshlrev_b32     i, 2, i
    global_load_b32   x, i, a                   ; a scalar base and a 32-bit offset for each lane
    global_load_b32   y, i, b
    s_waitcnt         vmcnt(0)                  ; nothing waits for a load unless you say so
    v_add_f32         x, x, y
    global_store_b32  i, x, out
    s_endpgm

.launch grid = (n + 127) / 128, block = 128
.arg    n = 1000
.arg    a[n] = i
.arg    b[n] = 0.5 * i
.arg    out[n]
.expect out = a + b
