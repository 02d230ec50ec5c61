// PTX's types, and floating-point formats of any width.
#pragma once
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

enum class Rounding { nearest, zero, down, up, away };

struct Type {
  enum Kind { unsigned_integer, signed_integer, floating } kind;
  int bits;               // of one value
  int exponent_bits = 0;  // floating point only
  int mantissa_bits = 0;
  int packed = 1;         // values in a register: 2 for f16x2

  static std::optional<Type> named(std::string name);
  bool is_float() const { return kind == floating; }
  bool is_signed() const { return kind == signed_integer; }
  int bytes() const { return bits * packed / 8; }
  u64 mask() const { return ~0ull >> (64 - bits); }

  // A register is 64 bits wide, and what lies above a value's own width is arbitrary until it is extended.
  u64 extend(u64 raw) const { return is_signed() ? u64(i64(raw << (64 - bits)) >> (64 - bits)) : raw & mask(); }
  double decode(u64 raw) const;
  u64 encode(double value, Rounding rounding = Rounding::nearest, bool saturate = false) const;
};

double round_to_integer(double value, Rounding rounding);

template <class F> F from_bits(u64 raw) {
  if constexpr (sizeof(F) == 4) return std::bit_cast<F>(u32(raw));
  else return std::bit_cast<F>(raw);
}
inline u64 to_bits(float value) { return std::bit_cast<u32>(value); }
inline u64 to_bits(double value) { return std::bit_cast<u64>(value); }
