// Kernels for tests/test_compiled_cuda.py.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#define KERNEL extern "C" __global__ void
typedef unsigned long long u64;

KERNEL atomics(int* words, u64* longs, float* singles, double* doubles) {
  __shared__ u64 long_sum;
  __shared__ float single_sum;
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) long_sum = 0, single_sum = 0;
  __syncthreads();
  atomicAdd(words, 1);
  atomicMin(words + 1, -id);
  atomicMax(words + 2, id);
  atomicOr(words + 3, 1 << id % 32);
  atomicInc((unsigned*)words + 4, 6);
  atomicDec((unsigned*)words + 5, 6);
  for (int seen = 0, old; (old = atomicCAS(words + 6, seen, seen + 1)) != seen;) seen = old;
  atomicXor(words + 7, id);
  atomicAdd(longs, 1ull << 32);
  atomicAdd(singles, 1.f);
  atomicAdd(doubles, .5);
  atomicAdd(&long_sum, 1ull << 33);
  atomicAdd(&single_sum, 1.f);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(longs + 1, long_sum), atomicAdd(singles + 1, single_sum);
}

KERNEL voting_barriers(int* out, int n) {
  int t = threadIdx.x;
  out[t] = __syncthreads_count(t < n) + 1000 * !!__syncthreads_or(t == n) + 10000 * !!__syncthreads_and(t < n) +
           100000 * !!__syncthreads_and(t < 2 * n);
}

KERNEL producer_consumer(int* out) {
  __shared__ volatile int slots[32];
  if (threadIdx.x >= 32) {
    slots[threadIdx.x - 32] = 3 * (threadIdx.x - 32);
    asm volatile("bar.arrive 1, 64;");
  } else {
    asm volatile("bar.sync 1, 64;");
    out[threadIdx.x] = slots[threadIdx.x];
  }
}

__device__ __noinline__ int next(int x) { return x + 1; }
__device__ __noinline__ int sevenfold(int x) { return x * 7; }
__device__ int (*functions[2])(int) = {next, sevenfold};
KERNEL indirect(volatile int* out, int n) {
  int t = threadIdx.x, x = functions[t % 2](t);
  switch (t % 8) {
    case 0: out[t] = x + n; break;
    case 1: out[t] = x * n; break;
    case 2: out[t] = x ^ n; break;
    case 3: out[t] = x - n; break;
    case 4: out[t] = x << n; break;
    case 5: out[t] = n; break;
    case 6: out[t] = x % n; break;
    default: out[t] = x;
  }
}

KERNEL generic(int* out, int* scratch, int at) {
  __shared__ int shared[256];
  int local[4], t = threadIdx.x;
  volatile int* p = t % 3 == 0 ? local : t % 3 == 1 ? shared + 4 * t : scratch + 4 * t;
  p[at] = 10 * t;
  __syncthreads();
  out[t] = p[at] + __isShared((void*)p) + 2 * __isGlobal((void*)p);
}

__device__ int numbers[4] = {10, 20, 30, 40}, launches;
__device__ int* second = numbers + 1;
__constant__ int* third = numbers + 2;
KERNEL module_data(int* out) { out[0] = *second, out[1] = *third, out[2] = ++launches; }

KERNEL divergent_warp(int* out) {
  int t = threadIdx.x;
  if (t % 2) out[t] = __reduce_add_sync(0xaaaaaaaa, t);
  else out[t] = __shfl_xor_sync(0x55555555, t, 2);
}

KERNEL nested_loops(int* out) {
  int t = threadIdx.x, total = 0;
  for (int outer = 0; outer < t % 7; outer++) {
    for (int inner = 0; inner < t; inner++) {
      if (inner * outer > 40) break;
      if ((inner + t) % 3 == 0) continue;
      total += inner;
    }
    if (total > 150) { total = -total; break; }
  }
  __syncthreads();
  out[t] = total;
}

KERNEL zero_fill(const char* data, int4* out) {
  __shared__ int4 rows[17];
  unsigned row = __cvta_generic_to_shared(rows + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(row), "l"(data), "r"(threadIdx.x) : "memory");
  out[threadIdx.x] = rows[threadIdx.x];
}

KERNEL load_matrices(const int4* matrices, unsigned (*out)[32]) {
  __shared__ int4 rows[32];
  int t = threadIdx.x;
  rows[t] = matrices[t];
  __syncthreads();
  unsigned row = __cvta_generic_to_shared(rows + t);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0][t]), "=r"(out[1][t]), "=r"(out[2][t]), "=r"(out[3][t]) : "r"(row) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[4][t]), "=r"(out[5][t]), "=r"(out[6][t]), "=r"(out[7][t]) : "r"(row) : "memory");
}

struct Pair { short count; double scale; };
KERNEL parameters(signed char small, Pair pair, unsigned short half, double* out) {
  out[0] = small, out[1] = pair.count, out[2] = pair.scale, out[3] = half;
}

KERNEL indices(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] =
      threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z + 1000 * blockIdx.x + 10000 * blockIdx.y + 100000 * blockIdx.z;
}

KERNEL __launch_bounds__(64) sort_and_scan(int (*keys)[4]) {
  int own[4];
  for (int k = 0; k < 4; k++) own[k] = keys[threadIdx.x][k];
  cub::BlockRadixSort<int, 64, 4>().Sort(own);
  cub::BlockScan<int, 64>().InclusiveSum(own, own);
  for (int k = 0; k < 4; k++) keys[threadIdx.x][k] = own[k];
}

KERNEL stops(int how) {
  if (how == 0 && threadIdx.x == 3) __trap();
  if (how == 1) printf("hello\n");
}
