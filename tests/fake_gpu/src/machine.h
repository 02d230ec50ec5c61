// A kernel as the test GPU runs it: a list of instructions, each of which acts on the 32 lanes of a warp at once.
#pragma once
#include <array>
#include <functional>
#include <vector>

#include "memory.h"

using Mask = u32;
using Dim3 = std::array<unsigned, 3>;
struct alignas(64) Lanes {
  u64 values[32];
  u64& operator[](int lane) { return values[lane]; }
};

// Shared, local and parameter memory each have a window of low addresses, so one pointer can mean any of them.
constexpr u64 window_bytes = 1 << 28;
constexpr u64 shared_window = 1 * window_bytes, local_window = 2 * window_bytes, parameter_window = 3 * window_bytes;
// The shared window starts with a block's own memory. That of each block of its cluster follows, this far apart.
constexpr u64 peer_bytes = 1 << 20;
inline u64 in_peer(u64 address, int rank) { return shared_window + (rank + 1) * peer_bytes + address % peer_bytes; }

inline u64 product(Dim3 size) { return u64(size[0]) * size[1] * size[2]; }

// Every operand is a register. Literals get registers that are filled before the kernel starts, as do these.
namespace special {
enum : int { sink, tid, ntid = tid + 3, ctaid = ntid + 3, nctaid = ctaid + 3, laneid = nctaid + 3, warpid, smid,
             lanemask_eq, lanemask_lt, lanemask_le, lanemask_gt, lanemask_ge, dynamic_smem_size, clock, carry,
             named_ticket, cluster_ticket,  // 0, or the round of that barrier in which the thread has arrived
             cluster_ctaid, cluster_nctaid = cluster_ctaid + 3, clusterid = cluster_nctaid + 3, nclusterid = clusterid + 3,
             cluster_ctarank = nclusterid + 3, cluster_nctarank, is_explicit_cluster, envreg1, envreg2, count };
}

// What the virtual clock charges for.
struct Work {
  u64 instructions = 0, transactions = 0, dram_lines = 0;
  bool read_host_memory = false;
};

struct Rendezvous {
  int arrived = 0;
  u64 round = 1;
  void release_at(int threads) {
    if (arrived >= threads) arrived = 0, round++;
  }
};

struct Block;

// A bulk copy into shared memory that has been issued, and lands when a thread looks at its mbarrier.
struct Transfer {
  u8* mbarrier;
  std::vector<u8*> places;  // of each 16 bytes
  std::vector<u8> data;
};

// A launch without clusters has one for each block.
struct Cluster {
  std::vector<Block*> blocks;
  int live_threads = 0;
  Rendezvous barrier;
  std::vector<Transfer> transfers;
};

struct Block {
  std::vector<u8> shared, parameters;
  Work work;
  Cluster* cluster = nullptr;
  int threads = 0;
  std::array<Rendezvous, 16> named_barriers = {};
};

struct Warp {
  Lanes* r;  // the registers
  Block* block;
  u8* local;
  u64 local_bytes;  // a lane
  u64 last_line = 0;

  // Where in the host's memory a lane's access falls. Throws the fault that a GPU would raise.
  u8* locate(u64 address, u64 bytes, int lane);
};

template <class F> [[gnu::always_inline]] inline void for_lanes(Mask mask, F body) {
  for (; mask; mask &= mask - 1) body(std::countr_zero(mask));
}

using Operation = std::function<void(Warp&, Mask)>;

struct Instruction {
  enum Kind { plain, collective, branch, exit, barrier, wait } kind = plain;
  Operation run = {};
  int guard = -1;  // the predicate register, if any
  bool guard_negated = false;
  int target = 0;        // branch
  int members = -1;      // collective: the register that holds the lanes to wait for; all of them if none
  int vote = -1;         // barrier: the predicate that it counts, if any; `finish` receives the tally
  bool vote_negated = false;
  std::function<void(Warp&, Mask, int yes, int all)> finish = {};
  std::function<Mask(Warp&, Mask)> poll = {};  // wait: the lanes that may go on; the rest let other warps run first
  bool blocks = true;                          // wait: whether those then poll again, or go on as well
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<std::pair<int, u64>> literals;
  std::vector<std::pair<u64, u64>> parameters;  // offset, bytes
  int register_file = special::count;
  u64 parameter_bytes = 0, shared_bytes = 0, local_bytes = 0, dynamic_shared_start = 0;
  int max_threads = 1024, machine_registers = 32, max_dynamic_shared = 0;
  Dim3 cluster = {};  // from __cluster_dims__
  bool needs_cluster = false, allows_large_cluster = false;
};

struct Launch {
  const Kernel* kernel;
  Dim3 grid, block;
  unsigned dynamic_shared;
  std::vector<u8> parameters;
  Dim3 cluster = {};  // zeros for none
  bool cooperative = false;
};

void leave_cluster(Warp& warp, Mask exiting);
Work execute(const Launch& launch);
u64 duration_ns(const Launch& launch, const Work& work);
u64 elapsed_ns(const Launch& launch, const Work& work);  // the duration under the clock and the faults now in force
int resident_blocks(const Kernel& kernel, int threads, u64 dynamic_shared);
