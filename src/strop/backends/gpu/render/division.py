"""Correctly rounded float32 division and square root, in OpenCL C, for devices whose own are not.

OpenCL lets both be up to four units in the last place off, which is enough to quantise a value to another byte. Here
the device's result is only an estimate. Its remainder is small, so 32-bit integers give it exactly, and it says how far
off the estimate is. Nothing relies on a fused multiply-add, on subnormal floats or on 64-bit types, which Adreno lacks.
"""

CORRECTED = """\
// Writes a positive, finite float as mantissa * 2^(exponent - 150), with bit 23 of the mantissa set.
FUNCTION u32 split_float(u32 bits, i32* exponent) {
  i32 shift = bits < 0x800000u ? (i32)clz(bits) - 8 : 0;
  bits <<= shift;
  *exponent = (i32)(bits >> 23) - shift;
  return (bits & 0x7fffffu) | 0x800000u;
}
FUNCTION float exact_divide(float a, float b) {
  u32 x = as_uint(a) & 0x7fffffffu, y = as_uint(b) & 0x7fffffffu, sign = (as_uint(a) ^ as_uint(b)) & 0x80000000u;
  if (x > 0x7f800000u || y > 0x7f800000u || (x == y && (x == 0 || x == 0x7f800000u))) return as_float(0x7fc00000u);
  if (x == 0 || y == 0x7f800000u) return as_float(sign);
  if (y == 0 || x == 0x7f800000u) return as_float(sign | 0x7f800000u);
  i32 above, below;
  x = split_float(x, &above);
  y = split_float(y, &below);
  i32 doubled = x < y ? 1 : 0, exponent = above - below + 127 - doubled;
  x <<= doubled;
  // The quotient has 25 bits: the result's 24, and one to round by.
  float reciprocal = DEVICE_DIVIDE(1.0f, (float)y);
  u32 quotient = (u32)((float)x * reciprocal * 0x1p24f);
  quotient += (u32)(i32)rint((float)(i32)((x << 24) - quotient * y) * reciprocal);
  i32 rest = (i32)((x << 24) - quotient * y);
  quotient -= rest < 0 ? 1 : 0;
  // A subnormal result drops more bits. Ties go to the even neighbour.
  u32 dropped = (u32)clamp(2 - exponent, 1, 26), odd = quotient >> dropped & 1;
  u32 mantissa = (quotient + (1u << (dropped - 1)) - 1 + (rest != 0 ? 1 : odd)) >> dropped;
  return as_float(sign | min(((u32)(clamp(exponent, 1, 255) - 1) << 23) + mantissa, 0x7f800000u));
}
FUNCTION float exact_sqrt(float a) {
  u32 x = as_uint(a);
  if (x << 1 == 0 || x == 0x7f800000u) return a;
  if (x > 0x7f800000u) return as_float(0x7fc00000u);
  i32 exponent;
  x = split_float(x, &exponent) << 1;
  x <<= ~exponent & 1;
  // The root of x * 2^24 has 25 bits. It is never halfway between two floats.
  u32 root = (u32)(DEVICE_SQRT((float)x) * 0x1p12f);
  root += (u32)(i32)rint(DEVICE_DIVIDE((float)(i32)((x << 24) - root * root), (float)(2 * root)));
  root -= (i32)((x << 24) - root * root) < 0 ? 1 : 0;
  return as_float(((u32)((exponent + 125) / 2) << 23) + ((root + 1) >> 1));
}
#define DIVIDE exact_divide
#define SQRT exact_sqrt
"""
