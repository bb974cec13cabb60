#version 450
// Much of GLSL, for a comparison with another implementation. Each invocation fills a row of floats and one of words.
layout(local_size_x = 16, local_size_y = 2) in;
struct Item { vec3 place; float weight; mat2x3 frame; vec2 pair[2]; };
layout(std430, binding = 0) buffer Inputs { layout(row_major) mat3x4 rows; mat4 columns; Item items[]; };
layout(std430, binding = 1) buffer Floats { float f[]; };
layout(std430, binding = 2) buffer Words { uint w[]; };
shared Item passed[32];
shared int tally;
const float table[5] = float[](1, 1, 2, 6, 24);
uint nf, nw;

void put(float x) { f[nf++] = x; }
void put(vec2 x) { put(x.x); put(x.y); }
void put(vec3 x) { put(x.xy); put(x.z); }
void put(vec4 x) { for (int at = 0; at < 4; at++) put(x[at]); }
void word(uint x) { w[nw++] = x; }
void word(int x) { word(uint(x)); }
int search(int x, out int rounds) {
  for (rounds = 0; rounds < 9; rounds++) {
    switch ((x + rounds) % 7) { case 0: return rounds; case 2: x += 3; case 3: x *= 5; break; case 5: continue; default: x++; }
    do { x /= 2; if (x == 11) break; } while (x > 40);
  }
  return -x;
}

void main() {
  uint local = gl_LocalInvocationIndex, i = gl_WorkGroupID.x * 32 + local;
  nf = i * 160; nw = i * 48;
  Item it = items[i];
  vec3 a = it.place, b = it.frame[1];
  float x = a.x, y = a.y, big = abs(x) + 1.25, small = it.weight / 5;
  passed[local] = it;
  if (local == 0) tally = 0;
  barrier();
  atomicMax(tally, int(x * 9));
  barrier();
  put(passed[31 - local].frame[i & 1][i % 3]); put(passed[local ^ 1].pair[1]); put(table[i % 5]);
  put(rows * a); put(vec4(a, 1) * rows); put(rows[i % 3]); put((columns * rows)[2]); put(transpose(it.frame)[2]);
  put(outerProduct(a, it.pair[0])[1]); put((it.frame * x)[0]); put(determinant(columns)); put(determinant(mat3(columns)));
  put(inverse(columns + mat4(20))[i & 3]); put(inverse(mat2(9, x, y, 9))[1]); put(matrixCompMult(columns, columns)[1]);
  put(roundEven(x * 2)); put(trunc(x)); put(floor(a)); put(ceil(x)); put(fract(a)); put(sign(x)); put(mod(x, 1.375)); put(mod(y, -1.375));
  put(radians(x)); put(degrees(small)); put(sin(x)); put(cos(x)); put(tan(small)); put(asin(small)); put(acos(small)); put(atan(x)); put(atan(x, y));
  put(sinh(x)); put(cosh(x)); put(tanh(x)); put(asinh(x)); put(acosh(big)); put(atanh(small));
  put(pow(big, y)); put(exp(x)); put(log(big)); put(exp2(x)); put(log2(big)); put(sqrt(big)); put(inversesqrt(big));
  put(min(a, b)); put(max(a, y)); put(clamp(a, -1, 1)); put(mix(a, b, small)); put(mix(a, b, lessThan(a, b))); put(step(y, a)); put(smoothstep(-1, 2, a));
  put(fma(x, y, big)); put(length(a)); put(distance(a, b)); put(cross(a, b)); put(normalize(a)); put(faceforward(a, b, it.frame[0]));
  put(reflect(a, normalize(b))); put(refract(normalize(a), normalize(b), 1.25));
  float whole; int exponent; put(modf(x, whole)); put(whole); put(frexp(x * 100, exponent)); word(exponent); put(ldexp(x, 3));
  uint u = floatBitsToUint(x) * 2654435761u; int s = int(u), rounds;
  put(unpackSnorm4x8(u)); put(unpackUnorm4x8(u)); put(unpackSnorm2x16(u)); put(unpackUnorm2x16(u)); put(unpackHalf2x16(u & 0xbfffbfffu));
  put(float(double(x) / 3 + double(u >> 20))); put(float(s >> 8));
  word(packSnorm4x8(vec4(a, x) / 3)); word(packUnorm4x8(vec4(a, y) / 3)); word(packSnorm2x16(a.xy / 3)); word(packUnorm2x16(a.yz / 3));
  word(packHalf2x16(floor(a.xy * 64))); word(unpackDouble2x32(double(x)).y);
  word(findLSB(u << (i & 31))); word(findMSB(u >> (i & 31))); word(findMSB(s >> (i & 31))); word(bitCount(u)); word(bitfieldReverse(u));
  word(bitfieldExtract(u, 5, int(i % 20))); word(bitfieldExtract(s, 5, int(i % 20))); word(bitfieldInsert(u, i, 7, int(i % 20)));
  uint high, low; int upper, lower;
  word(uaddCarry(u, u * 3, high)); word(high); word(usubBorrow(u, u * 3, high)); word(high);
  umulExtended(u, u * 3, high, low); word(high); word(low); imulExtended(s, -77777, upper, lower); word(upper); word(lower);
  word(u / (i + 1)); word(u % (i + 1)); word(s / -7); word(abs(s)); word(sign(s)); word(clamp(s, -99, 99999)); word(min(u, 1u << 30));
  word(int(x * 3)); word(uint(big * 3)); word(int(any(greaterThan(a, b))) + 2 * int(all(notEqual(a, b))) + 4 * int(isinf(1 / (x - x))));
  word(search(int(i), rounds)); word(rounds); word(tally); word(items.length());
  word(gl_GlobalInvocationID[i & 1] + 100 * gl_LocalInvocationID.y + 1000 * gl_NumWorkGroups.x + 10000 * gl_WorkGroupSize.y);
}
