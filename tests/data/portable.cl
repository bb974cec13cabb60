// OpenCL versions of the portable kernels of hopper/kernels.cu, with local memory in place of warp operations.
#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define KERNEL(name, A, O) kernel void name(global const A* a, global const A* b, global O* out, int n)
#define GID ((int)get_global_id(0))
#define LID ((int)get_local_id(0))
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)

KERNEL(vector_add, float, float) { if (GID < n) out[GID] = a[GID] + b[GID]; }

KERNEL(saxpy_grid_stride, float4, float4) {
  for (int i = GID; i < n; i += get_global_size(0)) out[i] = fma((float4)2.5f, a[i], b[i]);
}

KERNEL(reduce_shuffle, float, float) {
  local float partial[256];
  partial[LID] = GID < n ? a[GID] * b[GID] : 0;
  for (int d = 128; d; d >>= 1) {
    SYNC;
    if (LID < d) partial[LID] += partial[LID + d];
  }
  if (LID == 0) out[get_group_id(0)] = partial[0];
}

KERNEL(sgemm_tiled, float, float) {
  local float ta[16][16], tb[16][16];
  int x = LID, y = get_local_id(1), row = get_global_id(1);
  float sum = 0;
  for (int t = 0; t < n; t += 16) {
    ta[y][x] = a[row * n + t + x];
    tb[y][x] = b[(t + y) * n + GID];
    SYNC;
    for (int k = 0; k < 16; k++) sum = fma(ta[y][k], tb[k][x], sum);
    SYNC;
  }
  out[row * n + GID] = sum;
}

KERNEL(transpose, float, float) {
  local float tile[32][33];
  int x = LID, y = get_local_id(1), left = get_group_id(0) * 32, top = get_group_id(1) * 32;
  for (int j = 0; j < 32; j += 8) tile[y + j][x] = a[(top + y + j) * n + left + x];
  SYNC;
  for (int j = 0; j < 32; j += 8) out[(left + y + j) * n + top + x] = tile[x][y + j];
}

KERNEL(histogram, uchar, uint) {
  local uint bins[256];
  bins[LID] = 0;
  SYNC;
  for (int i = GID; i < n; i += get_global_size(0)) atomic_inc(&bins[a[i]]);
  SYNC;
  atomic_add(&out[LID], bins[LID]);
}

kernel void scan_dynamic_shared(global const uint* a, global const uint* b, global uint* out, int n, local uint* s) {
  s[LID] = a[GID] & 0xffff;
  for (int d = 1; d < get_local_size(0); d *= 2) {
    SYNC;
    uint v = LID >= d ? s[LID - d] : 0;
    SYNC;
    s[LID] += v;
  }
  out[GID] = s[LID];
}

KERNEL(mandelbrot, float, int) {
  float cx = (GID % 64) * (1 / 24.f) - 2, cy = (GID / 64) * (1 / 24.f) - 1.3f, x = 0, y = 0;
  int k = 0;
  for (; k < n && x * x + y * y < 4; k++) {
    float t = x * x - y * y + cx;
    y = 2 * x * y + cy;
    x = t;
  }
  out[GID] = k;
}

KERNEL(collatz64, uint, uint) {
  uint steps = 0;
  for (ulong v = a[GID] | 1; v != 1; steps++) v = v & 1 ? 3 * v + 1 : v / 2;
  out[GID] = steps;
}

KERNEL(integer_division, ulong, ulong) {
  ulong x = a[GID], y = (b[GID] >> (GID % 63)) | 1;
  vstore4((ulong4)(x / y, (long)x % (long)y, (uint)x / (uint)y, (int)x % (int)y), GID, out);
}

KERNEL(ieee_div_sqrt, float, float) { vstore3((float3)(a[GID] / b[GID], sqrt(fabs(a[GID])), 1 / b[GID]), GID, out); }

KERNEL(float_math, float, float) {
  vstore4((float4)(exp(a[GID]), log(fabs(a[GID])), sin(a[GID] * 1e6f), tanh(b[GID])), GID, out);
}

KERNEL(double_math, double, double) {
  vstore3((double3)(a[GID] / b[GID], sqrt(fabs(a[GID])), exp(a[GID]) * cos(b[GID])), GID, out);
}

KERNEL(half_and_bfloat, float, float) {
  ushort halves[2];
  vstore_half2((float2)(a[GID], b[GID]), 0, (half*)halves);
  vstore3((float3)(vload_half2(0, (half*)halves), as_float(as_uint(a[GID] * b[GID]) & 0xffff0000)), GID, out);
}

KERNEL(bit_tricks, uint, uint) {
  uint x = a[GID], y = b[GID];
  out[2 * GID] = popcount(x) + (clz(y >> (x & 31)) << 8) ^ as_uint(as_uchar4(x).wzyx);
  out[2 * GID + 1] = rotate(x, (uint)GID) + mul_hi(x, y) + bitselect(x, y, x >> 7);
}

KERNEL(local_array_sort, uint, uint) {
  uint v[12];
  for (int k = 0; k < 12; k++) v[k] = a[GID * 12 + k];
  for (int k = 1; k < n; k++)
    for (int j = k; j && v[j - 1] > v[j]; j--) {
      uint t = v[j];
      v[j] = v[j - 1];
      v[j - 1] = t;
    }
  out[GID] = v[b[GID] % 12];
}

constant float taps[5] = {.0625f, .25f, .375f, .25f, .0625f};
constant int bias[4] = {3, -1, 4, -5};
KERNEL(constant_and_global_data, float, float) {
  float sum = bias[GID & 3];
  for (int k = 0; k < n; k++) sum = fma(taps[k], a[GID + k], sum);
  out[GID] = sum;
}
