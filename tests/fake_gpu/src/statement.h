// One parsed PTX instruction, and the decoders that turn it into something that runs.
#pragma once
#include "machine.h"

struct Operand {
  std::vector<int> registers;  // several for {a, b} and a|b
  i64 offset = 0;              // [register + offset]
  bool negated = false;        // !predicate
};

struct Statement {
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Type> types;  // the modifiers that name types, in order
  std::vector<Operand> operands;

  bool has(const char* modifier) const;
  bool is(const char* name) const;
  int reg(size_t index) const;  // the sink where there is no such operand
  Type type() const;            // the last one named
  Rounding rounding() const;
  [[noreturn]] void unsupported() const;
};

// Each returns nothing for a statement that is not of its family.
Operation integer_operation(const Statement& s);
Operation float_operation(const Statement& s);
Operation memory_operation(const Statement& s);
Operation call_builtin(const std::string& name, const std::vector<u64>& arguments);
std::optional<Instruction> warp_instruction(const Statement& s);
std::optional<Instruction> matrix_instruction(const Statement& s);
std::optional<Instruction> sync_instruction(const Statement& s);
Operation bulk_operation(const Statement& s);

// An operand in brackets that points into shared memory, which a 32-bit register may do.
inline u64 shared_address(Warp& w, const Operand& o, int lane) { return u32(w.r[o.registers[0]][lane] + o.offset); }

// Shared memory's swizzle over `span` bytes, CuTe's Swizzle<B,4,3>: address bits 7 and up flip bits 4 and up.
inline u64 swizzled(u64 address, u64 span) { return address ^ (address >> 3 & (span - 16)); }

// destination = f(a, b, c, d) in each active lane, on raw register contents.
template <class F> Operation lanewise(const Statement& s, F f) {
  return [f, to = s.reg(0), a = s.reg(1), b = s.reg(2), c = s.reg(3), d = s.reg(4)](Warp& w, Mask mask) {
    u64 *out = w.r[to].values, *x = w.r[a].values, *y = w.r[b].values, *z = w.r[c].values, *v = w.r[d].values;
    const F local = f;
    if (mask != ~0u) return for_lanes(mask, [&](int l) { out[l] = local(x[l], y[l], z[l], v[l]); });
#pragma GCC ivdep
    for (int l = 0; l < 32; l++) out[l] = local(x[l], y[l], z[l], v[l]);
  };
}

// The same through a call, for instructions too rare to be worth the time it takes to compile a loop of their own.
using Scalar = std::function<u64(u64, u64, u64, u64)>;
Operation rarely(const Statement& s, Scalar f);
