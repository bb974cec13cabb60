// Inline SASS: MUFU in a loop. It is good to 22 bits, so compare with: lanestep variants --within 1e-6
#include <lanestep.h>

extern "C" __global__ void inverse_roots(const float* x, float* out, int n) {
  float sum = 0;
  for (int k = 0; k < n; k++) {
    float root;
#if NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120
    asm_sass("MUFU.RSQ %0, %1" : "=f"(root) : "f"(x[threadIdx.x] + k));
#else
    root = 1 / sqrtf(x[threadIdx.x] + k);
#endif
    sum += root;
  }
  out[threadIdx.x] = sum;
}
//> .launch grid = 1, block = 32
//> .arg x[32] = 0.5 + i
//> .arg out[32]
//> .arg n = 11
