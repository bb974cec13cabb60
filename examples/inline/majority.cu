// Inline SASS: the bits that at least two of three words have, in one LOP3. AMD has a version too.
#include <lanestep.h>

__device__ unsigned majority(unsigned a, unsigned b, unsigned c) {
  unsigned most;
#if NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120
  asm_sass("LOP3.LUT %0, %1, %2, %3, 0xe8, !PT" : "=r"(most) : "r"(a), "r"(b), "r"(c));
#elif NATIVE_GFX1100
  asm("v_bfi_b32 %0, %1, %2, %3" : "=v"(most) : "v"(a ^ b), "v"(c), "v"(a));
#else
  most = (a & b) | (a & c) | (b & c);
#endif
  return most;
}

extern "C" __global__ void vote(const unsigned* a, const unsigned* b, unsigned* out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = majority(a[i], b[i], i) ^ majority(a[i], ~i, 0x0f0f0f0f);
}
//> .launch grid = 2, block = 64
//> .arg a[128] = i * 2654435761 % 4294967296
//> .arg b[128] = i * i * 40503
//> .arg out[128]
