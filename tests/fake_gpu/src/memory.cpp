#include "memory.h"

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "settings.h"

static constexpr u64 gap = 1 << 16;  // between allocations, so that a wild index faults
static constexpr u64 l2_lines = chip::l2_bytes / Memory::line;
static auto& allocations = *new std::map<u64, u64>;  // address -> bytes; never destroyed, as frees can come late

static void* reserve(u64 bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw Fault{2};
  return start;
}

static u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }

Memory::Memory()
    : base(u64(reserve(reserved))), fills(l2_lines), owners((Owner*)reserve(reserved / granule)),
      filled_at((u64*)reserve(reserved / line * sizeof(u64))) {}

u64 Memory::allocate(u64 bytes, Owner owner) {
  if (bytes == 0) throw Fault{1};
  if (bytes > memory_capacity() || used + bytes > memory_capacity()) throw Fault{2};
  u64 address = base + gap;
  for (auto [start, size] : allocations) {
    if (address + bytes + gap <= start) break;
    address = start + round_up(size, gap) + gap;
  }
  if (address + bytes > base + reserved) throw Fault{2};
  allocations[address] = bytes;
  used += bytes;
  memset(owners + (address - base) / granule, owner, round_up(bytes, granule) / granule);
  memset((void*)address, 0xCD, std::min<u64>(bytes, 1 << 20));  // new memory holds rubbish
  return address;
}

void Memory::release(u64 address) {
  auto found = allocations.find(address);
  if (found == allocations.end()) throw Fault{1};
  u64 bytes = found->second;
  memset(owners + (address - base) / granule, nobody, round_up(bytes, granule) / granule);
  madvise((void*)address, round_up(bytes, gap), MADV_DONTNEED);
  used -= bytes;
  allocations.erase(found);
}

void Memory::require(u64 address, u64 bytes) const {
  if (bytes == 0) return;
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) throw Fault{1};
  auto [start, size] = *--after;
  if (address + bytes > start + size) throw Fault{1};
}

bool Memory::misses_l2(u64 address) {
  u64& when = filled_at[(address - base) / line];
  if (fills - when < l2_lines) return false;
  when = ++fills;
  return true;
}

void Memory::pass_through_l2(u64 address, u64 bytes) {
  u64 count = fills, *when = &filled_at[(address - base) / line];
  for (u64* end = when + (bytes + line - 1) / line; when < end; when++)
    if (count - *when >= l2_lines) *when = ++count;
  fills = count;
}

Memory& memory() {
  static Memory instance;
  return instance;
}
