// Barriers that only some threads take part in, or several blocks: named barriers, the cluster's, and mbarrier.
#include <cstring>

#include "mbarrier.h"
#include "statement.h"

namespace {
Instruction waiting(std::function<bool(Warp&, int lane)> may_pass, bool blocks) {
  auto poll = [may_pass](Warp& w, Mask mask) {
    Mask passed = 0;
    for_lanes(mask, [&](int l) { passed |= Mask(may_pass(w, l)) << l; });
    return passed;
  };
  return {.kind = Instruction::wait, .poll = poll, .blocks = blocks};
}

Instruction each_lane(std::function<void(Warp&, int lane)> body) {
  return {.run = [body](Warp& w, Mask mask) { for_lanes(mask, [&](int l) { body(w, l); }); }};
}

Instruction named_barrier(const Statement& s) {
  return waiting([id = s.reg(0), count = s.reg(1), waits = !s.has("arrive")](Warp& w, int l) {
    Rendezvous& barrier = w.block->named_barriers[w.r[id][l] % 16];
    u64& ticket = w.r[special::named_ticket][l];
    if (!ticket) ticket = barrier.round, barrier.arrived++, barrier.release_at(std::min(int(w.r[count][l]), w.block->threads));
    if (waits && ticket == barrier.round) return false;
    ticket = 0;
    return true;
  }, true);
}

Instruction cluster_barrier(const Statement& s) {
  if (s.has("wait")) return waiting([](Warp& w, int l) { return w.r[special::cluster_ticket][l] != w.block->cluster->barrier.round; }, true);
  return each_lane([](Warp& w, int l) {
    Cluster& cluster = *w.block->cluster;
    w.r[special::cluster_ticket][l] = cluster.barrier.round;
    cluster.barrier.arrived++;
    cluster.barrier.release_at(cluster.live_threads);
  });
}

Mbarrier& mbarrier_at(Warp& w, const Operand& address, int lane) { return *(Mbarrier*)w.locate(shared_address(w, address, lane), 8, lane); }

void land_transfers(Warp& w, Mbarrier& barrier) {
  std::erase_if(w.block->cluster->transfers, [&](const Transfer& transfer) {
    if (transfer.mbarrier != (u8*)&barrier) return false;
    for (size_t i = 0; i < transfer.places.size(); i++) memcpy(transfer.places[i], &transfer.data[16 * i], 16);
    barrier.bytes -= transfer.data.size();
    barrier.settle();
    return true;
  });
}

// Returns the parity of the phase that it arrived in, which serves as PTX's opaque state.
u64 arrive(Warp& w, Mbarrier& barrier, int count, u32 bytes, bool drop) {
  if (barrier.pending == 0) land_transfers(w, barrier);
  u64 parity = barrier.parity;
  if (barrier.pending < count) throw Fault{launch_failed, "the test GPU saw more arrivals at an mbarrier than it expects"};
  barrier.bytes += bytes, barrier.pending -= count, barrier.expected -= drop ? count : 0;
  barrier.settle();
  return parity;
}

Instruction mbarrier(const Statement& s) {
  if (s.has("inval")) return each_lane([](Warp&, int) {});
  if (s.has("init"))
    return each_lane([at = s.operands[0], count = s.reg(1)](Warp& w, int l) {
      mbarrier_at(w, at, l) = {int(w.r[count][l]), int(w.r[count][l]), 0, 0};
    });
  if (s.has("try_wait") || s.has("test_wait"))
    return waiting([to = s.reg(0), at = s.operands[1], phase = s.reg(2)](Warp& w, int l) {
      Mbarrier& barrier = mbarrier_at(w, at, l);
      land_transfers(w, barrier);
      return w.r[to][l] = barrier.parity != (w.r[phase][l] & 1);
    }, false);
  if (s.has("arrive") || s.has("arrive_drop"))
    return each_lane([to = s.reg(0), at = s.operands[1], last = s.reg(2), expects = s.has("expect_tx"),
                      drop = s.has("arrive_drop")](Warp& w, int l) {
      u32 value = w.r[last][l];
      w.r[to][l] = arrive(w, mbarrier_at(w, at, l), expects || last == special::sink ? 1 : value, expects ? value : 0, drop);
    });
  if (!s.has("expect_tx") && !s.has("complete_tx")) s.unsupported();
  return each_lane([at = s.operands[0], bytes = s.reg(1), sign = s.has("expect_tx") ? 1 : -1](Warp& w, int l) {
    Mbarrier& barrier = mbarrier_at(w, at, l);
    if (barrier.pending == 0) land_transfers(w, barrier);
    barrier.bytes += sign * int(w.r[bytes][l]);
    barrier.settle();
  });
}
}  // namespace

// The cluster's barrier does not wait for threads that have exited.
void leave_cluster(Warp& w, Mask exiting) {
  Cluster& cluster = *w.block->cluster;
  cluster.live_threads -= std::popcount(exiting);
  if (!cluster.barrier.arrived) return;
  for_lanes(exiting, [&](int l) { cluster.barrier.arrived -= w.r[special::cluster_ticket][l] == cluster.barrier.round; });
  cluster.barrier.release_at(cluster.live_threads);
}

std::optional<Instruction> sync_instruction(const Statement& s) {
  bool is_barrier = s.is("bar") || s.is("barrier");
  if (is_barrier && s.has("cluster")) return cluster_barrier(s);
  if (is_barrier && !s.has("red") && s.operands.size() == 2) return named_barrier(s);
  if (s.is("mbarrier")) return mbarrier(s);
  if (s.is("cp") && s.has("mbarrier"))  // cp.async has completed already, so without .noinc this changes nothing
    return each_lane([at = s.operands[0], counts = s.has("noinc")](Warp& w, int l) {
      if (counts) arrive(w, mbarrier_at(w, at, l), 1, 0, false);
    });
  if (s.is("mapa")) return Instruction{.run = rarely(s, [](u64 address, u64 rank, u64, u64) { return in_peer(address, u32(rank)); })};
  if (s.is("ld") && s.has("acquire")) {  // as in the loop of grid.sync(): it is waiting for another block
    auto poll = [load = memory_operation(s)](Warp& w, Mask mask) { return load(w, mask), Mask(0); };
    return Instruction{.kind = Instruction::wait, .poll = poll, .blocks = false};
  }
  return std::nullopt;
}
