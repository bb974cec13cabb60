// Inline SASS where it is hard to put in. Each kernel takes (a, out), with 64 words each.
#include <lanestep.h>
#define KERNEL(name) extern "C" __global__ void name(unsigned* a, unsigned* out)
#define I threadIdx.x
#define NATIVE (NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120)

// The first result is written before the last input is read.
KERNEL(swapped) {
  unsigned x = a[I], y = a[63 - I], p, q;
#if NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120
  asm_sass("IADD3 %0, %3, 1, RZ; IMAD %1, %2, 3, %3; LOP3.LUT %0, %0, %2, RZ, 0x3c, !PT" : "=r"(p), "=r"(q) : "r"(x), "r"(y));
#else
  p = (y + 1) ^ x, q = 3 * x + y;
#endif
  out[I] = p * 7 + q;
}

KERNEL(guarded) {
  unsigned x = a[I];
  if (x & 4) {
#if NATIVE
    asm_sass("@%1.p IADD3 %0, %0, 100, RZ" : "+r"(x) : "r"(x & 8));
#else
    if (x & 8) x += 100;
#endif
  }
  if (I % 3 == 0) {
#if NATIVE
    asm_sass("BREV %0, %0" : "+r"(x));
#else
    x = __brev(x);
#endif
  }
  out[I] = x + __ballot_sync(~0u, x & 1);
}

// The compiler must not carry a[I] over the statement, nor take the result to be the same in all lanes.
KERNEL(memory) {
  unsigned old, lane;
  a[I] += 5;
#if NATIVE
  asm_sass(".reg t\n LDG.E %0, [%1]\n IMAD t, %0, 3, RZ\n STG.E [%1], t" : "=r"(old) : "l"(a + I) : "memory");
  asm_sass("S2R %0, SR_LANEID" : "=r"(lane));
#else
  old = a[I], a[I] = 3 * old, lane = I % 32;
#endif
  unsigned sum = a[I] + old;
  for (unsigned k = 0; k < lane; k++) sum += a[I] >> k;
  out[I] = sum + __shfl_xor_sync(~0u, sum, 1);
}

__device__ __noinline__ double fused(double x, double y) {
#if NATIVE
  asm_sass("DFMA %0, %0, %1, -%1" : "+d"(x) : "d"(y));
  return x;
#else
  return fma(x, y, -y);
#endif
}

KERNEL(called) {
  unsigned short low = a[I], high;
#if NATIVE
  asm_sass("PRMT %0, %1, %2, RZ" : "=h"(high) : "h"(low), "n"(0x4401));
#else
  high = low >> 8 | low << 8;
#endif
  out[I] = fused(fused(high, 0.5), I) + 64;
}

// Many values are live, in a loop that the compiler unrolls.
KERNEL(crowded) {
  unsigned v[24];
#pragma unroll
  for (int k = 0; k < 24; k++) v[k] = a[(I + k) % 64];
  for (unsigned round = 0; round < (a[0] & 7) + 3; round++) {
#pragma unroll
    for (int k = 0; k < 24; k++) {
#if NATIVE
      asm_sass(".reg t\n .pred c\n IADD3 t, c, %0, %1, RZ\n IADD3.X %0, t, t, RZ, c, !PT" : "+r"(v[k]) : "r"(v[(k + 5) % 24]));
#else
      unsigned t = v[k] + v[(k + 5) % 24];
      v[k] = 2 * t + (t < v[k]);
#endif
    }
  }
  unsigned sum = 0;
#pragma unroll
  for (int k = 0; k < 24; k++) sum = 31 * sum + v[k];
  out[I] = sum;
}
