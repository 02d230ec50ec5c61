// Loads, stores, atomics, asynchronous copies, and the functions that the driver provides: printf and assert.
#include <cstdio>
#include <cstring>

#include "statement.h"

[[gnu::noinline]] static u8* locate_global(Warp& w, u64 address) {
  static Memory& device = memory();
  Memory::Owner owner = device.owner(address);
  if (owner == Memory::nobody) throw Fault{illegal_address};
  Work& work = w.block->work;
  w.last_line = address / Memory::line;
  work.transactions++;
  work.dram_lines += device.misses_l2(address);
  work.read_host_memory |= owner == Memory::host;
  return (u8*)address;
}

[[gnu::noinline]] static u8* locate_in_peer(Warp& w, u64 offset, u64 bytes) {
  auto& peers = w.block->cluster->blocks;
  u64 rank = offset / peer_bytes - 1;
  if (rank >= peers.size() || offset % peer_bytes + bytes > peers[rank]->shared.size()) throw Fault{illegal_address};
  return &peers[rank]->shared[offset % peer_bytes];
}

[[gnu::always_inline]] static inline u8* locate_quickly(Warp& w, u64 address, u64 bytes, int lane) {
  if (address & (bytes - 1)) throw Fault{misaligned_address};
  if (address >> 32) return address / Memory::line == w.last_line ? (u8*)address : locate_global(w, address);
  u64 offset = address % window_bytes, window = address - offset, end = offset + bytes;
  if (window == shared_window && end <= w.block->shared.size()) return &w.block->shared[offset];
  if (window == local_window && end <= w.local_bytes) return w.local + lane * w.local_bytes + offset;
  if (window == parameter_window && end <= w.block->parameters.size()) return &w.block->parameters[offset];
  if (window == shared_window) return locate_in_peer(w, offset, bytes);
  throw Fault{illegal_address};
}

u8* Warp::locate(u64 address, u64 bytes, int lane) { return locate_quickly(*this, address, bytes, lane); }

