// Tensor-core instructions: wmma, mma.sync.m16n8, wgmma, ldmatrix and stmatrix.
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

Operation store_matrix(const Statement& s) {
  if (!s.has("m8n8")) s.unsupported();
  return [from = s.operands[1].registers, address = s.operands[0], transposed = s.has("trans")](Warp& w, Mask) {
    for (size_t matrix = 0; matrix < from.size(); matrix++) {
      uint16_t tile[8][8];
      for (int i = 0; i < 64; i++) (transposed ? tile[i % 8][i / 8] : tile[i / 8][i % 8]) = w.r[from[matrix]][i / 2] >> i % 2 * 16;
      for (int row = 0; row < 8; row++) memcpy(w.locate(shared_address(w, address, matrix * 8 + row), 16, 0), tile[row], 16);
    }
  };
}

// An operand of wgmma in shared memory. The descriptor's fields are those of GmmaDescriptor in CUTLASS's
// cute/arch/mma_sm90_desc.hpp, and the layouts those of make_gmma_desc in cute/atom/mma_traits_sm90_gmma.hpp.
struct SharedMatrix {
  u64 descriptor;
  Type type;
  bool k_major;

  double at(Warp& w, u64 row, u64 k) const {
    auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) * 16; };
    if (descriptor >> 49 & 7) throw Fault{801, "the test GPU does not emulate the base offset of a wgmma descriptor"};
    u64 span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16, leading = field(16), stride = field(32);
    u64 along = (k_major ? k : row) * type.bytes(), across = k_major ? row : k, raw = 0;
    if (!k_major && span == 16) std::swap(leading, stride);
    u64 offset = along % span + along / span * leading + across % 8 * span + across / 8 * stride;
    memcpy(&raw, w.locate(shared_window + swizzled(field(0) + offset, span), type.bytes(), 0), type.bytes());
    return type.is_float() ? type.decode(raw) : i64(type.extend(raw));
  }
};

// Each warp of the group computes its own 16 rows, and at once. Registers are laid out as for mma.m16n8.
Operation wgmma(const Statement& s) {
  if (!s.has("mma_async")) return [](Warp&, Mask) {};
  if (s.types.size() != 3 || s.has("sp")) s.unsupported();
  auto [m, n, k] = shape_of(s);
  bool a_in_registers = s.operands[1].registers.size() > 1;
  int per = 32 / s.types[1].bits;
  auto in_a = [=](int lane, int slot) { return (lane / 4 + slot / per % 2 * 8) * k + (lane % 4 + slot / per / 2 * 4) * per + slot % per; };
  auto in_d = [=](int lane, int slot) { return (lane / 4 + slot / 2 % 2 * 8) * n + slot / 4 * 8 + lane % 4 * 2 + slot % 2; };
  Fragment d{s.operands[0].registers, s.types[0], in_d}, a{s.operands[1].registers, s.types[1], in_a};
  return [=](Warp& w, Mask) {
    auto option = [&](size_t index, int absent) { return index < s.operands.size() ? int(w.r[s.reg(index)][0]) : absent; };
    SharedMatrix shared_a{w.r[s.reg(1)][0], a.type, !option(6, 0)}, b{w.r[s.reg(2)][0], s.types[2], !option(a_in_registers ? 6 : 7, 0)};
    std::array<double, 512> left;
    if (a_in_registers) left = a.gather(w);
    else for (int i = 0; i < 16 * k; i++) left[i] = shared_a.at(w, w.r[special::warpid][0] % 4 * 16 + i / k, i % k);
    std::vector<double> right(n * k);
    for (int i = 0; i < n * k; i++) right[i] = b.at(w, i / k, i % k);
    int accumulate = option(3, 1) & 1, sign = option(4, 1) * option(5, 1);
    d.each([&](int lane, int slot, int i) {
      double sum = 0;
      for (int j = 0; j < k; j++) sum += left[i / n * k + j] * right[i % n * k + j];
      u64 old = accumulate ? d.get(w, lane, slot) : 0;
      d.set(w, lane, slot, d.type.is_float() ? d.type.encode(sign * sum + d.type.decode(old)) : old + i64(sum));
    });
    w.block->work.instructions += 16 * n * k / 512;
  };
}
}  // namespace

std::optional<Instruction> matrix_instruction(const Statement& s) {
  Operation run;
  if (s.is("wmma")) run = s.has("mma") ? wmma_multiply(s) : wmma_transfer(s);
  else if (s.is("mma")) run = mma(s);
  else if (s.is("ldmatrix")) run = load_matrix(s);
  else if (s.is("stmatrix")) run = store_matrix(s);
  else if (s.is("wgmma")) run = wgmma(s);
  else return std::nullopt;
  return Instruction{.kind = Instruction::collective, .run = run};
}
