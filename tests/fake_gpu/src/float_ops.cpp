// Floating-point arithmetic and conversions. "Approximate" instructions are computed exactly, and .ftz is ignored.
#include <fenv.h>
#include <math.h>

#include "statement.h"

namespace {
double minimum(double a, double b) { return a == b ? (signbit(a) ? a : b) : fmin(a, b); }
double maximum(double a, double b) { return a == b ? (signbit(a) ? b : a) : fmax(a, b); }

using Formula = double (*)(double, double, double);
#define FORMULA(name, expression) \
  if (s.is(name)) return []([[maybe_unused]] double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return expression; }

Formula formula(const Statement& s) {
  FORMULA("add", a + b);
  FORMULA("sub", a - b);
  FORMULA("mul", a * b);
  FORMULA("div", a / b);
  FORMULA("fma", fma(a, b, c));
  FORMULA("mad", fma(a, b, c));
  FORMULA("neg", -a);
  FORMULA("abs", fabs(a));
  FORMULA("min", minimum(a, b));
  FORMULA("max", maximum(a, b));
  FORMULA("rcp", 1 / a);
  FORMULA("sqrt", sqrt(a));
  FORMULA("rsqrt", 1 / sqrt(a));
  FORMULA("ex2", exp2(a));
  FORMULA("lg2", log2(a));
  FORMULA("sin", sin(a));
  FORMULA("cos", cos(a));
  FORMULA("tanh", tanh(a));
  FORMULA("copysign", copysign(b, a));
  return nullptr;
}

// The .sat, .relu and .satfinite modifiers, then rounding to the destination's format.
struct Result {
  Type type;
  Rounding rounding;
  bool unit, relu, finite;
  Result(const Statement& s, Type type)
      : type(type), rounding(s.rounding()), unit(s.has("sat")), relu(s.has("relu")), finite(s.has("satfinite")) {}
  u64 operator()(double value) const {
    if (unit) value = value > 0 ? fmin(value, 1) : 0;
    return type.encode(relu && value < 0 ? 0 : value, rounding, finite);
  }
};

// Rounding the double in the same direction as the final result makes rounding twice harmless.
Operation rounded(Rounding rounding, Operation operation) {
  int mode = rounding == Rounding::zero ? FE_TOWARDZERO : rounding == Rounding::down ? FE_DOWNWARD : FE_UPWARD;
  if (rounding == Rounding::nearest || rounding == Rounding::away) return operation;
  return [=](Warp& w, Mask mask) {
    fesetround(mode);
    operation(w, mask);
    fesetround(FE_TONEAREST);
  };
}

Operation any_format(const Statement& s, Formula f) {
  Type t = s.type();
  return rounded(s.rounding(), rarely(s, [=, result = Result(s, t), keeps_nan = s.has("NaN")](u64 a, u64 b, u64 c, u64) {
    u64 packed = 0;
    for (int shift = 0; shift < t.packed * t.bits; shift += t.bits) {
      double x = t.decode(a >> shift), y = t.decode(b >> shift);
      packed |= result(keeps_nan && isunordered(x, y) ? NAN : f(x, y, t.decode(c >> shift))) << shift;
    }
    return packed;
  }));
}

// What inner loops are made of, in the host's own arithmetic.
template <class F> Operation native(const Statement& s) {
  static constexpr auto f = from_bits<F>;
  if (s.is("add")) return lanewise(s, [](u64 a, u64 b, u64, u64) { return to_bits(f(a) + f(b)); });
  if (s.is("sub")) return lanewise(s, [](u64 a, u64 b, u64, u64) { return to_bits(f(a) - f(b)); });
  if (s.is("mul")) return lanewise(s, [](u64 a, u64 b, u64, u64) { return to_bits(f(a) * f(b)); });
  if (s.is("fma")) return lanewise(s, [](u64 a, u64 b, u64 c, u64) { return to_bits(std::fma(f(a), f(b), f(c))); });
  return {};
}

Operation conversion(const Statement& s) {
  Type to = s.types[0], from = s.type();
  Rounding rounding = s.rounding();
  if (!to.is_float()) {
    return rarely(s, [=](u64 a, u64, u64, u64) -> u64 {
      double value = round_to_integer(from.decode(a), rounding), limit = ldexp(1, to.bits - to.is_signed());
      u64 highest = to.mask() >> to.is_signed();
      if (isnan(value)) return 0;
      if (value >= limit) return highest;
      if (value >= 0) return u64(value);
      return !to.is_signed() ? 0 : value <= -limit ? ~highest : u64(i64(value));
    });
  }
  Result result(s, to);
  if (s.has("rni") || s.has("rzi") || s.has("rmi") || s.has("rpi"))
    return rarely(s, [=](u64 a, u64, u64, u64) { return result(round_to_integer(from.decode(a), rounding)); });
  return rounded(rounding, rarely(s, [=](u64 a, u64 b, u64, u64) {
    if (to.packed == 1) return result(from.decode(a));
    if (from.packed == 2) b = a, a >>= from.bits;
    return result(from.decode(a)) << to.bits | result(from.decode(b));
  }));
}

Operation classification(const Statement& s) {
  Type t = s.type();
  int finite = 1 << FP_ZERO | 1 << FP_SUBNORMAL | 1 << FP_NORMAL;
  int classes = s.has("finite") ? finite : s.has("infinite") ? 1 << FP_INFINITE : s.has("number") ? ~(1 << FP_NAN)
              : s.has("notanumber") ? 1 << FP_NAN : s.has("subnormal") ? 1 << FP_SUBNORMAL : 1 << FP_NORMAL | 1 << FP_ZERO;
  return rarely(s, [=](u64 a, u64, u64, u64) -> u64 {
    return classes >> (t.bits == 32 ? fpclassify(from_bits<float>(a)) : fpclassify(from_bits<double>(a)));
  });
}
}  // namespace

Operation float_operation(const Statement& s) {
  if (s.types.empty() || !(s.type().is_float() || s.types[0].is_float())) return {};
  if (s.is("cvt")) return conversion(s);
  if (s.is("testp")) return classification(s);
  Type t = s.type();
  if (t.bits >= 32 && t.packed == 1 && !s.has("sat"))
    if (auto operation = t.bits == 32 ? native<float>(s) : native<double>(s)) return rounded(s.rounding(), operation);
  Formula f = formula(s);
  return f && !s.has("xorsign") ? any_format(s, f) : Operation{};
}
