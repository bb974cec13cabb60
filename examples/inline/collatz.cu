// Inline SASS: a loop with a label and temporaries, in divergent code.
#include <lanestep.h>

__device__ unsigned steps_to_one(unsigned value) {
  unsigned steps = 0;
#if NATIVE_SM_80 || NATIVE_SM_90 || NATIVE_SM_120
  asm_sass(R"(
      .reg  tripled
      .pred odd, more
  again:
      LOP3.LUT     odd, RZ, %1, 1, RZ, 0xc0, !PT
      IMAD         tripled, %1, 3, RZ
      SHF.R.U32.HI %1, RZ, 1, %1
 @odd IADD3        %1, tripled, 1, RZ
      IADD3        %0, %0, 1, RZ
      ISETP.GT.U32.AND more, PT, %1, 1, PT
@more BRA          again
  )" : "+r"(steps), "+r"(value));
#else
  do value = value & 1 ? 3 * value + 1 : value / 2, steps++;
  while (value > 1);
#endif
  return steps;
}

extern "C" __global__ void collatz(const unsigned* start, unsigned* out) {
  unsigned steps = 0;
  if (start[threadIdx.x] % 5) steps = steps_to_one(start[threadIdx.x]);
  out[threadIdx.x] = steps + 1000 * __shfl_xor_sync(~0u, steps, 1);
}
//> .launch grid = 1, block = 64
//> .arg start[64] = i + 2
//> .arg out[64]
