// Instructions in which threads meet: barriers, shuffles, votes and warp reductions.
#include "statement.h"

namespace {
Instruction collective(const Statement& s, Operation run) {
  return {.kind = Instruction::collective, .run = run, .members = s.reg(s.operands.size() - 1)};
}

int second_result(const Statement& s) { return s.operands[0].registers.size() > 1 ? s.operands[0].registers[1] : special::sink; }

Operation shuffle(const Statement& s) {
  return [up = s.has("up"), down = s.has("down"), butterfly = s.has("bfly"), to = s.reg(0), in_range = second_result(s),
          a = s.reg(1), b = s.reg(2), c = s.reg(3)](Warp& w, Mask mask) {
    Lanes source = w.r[a];
    for_lanes(mask, [&](int l) {
      int operand = w.r[b][l] & 31, segment = w.r[c][l] >> 8 & 31;
      int first = l & segment, limit = first | (w.r[c][l] & 31 & ~segment);
      int from = up ? l - operand : down ? l + operand : butterfly ? l ^ operand : first | (operand & ~segment);
      bool valid = up ? from >= limit : from <= limit;
      w.r[in_range][l] = valid;
      w.r[to][l] = source[valid ? from : l];
    });
  };
}

// Gives each lane f(the source register, the lanes that take part with it, the lane).
Operation across_lanes(const Statement& s, std::function<u64(Lanes&, Mask, int)> f) {
  return [f, to = s.reg(0), nonzero = second_result(s), a = s.reg(1), members = s.reg(2)](Warp& w, Mask mask) {
    Lanes source = w.r[a];
    for_lanes(mask, [&](int l) {
      u64 result = f(source, mask & w.r[members][l], l);
      w.r[nonzero][l] = result != 0;
      w.r[to][l] = result;
    });
  };
}

Operation vote(const Statement& s) {
  return across_lanes(s, [all = s.has("all"), any = s.has("any"), uniform = s.has("uni"), flip = s.operands[1].negated](Lanes& p, Mask members, int) -> u64 {
    Mask yes = 0;
    for_lanes(members, [&](int l) { yes |= Mask((p[l] & 1) ^ flip) << l; });
    return all ? yes == members : any ? yes != 0 : uniform ? yes == 0 || yes == members : yes;
  });
}

Operation match(const Statement& s) {
  return across_lanes(s, [all = s.has("all"), t = s.type()](Lanes& values, Mask members, int self) -> u64 {
    Mask same = 0;
    for_lanes(members, [&](int l) { same |= Mask(t.extend(values[l]) == t.extend(values[self])) << l; });
    return all && same != members ? 0 : same;
  });
}

Operation reduce(const Statement& s) {
  return across_lanes(s, [t = s.type(), add = s.has("add"), min = s.has("min"), max = s.has("max"), both = s.has("and"),
                          either = s.has("or")](Lanes& values, Mask members, int self) -> u64 {
    i64 a = t.extend(values[self]);
    for_lanes(members & ~(1u << self), [&](int l) {
      i64 b = t.extend(values[l]);
      a = add ? a + b : min ? std::min(a, b) : max ? std::max(a, b) : both ? a & b : either ? a | b : a ^ b;
    });
    return a;
  });
}

Instruction barrier(const Statement& s) {
  if (s.has("warp")) return collective(s, [](Warp&, Mask) {});
  Instruction instruction{.kind = Instruction::barrier};
  if (s.has("red")) {
    instruction.vote = s.reg(s.operands.size() - 1);
    instruction.vote_negated = s.operands.back().negated;
    instruction.finish = [to = s.reg(0), count = s.has("popc"), every = s.has("and")](Warp& w, Mask mask, int yes, int all) {
      for_lanes(mask, [&](int l) { w.r[to][l] = count ? yes : every ? yes == all : yes > 0; });
    };
  }
  return instruction;
}
}  // namespace

std::optional<Instruction> warp_instruction(const Statement& s) {
  if (s.is("bar") || s.is("barrier")) return barrier(s);
  if (s.is("shfl")) return collective(s, shuffle(s));
  if (s.is("vote")) return collective(s, vote(s));
  if (s.is("match")) return collective(s, match(s));
  if (s.is("redux") && !s.type().is_float()) return collective(s, reduce(s));
  if (s.is("elect"))
    return collective(s, [leader = s.reg(0), chosen = second_result(s)](Warp& w, Mask mask) {
      for_lanes(mask, [&](int l) { w.r[leader][l] = std::countr_zero(mask), w.r[chosen][l] = l == std::countr_zero(mask); });
    });
  if (s.is("activemask"))
    return Instruction{.run = [to = s.reg(0)](Warp& w, Mask mask) { for_lanes(mask, [&](int l) { w.r[to][l] = mask; }); }};
  return std::nullopt;
}
