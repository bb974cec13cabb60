// The elementary functions in double precision, from their series. Single precision rounds these.
// builtins.py defines __TWO_OVER_PI: a word of zeros, and then the bits of 2 / pi.

#define __LN2_LOW 2.3190468138462996e-17
#define __PI_2_LOW 6.123233995736766e-17

// exp(r) - 1, for r up to about ln(2) / 2.
__HELPER double __expm1_near_zero(double r) {
  double sum = 1;
#pragma unroll
  for (int k = 14; k > 2; k--) sum = __builtin_fma(sum, r * (1.0 / k), 1.0);
  return __builtin_fma(r * r, 0.5 * sum, r);
}

__HELPER double __exp(double x) {
  double bounded = __builtin_fmin(__builtin_fmax(x, -800.0), 800.0), n = __builtin_rint(bounded * M_LOG2E);
  double r = __builtin_fma(-n, __LN2_LOW, __builtin_fma(-n, M_LN2, bounded));
  return x != x ? x : __builtin_ldexp(1 + __expm1_near_zero(r), (int)n);
}

__HELPER double __exp2(double x) {
  double bounded = __builtin_fmin(__builtin_fmax(x, -1200.0), 1200.0), n = __builtin_rint(bounded);
  return x != x ? x : __builtin_ldexp(1 + __expm1_near_zero((bounded - n) * M_LN2), (int)n);
}

__HELPER double __expm1(double x) { return __builtin_fabs(x) < 0.34 ? __expm1_near_zero(x) : __exp(x) - 1; }

// With x = m * 2^n and s = (m - 1) / (m + 1), log(m) = 2 * (s + s^3 / 3 + ...) = f - s * (f - 2 * (s^2 / 3 + ...)).
__HELPER double __log(double x) {
  int n;
  double m = __builtin_frexp(x, &n);
  if (m < M_SQRT1_2) m *= 2, n--;
  double f = m - 1, s = f / (m + 1), sum = 0;
#pragma unroll
  for (int k = 23; k > 1; k -= 2) sum = (sum + 2.0 / k) * (s * s);
  double result = __builtin_fma(n, M_LN2, f - __builtin_fma(s, f - sum, -n * __LN2_LOW));
  return x == 0 ? -HUGE_VAL : x < 0 ? NAN : x < HUGE_VAL ? result : x;
}

__HELPER double __log1p(double x) {
  double u = 1 + x;
  return u == 1 || u == HUGE_VAL ? x : __log(u) * (x / (u - 1));
}

// The 64 bits of 2 / pi that follow bit `position` after the point; the position may be as low as -64.
__HELPER ulong __bits_of_two_over_pi(int position) {
  int word = (position + 64) / 64, shift = (position + 64) % 64;
  return __TWO_OVER_PI[word] << shift | __TWO_OVER_PI[word + 1] >> 1 >> (63 - shift);
}

// sin(|x| + quarters * pi / 2). Whole turns are dropped in integer arithmetic, so that any x is reduced exactly.
__HELPER double __shifted_sine(double x, int quarters) {
  double r = __builtin_fabs(x);
  if (!(r < HUGE_VAL)) return x - x;
  if (r > M_PI_4) {
    int exponent;
    ulong mantissa = (ulong)(__builtin_frexp(r, &exponent) * 0x1p53);
    unsigned __int128 low = (unsigned __int128)mantissa * __bits_of_two_over_pi(exponent + 73) >> 64;
    low += (unsigned __int128)mantissa * __bits_of_two_over_pi(exponent + 9);
    ulong high = mantissa * __bits_of_two_over_pi(exponent - 55) + (ulong)(low >> 64);
    quarters += (high + (1UL << 61)) >> 62;
    long top = (long)(high << 2) >> 11;  // the signed fraction of a quarter turn, in two parts of 53 and 64 bits
    ulong rest = high << 55 | (ulong)low >> 9;
    double head = top * 0x1p-53, middle = (double)(rest >> 11) * 0x1p-106, sum = head + middle;
    double tail = (head - sum) + middle + (double)(rest & 2047) * 0x1p-117;
    r = __builtin_fma(sum, M_PI_2, __builtin_fma(sum, __PI_2_LOW, tail * M_PI_2));
  }
  double square = r * r, sine = 1, cosine = 1;
#pragma unroll
  for (int k = 18; k > 2; k -= 2) {
    sine = __builtin_fma(sine, square * (-1.0 / (k * (k + 1))), 1.0);
    cosine = __builtin_fma(cosine, square * (-1.0 / (k * (k - 1))), 1.0);
  }
  double result = quarters & 1 ? __builtin_fma(cosine, -0.5 * square, 1.0) : __builtin_fma(r * square, sine * (-1.0 / 6), r);
  return quarters & 2 ? -result : result;
}

__HELPER double __sin(double x) { return __shifted_sine(x, __builtin_signbit(x) ? 2 : 0); }
__HELPER double __cos(double x) { return __shifted_sine(x, 1); }

__HELPER double __tanh(double x) {
  double e = __expm1(2 * __builtin_fmin(__builtin_fabs(x), 40.0));
  return x != x ? x : __builtin_copysign(e / (e + 2), x);
}

// Three halvings of the angle bring it below 0.2.
__HELPER double __atan(double x) {
  double t = __builtin_fmin(__builtin_fabs(x), 0x1p500), sum = 0;
  for (int k = 0; k < 3; k++) t /= 1 + __builtin_sqrt(__builtin_fma(t, t, 1.0));
#pragma unroll
  for (int k = 17; k > 0; k -= 2) sum = 1.0 / k - sum * (t * t);
  return x != x ? x : __builtin_copysign(8 * t * sum, x);
}

__HELPER double __atan2(double y, double x) {
  double angle = y == 0 ? 0 : __builtin_fabs(y) == __builtin_fabs(x) ? M_PI_4 : __atan(__builtin_fabs(y / x));
  return x != x ? x : __builtin_copysign(__builtin_signbit(x) ? M_PI - angle : angle, y);
}

// Exact enough for single precision only.
__HELPER double __pow(double x, double y) {
  bool whole = __builtin_floor(y) == y, odd = whole && __builtin_floor(y / 2) != y / 2;
  if (y == 0 || x == 1 || (x == -1 && whole && !odd)) return 1;
  double size = __exp(y * __log(__builtin_fabs(x)));
  return x < 0 && x > -HUGE_VAL && !whole ? NAN : odd ? __builtin_copysign(size, x) : size;
}

// For arguments in the range of float, whose squares cannot overflow.
__HELPER double __asinh(double x) {
  double size = __builtin_fabs(x), result = __log1p(size + x * x / (1 + __builtin_sqrt(1 + x * x)));
  return __builtin_isinf(x) ? x : __builtin_copysign(result, x);
}

// Long division in binary, in which every subtraction is exact.
__HELPER double __fmod(double x, double y) {
  double rest = __builtin_fabs(x), divisor = __builtin_fabs(y);
  if (!__builtin_isfinite(x) || !(divisor > 0)) return NAN;
  while (rest >= divisor) {
    double multiple = __builtin_ldexp(divisor, __frexp_exp(rest) - __frexp_exp(divisor));
    rest -= multiple > rest ? multiple / 2 : multiple;
  }
  return __builtin_copysign(rest, x);
}
