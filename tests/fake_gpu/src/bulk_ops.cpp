// TMA: cp.async.bulk, of a range of bytes or of a tensor's tile.
// A load spoils its destination when it is issued and lands when its mbarrier is tested, so a kernel that reads a
// stage too early, or refills it too early, gets NaNs. A store completes at once.
#include <algorithm>
#include <cstring>

#include "statement.h"
#include "tensor_map.h"

namespace {
// Sixteen bytes of a copy. Of those, only [first, end) lie inside the tensor.
struct Chunk {
  u64 shared, global;
  int first = 0, end = 16;
};

struct Plan {
  std::vector<Chunk> chunks;
  u8 filler = 0;
};

TensorMap read_map(Warp& w, u64 address, int lane) {
  if (address / window_bytes == local_window / window_bytes)
    throw Fault{illegal_address, "the test GPU found a tensor map in local memory: the parameter needs __grid_constant__"};
  TensorMap map;
  for (size_t i = 0; i < sizeof map; i += 8) memcpy((u8*)&map + i, w.locate(address + i, 8, lane), 8);
  if (map.mark != TensorMap::valid) throw Fault{launch_failed, "the test GPU was given a tensor map that was never encoded"};
  if (!map.emulated)
    throw Fault{801, "the test GPU does not emulate tensor maps with packed types, interleaving, atom swizzles, or a box narrower than its swizzle"};
  return map;
}

Plan tile(Warp& w, const Operand& tensor, u64 shared, int lane) {
  TensorMap map = read_map(w, w.r[tensor.registers[0]][lane] + tensor.offset, lane);
  if (tensor.registers.size() != map.rank + 1u) throw Fault{launch_failed, "the test GPU was given a tensor map of another rank than the copy's"};
  if (shared % 128) throw Fault{misaligned_address};
  auto corner = [&](int axis) -> i64 { return int(w.r[tensor.registers[axis + 1]][lane]); };
  i64 counts[5], rows = 1, tensor_row = map.sizes[0] * map.element_bytes;
  for (int axis = 1; axis < map.rank; axis++) rows *= counts[axis] = (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  Plan plan{.filler = u8(map.fills_nan ? 0xFF : 0)};
  for (i64 row = 0; row < rows; row++) {
    u64 start = map.address;
    bool inside = true;
    for (i64 axis = 1, rest = row; axis < map.rank; rest /= counts[axis++]) {
      u64 index = corner(axis) + rest % counts[axis] * map.steps[axis];
      inside &= index < map.sizes[axis];
      start += index * map.strides[axis];
    }
    for (int byte = 0; byte < map.box[0] * map.element_bytes; byte += 16, shared += 16) {
      i64 at = corner(0) * map.element_bytes + byte;
      int first = std::clamp<i64>(-at, 0, 16), end = inside ? std::clamp<i64>(tensor_row - at, 0, 16) : 0;
      plan.chunks.push_back({swizzled(shared, map.swizzle_span), start + at, first, end});
    }
  }
  return plan;
}

Plan range(u64 shared, u64 global, u32 bytes) {
  if ((shared | global | bytes) % 16) throw Fault{misaligned_address};
  Plan plan;
  for (u32 i = 0; i < bytes; i += 16) plan.chunks.push_back({shared + i, global + i});
  return plan;
}

u8* global_part(Warp& w, const Chunk& chunk) {
  w.locate(chunk.global + chunk.end - 1, 1, 0);
  return w.locate(chunk.global + chunk.first, 1, 0);
}

void store(Warp& w, const Plan& plan) {
  for (const Chunk& c : plan.chunks)
    if (c.first < c.end) memcpy(global_part(w, c), w.locate(c.shared, 16, 0) + c.first, c.end - c.first);
}

// `rank` is the block of the cluster that receives a multicast, or -1.
void load(Warp& w, const Plan& plan, u64 mbarrier, int rank) {
  auto place = [&](u64 address, u64 bytes) { return w.locate(rank < 0 ? address : in_peer(address, rank), bytes, 0); };
  Transfer transfer{place(mbarrier, 8), {}, std::vector<u8>(16 * plan.chunks.size(), plan.filler)};
  for (const Chunk& c : plan.chunks) {
    if (c.first < c.end) memcpy(&transfer.data[16 * transfer.places.size() + c.first], global_part(w, c), c.end - c.first);
    transfer.places.push_back(place(c.shared, 16));
    memset(transfer.places.back(), 0xFF, 16);
  }
  w.block->cluster->transfers.push_back(std::move(transfer));
}
}  // namespace

Operation bulk_operation(const Statement& s) {
  if (!s.is("cp") || !s.has("bulk")) return {};
  if (s.has("commit_group") || s.has("wait_group") || s.has("prefetch")) return [](Warp&, Mask) {};
  auto is_other_mode = [](auto& m) { return m == "reduce" || m.starts_with("im2col") || m.starts_with("tile::") || m.starts_with("cta_group") || m == "cp_mask"; };
  if (!s.has("global") || std::ranges::any_of(s.modifiers, is_other_mode)) s.unsupported();
  return [o = s.operands, stores = s.has("bulk_group"), tensor = s.has("tensor"), multicast = s.has("multicast::cluster")](Warp& w, Mask mask) {
    for_lanes(mask, [&](int l) {
      auto value = [&](const Operand& operand) { return w.r[operand.registers[0]][l] + operand.offset; };
      u64 shared = shared_address(w, o[stores], l);
      w.last_line = 0;
      Plan plan = tensor ? tile(w, o[!stores], shared, l) : range(shared, value(o[!stores]), value(o[2]));
      if (stores) return store(w, plan);
      u64 mbarrier = shared_address(w, o[tensor ? 2 : 3], l);
      if (!multicast) return load(w, plan, mbarrier, -1);
      for_lanes(uint16_t(value(o[tensor ? 3 : 4])), [&](int rank) { load(w, plan, mbarrier, rank); });
    });
  };
}
