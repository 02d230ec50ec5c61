// Integer and bit instructions, moves, selections and comparisons.
#include "statement.h"

#define OPERANDS [[maybe_unused]] u64 a, [[maybe_unused]] u64 b, [[maybe_unused]] u64 c, [[maybe_unused]] u64 d
#define HOT(expression) lanewise(s, [=](OPERANDS) -> u64 { return expression; })
#define RARE(expression) rarely(s, [=](OPERANDS) -> u64 { return expression; })

namespace {
using Wide = __int128;

// Extends a value of either signedness with no branch, so that loops over lanes vectorise.
struct Extend {
  u64 mask, sign;
  explicit Extend(Type t) : mask(t.mask()), sign(t.is_signed() ? 1ull << (t.bits - 1) : 0) {}
  u64 operator()(u64 raw) const { return ((raw & mask) ^ sign) - sign; }
  u64 order(u64 raw) const { return (raw & mask) ^ sign; }  // compares as the value does
  Wide wide(u64 raw) const { return sign ? Wide(i64((*this)(raw))) : Wide(raw & mask); }
};

u64 low_bits(u64 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

u64 permute(u64 bytes, u64 selector) {
  u64 result = 0;
  for (int i = 0; i < 4; i++, selector >>= 4) {
    u8 byte = bytes >> 8 * (selector & 7);
    result |= u64(selector & 8 ? (byte & 0x80 ? 0xFF : 0) : byte) << 8 * i;
  }
  return result;
}

u64 look_up(u64 a, u64 b, u64 c, u64 table) {
  u64 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

u64 reverse(u64 value, int bits) {
  u64 result = 0;
  for (int i = 0; i < bits; i++) result = result << 1 | (value >> i & 1);
  return result;
}

u64 extract_field(Type t, u64 value, u64 start, u64 length) {
  if (length == 0) return 0;
  Wide field = Extend(t).wide(value) >> std::min<u64>(start, 64);
  t.bits = std::min<u64>(length, 64);
  return t.extend(field);
}

u64 find_top_bit(Type t, u64 value, bool as_shift) {
  value = t.extend(value);
  if (t.is_signed() && i64(value) < 0) value = ~value;
  int top = std::bit_width(value) - 1;
  return top >= 0 && as_shift ? t.bits - 1 - top : top;
}

u64 dot_bytes(Type left, Type right, u64 a, u64 b, u64 sum) {
  left.bits = right.bits = 8;
  for (int shift = 0; shift < 32; shift += 8) sum += left.extend(a >> shift) * right.extend(b >> shift);
  return sum;
}

// mov.b64 {low, high}, whole and its inverse.
Operation pack_or_unpack(const Statement& s) {
  bool unpack = s.operands[0].registers.size() > 1;
  auto parts = s.operands[!unpack].registers;
  return [=, whole = s.reg(unpack), width = s.type().bits / parts.size()](Warp& w, Mask mask) {
    for_lanes(mask, [&](int l) {
      u64 value = unpack ? w.r[whole][l] : 0;
      for (size_t i = 0; i < parts.size(); i++) {
        if (unpack) w.r[parts[i]][l] = value >> i * width;
        else value |= (w.r[parts[i]][l] & low_bits(width)) << i * width;
      }
      if (!unpack) w.r[whole][l] = value;
    });
  };
}

Operation with_carry(const Statement& s) {
  bool multiply = s.opcode.starts_with("mad"), subtract = s.opcode.starts_with("sub");
  return [=, t = s.type(), takes = s.opcode.size() == 4, gives = s.has("cc"), high = s.has("hi"), to = s.reg(0),
          a = s.reg(1), b = s.reg(2), c = s.reg(3)](Warp& w, Mask mask) {
    for_lanes(mask, [&](int l) {
      Extend x(t);
      u64 left = w.r[a][l], right = w.r[b][l], &carry = w.r[special::carry][l];
      if (multiply) left = (unsigned __int128)x.wide(left) * x.wide(right) >> (high ? t.bits : 0), right = w.r[c][l];
      Wide term = Wide(right & t.mask()) + (takes && carry), total = Wide(left & t.mask()) + (subtract ? -term : term);
      w.r[to][l] = total;
      if (gives) carry = (total >> t.bits) != 0;
    });
  };
}

// A comparison is the set of outcomes for which it holds.
enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };

int outcomes(const Statement& s) {
  static const std::pair<const char*, int> table[] = {
      {"eq", equal}, {"ne", less | greater}, {"lt", less}, {"le", less | equal}, {"gt", greater}, {"ge", greater | equal},
      {"lo", less}, {"ls", less | equal}, {"hi", greater}, {"hs", greater | equal}, {"num", less | equal | greater}, {"nan", unordered}};
  for (auto [name, holds] : table) {
    if (s.has(name)) return holds;
    if (s.has((std::string(name) + "u").c_str())) return holds | unordered;
  }
  s.unsupported();
}

template <class T> u64 holds(u64 wanted, T a, T b) {
  return (wanted >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3)) & 1;
}

Operation comparison(const Statement& s) {
  Type t = s.type(), result = s.types[0];
  Extend x(t);
  u64 wanted = outcomes(s);
  bool is_setp = s.is("setp"), simple = is_setp && s.operands.size() == 3 && s.operands[0].registers.size() == 1;
  if (simple && !t.is_float()) return HOT(wanted >> ((x.order(a) >= x.order(b)) + (x.order(a) > x.order(b))));
  if (simple && t.mantissa_bits == 23) return HOT(holds(wanted, from_bits<float>(a), from_bits<float>(b)));

  u64 table = s.has("and") ? 0b1000 : s.has("or") ? 0b1110 : s.has("xor") ? 0b0110 : 0b1100;  // by (test, predicate)
  u64 truth = result.is_float() ? result.encode(1) : t.packed == 2 ? 0xFFFF : ~0ull;
  return [=, to = s.operands[0].registers, a = s.reg(1), b = s.reg(2), c = s.reg(3), flip = s.operands.back().negated](Warp& w, Mask mask) {
    for_lanes(mask, [&](int l) {
      auto test = [&](int shift) {
        u64 left = w.r[a][l] >> shift, right = w.r[b][l] >> shift;
        return t.is_float() ? holds(wanted, t.decode(left), t.decode(right)) : holds(wanted, x.order(left), x.order(right));
      };
      auto combine = [&](u64 value) { return table >> (2 * value + ((w.r[c][l] & 1) ^ flip)) & 1; };
      u64 first = combine(test(0)), second = combine(t.packed == 2 ? test(t.bits) : !test(0));
      w.r[to[0]][l] = is_setp ? first : first * truth | (t.packed == 2 ? second * truth << t.bits : 0);
      if (to.size() > 1) w.r[to[1]][l] = second;
    });
  };
}

Operation bit_operation(const Statement& s) {
  Type t = s.type();
  Extend x(t);
  u64 bits = t.bits;
  if (s.is("and")) return HOT(a & b);
  if (s.is("or")) return HOT(a | b);
  if (s.is("xor")) return HOT(a ^ b);
  if (s.is("not")) return HOT(~a);
  if (s.is("shl")) return HOT(u32(b) < 64 ? a << (b & 63) : 0);
  if (s.is("shr") && t.is_signed()) return HOT(i64(x(a)) >> (u32(b) < 64 ? b & 63 : 63));
  if (s.is("shr")) return HOT(u32(b) < 64 ? x(a) >> (b & 63) : 0);
  if (s.is("cnot")) return RARE(x(a) == 0);
  if (s.is("lop3")) return RARE(look_up(a, b, c, d));
  if (s.is("prmt") && s.modifiers.size() == 1) return RARE(permute(b << 32 | u32(a), c));
  if (s.is("popc")) return RARE(std::popcount(x(a)));
  if (s.is("clz")) return RARE(bits - std::bit_width(x(a)));
  if (s.is("brev")) return RARE(reverse(a, bits));
  if (s.is("bfe")) return RARE(extract_field(t, a, u8(b), u8(c)));
  if (s.is("bfi")) return RARE(u8(c) >= bits ? b : b ^ ((b ^ a << u8(c)) & low_bits(u8(d)) << u8(c)));
  if (bool as_shift = s.has("shiftamt"); s.is("bfind")) return RARE(find_top_bit(t, a, as_shift));
  auto amount = [clamp = s.has("clamp")](u32 n) { return clamp ? std::min(n, 32u) : n & 31; };
  if (s.is("shf") && s.has("l")) return RARE((b << 32 | u32(a)) << amount(c) >> 32);
  if (s.is("shf")) return RARE((b << 32 | u32(a)) >> amount(c));
  if (s.is("bmsk")) return RARE(low_bits(amount(b)) << amount(a));
  if (s.is("szext")) return RARE(extract_field(t, a, 0, amount(b)));
  return {};
}

Operation arithmetic(const Statement& s) {
  Type t = s.type();
  Extend x(t);
  if (s.has("sat") || t.packed > 1) return {};
  if (s.has("cc") || s.is("addc") || s.is("subc") || s.is("madc")) return with_carry(s);
  if (s.is("add")) return HOT(a + b);
  if (s.is("sub")) return HOT(a - b);
  if (s.is("neg")) return HOT(-a);
  if (s.is("min")) return HOT(x.order(a) < x.order(b) ? a : b);
  if (s.is("max")) return HOT(x.order(a) > x.order(b) ? a : b);
  if (s.is("abs")) return RARE(i64(x(a)) < 0 ? -a : a);
  u64 addend = s.opcode.starts_with("mad") ? ~0ull : 0;
  if ((s.is("mul") || s.is("mad")) && !s.has("hi")) return HOT(x(a) * x(b) + (c & addend));
  if (s.is("mul") || s.is("mad")) return RARE(((unsigned __int128)x.wide(a) * x.wide(b) >> t.bits) + (c & addend));
  if (s.is("mul24") || s.is("mad24")) {
    int shift = s.has("hi") ? 16 : 0;
    return RARE((extract_field(t, a, 0, 24) * extract_field(t, b, 0, 24) >> shift) + (c & addend));
  }
  if (s.is("div")) return RARE(x(b) ? x.wide(a) / x.wide(b) : -1);  // a GPU does not trap on zero
  if (s.is("rem")) return RARE(x(b) ? x.wide(a) % x.wide(b) : -1);
  if (s.is("sad")) return RARE(c + (x.order(a) < x.order(b) ? b - a : a - b));
  if (Type left = s.types[0]; s.is("dp4a")) return RARE(dot_bytes(left, t, a, b, c));
  return {};
}
}  // namespace

Operation integer_operation(const Statement& s) {
  if (s.is("isspacep")) {
    u64 window = s.has("local") ? local_window : s.has("param") ? parameter_window : shared_window;
    if (s.has("global") || s.has("const")) return RARE(a >> 32 != 0);
    return RARE(a - window < window_bytes);
  }
  if (s.types.empty()) return {};
  if (s.is("mov") && s.operands[0].registers.size() + s.operands[1].registers.size() > 2) return pack_or_unpack(s);
  if (s.is("mov") || s.is("cvta")) return HOT(a);
  if (s.is("selp")) return HOT(c & 1 ? a : b);
  if (Type t = s.type(); s.is("slct")) return RARE(t.decode(c) >= 0 ? a : b);
  if (s.is("setp") || s.is("set")) return comparison(s);
  if (s.type().is_float() || s.types[0].is_float()) return {};
  if (s.is("cvt") && !s.has("pack")) {
    Extend to(s.types[0]), from(s.type());
    Wide lowest = -Wide(to.sign), highest = to.mask - to.sign;
    if (s.has("sat")) return RARE(std::min(std::max(from.wide(a), lowest), highest));
    return HOT(to(from(a)));
  }
  if (auto operation = bit_operation(s)) return operation;
  return arithmetic(s);
}
