// Tensor-core instructions: wmma, mma.sync.m16n8 and ldmatrix.
#include <cstdio>
#include <cstring>

#include "statement.h"

namespace {
struct Shape { int m, n, k; };

Shape shape_of(const Statement& s) {
  Shape shape;
  for (auto& modifier : s.modifiers)
    if (sscanf(modifier.c_str(), "m%dn%dk%d", &shape.m, &shape.n, &shape.k) == 3) return shape;
  s.unsupported();
}

// A matrix spread over the registers of a warp. `index` says which element, in row-major order, a lane's slot holds.
struct Fragment {
  std::vector<int> registers;
  Type type;
  std::function<int(int lane, int slot)> index;

  int per_register() const { return std::max(1, 32 / type.bits); }
  int slots() const { return registers.size() * per_register(); }
  u64 get(Warp& w, int lane, int slot) const {
    return w.r[registers[slot / per_register()]][lane] >> slot % per_register() * type.bits & type.mask();
  }
  void set(Warp& w, int lane, int slot, u64 raw) const {
    u64& word = w.r[registers[slot / per_register()]][lane];
    int shift = slot % per_register() * type.bits;
    word = (word & ~(type.mask() << shift)) | (raw & type.mask()) << shift;
  }
  void each(const std::function<void(int lane, int slot, int index)>& visit) const {
    for (int lane = 0; lane < 32; lane++)
      for (int slot = 0, count = slots(); slot < count; slot++) visit(lane, slot, index(lane, slot));
  }
  std::array<double, 512> gather(Warp& w) const {
    std::array<double, 512> matrix;
    each([&](int lane, int slot, int i) { matrix[i] = type.decode(get(w, lane, slot)); });
    return matrix;
  }
};

// wmma leaves the layout unspecified, so any will do.
Fragment opaque(const Operand& operand, Type type, int elements) {
  return {operand.registers, type, [=](int lane, int slot) { return (slot * 32 + lane) % elements; }};
}

Operation multiply(Shape shape, Fragment d, Fragment a, Fragment b, Fragment c) {
  return [=](Warp& w, Mask) {
    auto left = a.gather(w), right = b.gather(w), sum = c.gather(w);
    for (int i = 0; i < shape.m; i++)
      for (int k = 0; k < shape.k; k++)
        for (int j = 0; j < shape.n; j++) sum[i * shape.n + j] += left[i * shape.k + k] * right[k * shape.n + j];
    d.each([&](int lane, int slot, int i) { d.set(w, lane, slot, d.type.is_float() ? d.type.encode(sum[i]) : u64(i64(sum[i]))); });
    w.block->work.instructions += shape.m * shape.n * shape.k / 256;
  };
}

Operation wmma_multiply(const Statement& s) {
  auto [m, n, k] = shape_of(s);
  if (s.types.size() != 4 && !s.types[0].is_float()) s.unsupported();
  Type half = *Type::named("f16"), a = s.types.size() == 4 ? s.types[1] : half, b = s.types.size() == 4 ? s.types[2] : half;
  auto& o = s.operands;
  return multiply({m, n, k}, opaque(o[0], s.types[0], m * n), opaque(o[1], a, m * k), opaque(o[2], b, k * n), opaque(o[3], s.type(), m * n));
}

Operation wmma_transfer(const Statement& s) {
  auto [m, n, k] = shape_of(s);
  bool load = s.has("load"), by_rows = s.has("row");
  int rows = s.has("b") ? k : m, columns = s.has("a") ? k : n;
  Fragment fragment = opaque(s.operands[!load], s.type(), rows * columns);
  return [=, address = s.operands[load], stride_register = s.reg(2), mask = s.has("shared") ? ~0u : ~0ull](Warp& w, Mask) {
    u64 stride = stride_register == special::sink ? (by_rows ? columns : rows) : u32(w.r[stride_register][0]);
    u64 start = (w.r[address.registers[0]][0] + address.offset) & mask, bytes = fragment.type.bytes();
    if (start % 16 || stride * bytes % 16) throw Fault{misaligned_address};
    for (int i = 0; i < fragment.slots() * 32; i++) {
      int lane = i % 32, slot = i / 32, row = fragment.index(lane, slot) / columns, column = i % columns;
      u8* place = w.locate(start + (by_rows ? row * stride + column : column * stride + row) * bytes, bytes, lane);
      u64 raw = load ? 0 : fragment.get(w, lane, slot);
      if (load) memcpy(&raw, place, bytes), fragment.set(w, lane, slot, raw);
      else memcpy(place, &raw, bytes);
    }
  };
}

// The layouts of "Matrix Fragments for mma.m16n8k*" in the PTX manual: four lanes share a row of A or a column of B.
Operation mma(const Statement& s) {
  Shape shape = shape_of(s);
  if (shape.m != 16 || s.types.size() != 4 || s.types[1].bits > 32 || s.has("sp")) s.unsupported();
  int per = 32 / s.types[1].bits, k = shape.k;
  auto in_a = [=](int lane, int slot) { return (lane / 4 + slot / per % 2 * 8) * k + (lane % 4 + slot / per / 2 * 4) * per + slot % per; };
  auto in_b = [=](int lane, int slot) { return ((lane % 4 + slot / per * 4) * per + slot % per) * 8 + lane / 4; };
  auto in_c = [](int lane, int slot) { return (lane / 4 + slot / 2 * 8) * 8 + lane % 4 * 2 + slot % 2; };
  auto fragment = [&](int i, std::function<int(int, int)> index) { return Fragment{s.operands[i].registers, s.types[i], index}; };
  return multiply(shape, fragment(0, in_c), fragment(1, in_a), fragment(2, in_b), fragment(3, in_c));
}

Operation load_matrix(const Statement& s) {
  return [to = s.operands[0].registers, address = s.operands[1], transposed = s.has("trans")](Warp& w, Mask) {
    Lanes starts = w.r[address.registers[0]];
    for (size_t matrix = 0; matrix < to.size(); matrix++) {
      uint16_t tile[8][8];
      for (int row = 0; row < 8; row++) memcpy(tile[row], w.locate(u32(starts[matrix * 8 + row] + address.offset), 16, 0), 16);
      auto at = [&](int row, int column) -> u64 { return transposed ? tile[column][row] : tile[row][column]; };
      for (int l = 0; l < 32; l++) w.r[to[matrix]][l] = at(l / 4, l % 4 * 2) | at(l / 4, l % 4 * 2 + 1) << 16;
    }
  };
}
}  // namespace

std::optional<Instruction> matrix_instruction(const Statement& s) {
  Operation run;
  if (s.is("wmma")) run = s.has("mma") ? wmma_multiply(s) : wmma_transfer(s);
  else if (s.is("mma")) run = mma(s);
  else if (s.is("ldmatrix")) run = load_matrix(s);
  else return std::nullopt;
  return Instruction{.kind = Instruction::collective, .run = run};
}