namespace {
struct Address {
  int base;
  u64 offset, mask;
  Address(const Operand& operand, bool narrow) : base(operand.registers[0]), offset(operand.offset), mask(narrow ? ~0u : ~0ull) {}
  // Pointers into shared memory may be held in 32-bit registers.
  Address(const Statement& s, int index) : Address(s.operands.at(index), s.has("shared") || s.has("local") || s.has("param")) {}
  [[gnu::always_inline]] u8* in(Warp& w, int lane, u64 bytes) const {
    return locate_quickly(w, (w.r[base][lane] + offset) & mask, bytes, lane);
  }
};

template <class T, bool load> Operation transfer(const Statement& s) {
  return [address = Address(s, load), values = s.operands[!load].registers](Warp& w, Mask mask) {
    const Address from = address;
    const size_t count = values.size();
    w.last_line = 0;
    for (; mask; mask &= mask - 1) {
      int lane = std::countr_zero(mask);
      u8* place = from.in(w, lane, count * sizeof(T));
      for (size_t i = 0; i < count; i++) {
        u64& value = w.r[values[i]][lane];
        T item = value;
        if (load) memcpy(&item, place + i * sizeof item, sizeof item), value = item;
        else memcpy(place + i * sizeof item, &item, sizeof item);
      }
    }
  };
}

Operation load_or_store(const Statement& s) {
  bool store = s.is("st"), sign = s.type().is_signed();
  switch (s.type().bytes()) {
    case 1: return store ? transfer<u8, false>(s) : sign ? transfer<int8_t, true>(s) : transfer<u8, true>(s);
    case 2: return store ? transfer<uint16_t, false>(s) : sign ? transfer<int16_t, true>(s) : transfer<uint16_t, true>(s);
    case 4: return store ? transfer<u32, false>(s) : sign ? transfer<int32_t, true>(s) : transfer<u32, true>(s);
    default: return store ? transfer<u64, false>(s) : transfer<u64, true>(s);
  }
}

u64 add_floats(Type t, u64 a, u64 b) {
  u64 sum = 0;
  for (int shift = 0; shift < t.packed * t.bits; shift += t.bits) sum |= t.encode(t.decode(a >> shift) + t.decode(b >> shift)) << shift;
  return sum;
}

using Update = u64 (*)(Type, u64, u64, u64);
#define UPDATE(name, expression) \
  if (s.has(name)) return []([[maybe_unused]] Type t, [[maybe_unused]] u64 old, u64 b, [[maybe_unused]] u64 c) -> u64 { return expression; }

Update update(const Statement& s) {
  UPDATE("add", t.is_float() ? add_floats(t, old, b) : old + b);
  if (s.type().is_float()) s.unsupported();
  UPDATE("min", (t.is_signed() ? i64(old) < i64(b) : old < b) ? old : b);
  UPDATE("max", (t.is_signed() ? i64(old) > i64(b) : old > b) ? old : b);
  UPDATE("and", old & b);
  UPDATE("or", old | b);
  UPDATE("xor", old ^ b);
  UPDATE("inc", old >= b ? 0 : old + 1);
  UPDATE("dec", old == 0 || old > b ? b : old - 1);
  UPDATE("exch", b);
  UPDATE("cas", old == b ? c : old);
  s.unsupported();
}

// Lanes run one after another, so an update is atomic as it stands.
Operation atomic(const Statement& s) {
  int first = s.is("atom");
  if (s.operands.at(first + 1).registers.size() > 1) s.unsupported();
  return [f = update(s), t = s.type(), address = Address(s, first), to = first ? s.reg(0) : special::sink,
          b = s.reg(first + 1), c = s.reg(first + 2)](Warp& w, Mask mask) {
    auto extend = [t](u64 raw) { return t.is_float() ? raw : t.extend(raw); };
    for_lanes(mask, [&](int l) {
      u8* place = address.in(w, l, t.bytes());
      u64 old = 0;
      memcpy(&old, place, t.bytes());
      u64 updated = f(t, extend(old), extend(w.r[b][l]), w.r[c][l]);
      memcpy(place, &updated, t.bytes());
      w.r[to][l] = old;
    });
    w.block->work.transactions += std::popcount(mask);
  };
}

// cp.async completes at once, so there is nothing for its waits to do.
Operation copy_async(const Statement& s) {
  return [to = Address(s.operands[0], true), from = Address(s.operands[1], false), size = s.reg(2),
          valid = s.reg(s.operands.size() > 3 && !s.has("L2::cache_hint") ? 3 : 2)](Warp& w, Mask mask) {
    w.last_line = 0;
    for_lanes(mask, [&](int l) {
      u32 bytes = w.r[size][l], copied = std::min(bytes, u32(w.r[valid][l]));
      u8* place = to.in(w, l, bytes);
      memset(place, 0, bytes);
      if (copied) memcpy(place, from.in(w, l, bytes), copied);
    });
  };
}

template <class T> T read(Warp& w, u64 address, int lane) {
  T value;
  memcpy(&value, w.locate(address, sizeof value, lane), sizeof value);
  return value;
}

void print(Warp& w, int lane, const char* format, u64 arguments) {
  auto next = [&]<class T>(T) {
    arguments = (arguments + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    return read<T>(w, arguments - sizeof(T), lane);
  };
  while (*format) {
    size_t length = *format == '%' ? strcspn(format + 1, "%cdiouxXpeEfgGaAs") + 2 : 1;
    std::string item(format, strnlen(format, length));
    format += item.size();
    if (item.size() == 1 || item.back() == '%') putchar(item.back());
    else if (strchr("eEfgGaA", item.back())) printf(item.c_str(), next(0.0));
    else if (item.back() == 's') printf(item.c_str(), w.locate(next(u64()), 1, lane));
    else if (item.find_first_of("lzp") != item.npos) printf(item.c_str(), next(u64()));
    else printf(item.c_str(), next(0));
  }
  fflush(stdout);
}
}  // namespace

Operation call_builtin(const std::string& name, const std::vector<u64>& arguments) {
  auto text = [arguments](Warp& w, int lane, int index) { return (const char*)w.locate(read<u64>(w, arguments[index], lane), 1, lane); };
  if (name == "vprintf")
    return [=](Warp& w, Mask mask) { for_lanes(mask, [&](int l) { print(w, l, text(w, l, 0), read<u64>(w, arguments[1], l)); }); };
  if (name != "__assertfail") throw Fault{801, "the test GPU does not emulate calls to " + name};
  return [=](Warp& w, Mask mask) {
    int l = std::countr_zero(mask);
    fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", text(w, l, 1), read<u32>(w, arguments[2], l), text(w, l, 3), text(w, l, 0));
    throw Fault{assertion_failed};
  };
}

Operation memory_operation(const Statement& s) {
  if (s.is("ld") || s.is("ldu") || s.is("st")) return load_or_store(s);
  if (s.is("atom") || s.is("red")) return atomic(s);
  if (s.is("cp") && (s.has("ca") || s.has("cg"))) return copy_async(s);
  bool waits_for_copies = s.is("cp") && !s.has("bulk") && !s.has("mbarrier");
  for (const char* hint : {"membar", "fence", "prefetch", "prefetchu", "nanosleep", "createpolicy", "griddepcontrol", "setmaxnreg"})
    if (s.is(hint) || waits_for_copies) return [](Warp&, Mask) {};
  return {};
}
