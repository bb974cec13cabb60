// Inline SASS: a sum of 128 bits, with the carry in a predicate.
#include <lanestep.h>

extern "C" __global__ void add128(const unsigned long long* a, const unsigned long long* b, unsigned long long* out, int* overflows) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, overflow;
  unsigned long long low = a[2 * i], high = a[2 * i + 1];
#if NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120
  asm_sass("IADD3   %0.lo, %2.p, %0.lo, %3.lo, RZ\n"
           "IADD3.X %0.hi, %2.p, %0.hi, %3.hi, RZ, %2.p, !PT\n"
           "IADD3.X %1.lo, %2.p, %1.lo, %4.lo, RZ, %2.p, !PT\n"
           "IADD3.X %1.hi, %2.p, %1.hi, %4.hi, RZ, %2.p, !PT"
           : "+l"(low), "+l"(high), "=r"(overflow) : "l"(b[2 * i]), "l"(b[2 * i + 1]));
#else
  bool carry = (low += b[2 * i]) < b[2 * i];
  high += b[2 * i + 1] + carry;
  overflow = carry ? high <= a[2 * i + 1] : high < a[2 * i + 1];
#endif
  out[2 * i] = low, out[2 * i + 1] = high, overflows[i] = overflow;
}
//> .launch grid = 1, block = 64
//> .arg a[128] = 1.8446744073709547e19 - 2048 * (i % 3)
//> .arg b[128] = 2048 * (i % 7) + 4294967296 * (i % 5 == 0)
//> .arg out[128]
//> .arg overflows[64]
