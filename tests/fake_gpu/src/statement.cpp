#include "statement.h"

bool Statement::has(const char* modifier) const {
  for (auto& own : modifiers)
    if (own == modifier) return true;
  return false;
}

bool Statement::is(const char* name) const { return opcode == name; }

int Statement::reg(size_t index) const { return index < operands.size() ? operands[index].registers.at(0) : special::sink; }

Type Statement::type() const {
  if (types.empty()) unsupported();
  return types.back();
}

Rounding Statement::rounding() const {
  if (has("rz") || has("rzi")) return Rounding::zero;
  if (has("rm") || has("rmi")) return Rounding::down;
  if (has("rp") || has("rpi")) return Rounding::up;
  return has("rna") ? Rounding::away : Rounding::nearest;
}

void Statement::unsupported() const {
  std::string text = opcode;
  for (auto& modifier : modifiers) text += "." + modifier;
  throw Fault{801, "the test GPU does not emulate the PTX instruction " + text};
}

Operation rarely(const Statement& s, Scalar f) {
  return [f, to = s.reg(0), a = s.reg(1), b = s.reg(2), c = s.reg(3), d = s.reg(4)](Warp& w, Mask mask) {
    for_lanes(mask, [&](int l) { w.r[to][l] = f(w.r[a][l], w.r[b][l], w.r[c][l], w.r[d][l]); });
  };
}
