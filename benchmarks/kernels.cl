// The same kernels as in kernels.cu.
kernel void vector_add(global const float* a, global const float* b, global float* out, int n) {
  int i = get_global_id(0);
  if (i < n) out[i] = a[i] + b[i];
}

kernel void sgemm(global const float* a, global const float* b, global float* out, int n) {
  local float tile_a[16][16], tile_b[16][16];
  int x = get_local_id(0), y = get_local_id(1), row = get_group_id(1) * 16 + y, column = get_group_id(0) * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    tile_a[y][x] = a[row * n + start + x];
    tile_b[y][x] = b[(start + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; k++) sum += tile_a[y][k] * tile_b[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[row * n + column] = sum;
}

kernel void mandelbrot(global const float* real, global const float* imaginary, global int* out, int n) {
  int i = get_global_id(0), steps = 0;
  float cx = real[i], cy = imaginary[i], x = 0, y = 0;
  for (; steps < n && x * x + y * y < 4; steps++) {
    float next = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = next;
  }
  out[i] = steps;
}
