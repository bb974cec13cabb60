// Many operators and exact built-in functions on every type, so that the compiler emits many different instructions.
// With `index` the same in a whole block, they run on the scalar unit.
#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define PUT(value) *result++ = (value)
#define KERNEL(name, T, index, body)                                              \
  kernel void name(global const T* a, global const T* b, global T* out, int n) { \
    T x = a[index], y = b[index], z = a[index + n];                               \
    global T* result = out + 40 * get_global_id(0);                               \
    body                                                                          \
  }
#define BOTH(T, body) KERNEL(T##_by_lane, T, get_global_id(0), body) KERNEL(T##_by_block, T, get_group_id(0), body)

#define COMMON(T) PUT(x + y); PUT(x - y); PUT(x * y); PUT(min(x, y)); PUT(max(x, z)); \
  PUT(x < y ? z : x); PUT(x <= z ? z : y); PUT(x == y ? z : x); PUT(y > z ? x : y); PUT(y >= x ? z : y); PUT(z != y ? x : z);
#define INTEGER(T) COMMON(T) PUT(x & y); PUT(x | z); PUT(y ^ z); PUT(~(x ^ y)); PUT(x & ~z); PUT(x | ~y); \
  PUT(x << (y & (T)7)); PUT(x >> (z & (T)7)); PUT(x * y + z); PUT(x + y + z); PUT((x << 3) + y); PUT(x & y | z); \
  PUT(clz(x)); PUT(popcount(y)); PUT(mul_hi(x, y)); PUT(rotate(x, y)); PUT(add_sat(x, y)); PUT(sub_sat(x, z)); \
  PUT(min(min(x, y), z)); PUT(max(max(x, y), z)); PUT(clamp(x, (T)3, (T)100)); PUT(bitselect(x, y, z)); \
  PUT(x >> 3 & (T)15); PUT(x / (y & (T)63 | (T)1)); PUT(hadd(y, z));
#define FLOAT(T, I, U) COMMON(T) PUT(fma(x, y, z)); PUT(fma(x, (T)1.25f, y)); PUT(fma(x, y, (T)7.5f)); PUT(-fabs(x) * 2); \
  PUT(floor(x)); PUT(ceil(y)); PUT(trunc(z)); PUT(rint(x)); PUT(round(y)); PUT(copysign(x, y)); PUT(ldexp(x, (int)y)); \
  PUT(fmin(fmin(x, y), z)); PUT(fmax(fmax(x, y), z)); PUT(clamp(x, (T)0, (T)1)); PUT(ilogb(x)); PUT(!(x < y) ? z : x); \
  PUT((int)(x * 100)); PUT((uint)fabs(y * 100)); PUT((long)(z * 1e12f)); PUT((float)x); PUT((T)as_##I(x)); PUT((T)as_##U(y)); \
  PUT((uchar)as_##U(x)); PUT(convert_int_sat(x * 1e9f)); PUT(isinf(x * 1e38f) + 2 * isnan(y));

BOTH(char, INTEGER(char)) BOTH(uchar, INTEGER(uchar)) BOTH(short, INTEGER(short)) BOTH(ushort, INTEGER(ushort))
BOTH(int, INTEGER(int) PUT(mad24(x >> 8, y >> 8, z)); PUT(abs(x)); PUT(x << 7 >> 20);)
BOTH(uint, INTEGER(uint) PUT(mad24(x >> 8, y >> 8, z)); PUT(abs_diff(x, y)); PUT(as_uint(as_uchar4(x).zxwy));)
BOTH(long, INTEGER(long)) BOTH(ulong, INTEGER(ulong))
BOTH(float, FLOAT(float, int, uint)) BOTH(double, FLOAT(double, long, ulong) PUT(x / y); PUT(sqrt(fabs(z)));)
KERNEL(short2_by_lane, short2, get_global_id(0), INTEGER(short2))
KERNEL(ushort2_by_lane, ushort2, get_global_id(0), INTEGER(ushort2))
KERNEL(float2_by_lane, float2, get_global_id(0), COMMON(float2) PUT(fma(x, y.yx, z));)
