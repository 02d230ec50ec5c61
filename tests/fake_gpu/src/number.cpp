#include "number.h"

#include <math.h>

std::optional<Type> Type::named(std::string name) {
  int packed = name.ends_with("x2") && name.size() > 4 ? 2 : 1;
  if (packed == 2) name.resize(name.size() - 2);
  if (name == "f64") return Type{floating, 64, 11, 52};
  if (name == "f32") return Type{floating, 32, 8, 23, packed};
  if (name == "tf32") return Type{floating, 32, 8, 10};
  if (name == "f16") return Type{floating, 16, 5, 10, packed};
  if (name == "bf16") return Type{floating, 16, 8, 7, packed};
  if (name == "e5m2") return Type{floating, 8, 5, 2, packed};
  if (name == "e4m3") return Type{floating, 8, 4, 3, packed};
  if (name == "pred") return Type{unsigned_integer, 1};
  for (int bits : {8, 16, 32, 64})
    for (std::string letter : {"b", "u", "s"})
      if (name == letter + std::to_string(bits)) return Type{letter == "s" ? signed_integer : unsigned_integer, bits, 0, 0, packed};
  return std::nullopt;
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::zero: return trunc(value);
    case Rounding::down: return floor(value);
    case Rounding::up: return ceil(value);
    case Rounding::away: return round(value);
    default: return nearbyint(value);
  }
}

static double power_of_two(int exponent) { return from_bits<double>(u64(exponent + 1023) << 52); }

double Type::decode(u64 raw) const {
  if (!is_float()) return is_signed() ? double(i64(extend(raw))) : double(extend(raw));
  if (bits == 64) return from_bits<double>(raw);
  if (mantissa_bits == 23) return from_bits<float>(raw);
  raw = (raw & mask()) >> (bits - 1 - exponent_bits - mantissa_bits);  // tf32 lies at the top of its word
  int top = (1 << exponent_bits) - 1, one = 1 << mantissa_bits;
  int exponent = raw >> mantissa_bits & top, fraction = raw & (one - 1);
  double sign = raw >> (exponent_bits + mantissa_bits) ? -1 : 1;
  bool has_infinity = exponent_bits != 4;  // e4m3 spends its top exponent on finite values
  if (exponent == top && (has_infinity || fraction == one - 1)) return fraction ? NAN : sign * INFINITY;
  return sign * (exponent ? one + fraction : fraction) * power_of_two((exponent ? exponent : 1) - top / 2 - mantissa_bits);
}

u64 Type::encode(double value, Rounding rounding, bool saturate) const {
  if (bits == 64) return to_bits(value);
  if (mantissa_bits == 23 && rounding == Rounding::nearest) return to_bits(float(value));
  int padding = bits - 1 - exponent_bits - mantissa_bits, lowest = 2 - (1 << (exponent_bits - 1));
  u64 sign_bit = 1ull << (exponent_bits + mantissa_bits), nan = sign_bit - 1;
  if (isnan(value)) return nan << padding;
  u64 infinity = exponent_bits == 4 ? nan : sign_bit - (1ull << mantissa_bits), magnitude = infinity;
  if (isfinite(value)) {
    int exponent = int(to_bits(value) >> 52 & 0x7ff) - 1023;
    if (exponent < lowest) exponent = lowest;
    // The leading one of the rounded significand carries into the exponent field, for subnormals too.
    double significand = fabs(round_to_integer(value * power_of_two(mantissa_bits - exponent), rounding));
    magnitude = (u64(exponent - lowest) << mantissa_bits) + u64(significand);
    saturate |= rounding == Rounding::zero || rounding == (value > 0 ? Rounding::down : Rounding::up);
  }
  if (magnitude >= infinity) magnitude = infinity - saturate;
  return ((signbit(value) ? sign_bit : 0) | magnitude) << padding;
}
