// Runs a grid: block after block, and within a block each warp as far as it can go before the next one starts.
// The blocks of a cluster, and all of a cooperative launch, take turns in the same way.
// That order is the worst case for a missing barrier, so such a bug gives a wrong answer here every time.
#include <algorithm>
#include <cstring>
#include <memory>

#include "machine.h"
#include "settings.h"

namespace {
constexpr int loops_per_turn = 1 << 12;  // then others run, in case this loop is waiting for one of them

// Lanes of one warp that are at the same instruction.
struct Path {
  int pc;
  Mask lanes;
  enum State { ready, yielded, at_collective, at_barrier } state = ready;
};

Mask where(Lanes& predicate, bool negated) {
  Mask mask = 0;
  for (int lane = 0; lane < 32; lane++) mask |= Mask(predicate[lane] & 1) << lane;
  return negated ? ~mask : mask;
}

struct Scheduler {
  const Kernel& kernel;
  Warp warp;
  std::vector<Path> paths = {};

  void add(Path path) {
    if (!path.lanes) return;
    for (Path& other : paths) {
      if (other.pc == path.pc && (other.state == Path::at_barrier) == (path.state == Path::at_barrier)) {
        other.lanes |= path.lanes;
        other.state = path.state == Path::at_collective ? Path::ready : path.state;
        return;
      }
    }
    paths.push_back(path);
  }

  // Taking the lowest address first makes lanes that diverged meet again where their branches join.
  std::optional<Path> take(Path::State state) {
    auto best = paths.end();
    for (auto path = paths.begin(); path != paths.end(); ++path)
      if (path->state == state && (best == paths.end() || path->pc < best->pc)) best = path;
    if (best == paths.end()) return std::nullopt;
    Path path = *best;
    paths.erase(best);
    return path;
  }

  void follow(Path path, int& loops_left) {
    int rejoin = kernel.code.size();
    Mask elsewhere = 0;
    for (Path& other : paths) {
      elsewhere |= other.lanes;
      if (other.pc > path.pc) rejoin = std::min(rejoin, other.pc);
    }
    bool waited = path.state == Path::at_collective;
    for (int pc = path.pc;; waited = false) {
      if (pc >= rejoin) return add({pc, path.lanes});
      const Instruction& next = kernel.code[pc];
      Mask active = next.guard < 0 ? path.lanes : path.lanes & where(warp.r[next.guard], next.guard_negated);
      warp.block->work.instructions++;
      if (!active) {
        pc++;
      } else if (next.kind == Instruction::plain || next.kind == Instruction::collective) {
        if (next.kind == Instruction::collective && !waited) {
          Mask members = next.members < 0 ? ~0u : warp.r[next.members][std::countr_zero(active)];
          if (members & elsewhere) return add({pc, path.lanes, Path::at_collective});
        }
        next.run(warp, active);
        pc++;
      } else if (next.kind == Instruction::branch) {
        bool tired = next.target <= pc && --loops_left <= 0;
        if (tired || active != path.lanes) {
          add({pc + 1, path.lanes & ~active});
          return add({next.target, active, tired ? Path::yielded : Path::ready});
        }
        pc = next.target;
      } else if (next.kind == Instruction::wait) {
        if (Mask held = active & ~next.poll(warp, active)) {
          add({pc + 1, path.lanes & ~held});
          return add({next.blocks ? pc : pc + 1, held, Path::yielded});
        }
        pc++;
      } else {
        add({pc + 1, path.lanes & ~active});
        if (next.kind == Instruction::barrier) add({pc, active, Path::at_barrier});
        else leave_cluster(warp, active);
        return;
      }
    }
  }

  // True when every lane has exited or stands at a barrier.
  bool take_turn() {
    int loops_left = loops_per_turn;
    while (true) {
      auto path = take(Path::ready);
      if (!path) {
        bool yielded = false;
        for (Path& other : paths)
          if (other.state == Path::yielded) other.state = Path::ready, yielded = true;
        if (yielded) return false;
        path = take(Path::at_collective);  // the lanes that it waits for will never come
      }
      if (!path) return true;
      follow(*path, loops_left);
    }
  }
};

// False when no thread is left to release.
bool release_barrier(std::vector<Scheduler>& warps) {
  int yes = 0, all = 0;
  for (Scheduler& s : warps) {
    for (Path& path : s.paths) {
      const Instruction& barrier = s.kernel.code[path.pc];
      all += std::popcount(path.lanes);
      if (barrier.vote >= 0) yes += std::popcount(path.lanes & where(s.warp.r[barrier.vote], barrier.vote_negated));
    }
  }
  for (Scheduler& s : warps) {
    for (Path& path : s.paths) {
      if (auto& finish = s.kernel.code[path.pc].finish) finish(s.warp, path.lanes, yes, all);
      path = {path.pc + 1, path.lanes};
    }
  }
  return all > 0;
}

void fill(Lanes& lanes, u64 value) { std::fill_n(lanes.values, 32, value); }

Dim3 position(u64 index, Dim3 size) { return {unsigned(index % size[0]), unsigned(index / size[0] % size[1]), unsigned(index / size[0] / size[1])}; }
Dim3 cluster_size(const Launch& launch) { return launch.cluster[0] ? launch.cluster : Dim3{1, 1, 1}; }

Dim3 cluster_counts(const Launch& launch) {
  Dim3 size = cluster_size(launch);
  return {launch.grid[0] / size[0], launch.grid[1] / size[1], launch.grid[2] / size[2]};
}

// Where cooperative groups keep the grid's barrier. They trap if the driver gives them none.
u64 grid_workspace() {
  static u64 address = memory().allocate(8);
  memset((void*)address, 0, 8);
  return address;
}

void fill_launch_registers(Lanes* r, const Launch& launch, int warp_index) {
  for (auto [index, value] : launch.kernel->literals) fill(r[index], value);
  for (int axis = 0; axis < 3; axis++) {
    fill(r[special::ntid + axis], launch.block[axis]);
    fill(r[special::nctaid + axis], launch.grid[axis]);
    fill(r[special::cluster_nctaid + axis], cluster_size(launch)[axis]);
    fill(r[special::nclusterid + axis], cluster_counts(launch)[axis]);
  }
  u64 workspace = launch.cooperative ? grid_workspace() : 0;
  fill(r[special::envreg1], workspace >> 32);
  fill(r[special::envreg2], u32(workspace));
  fill(r[special::cluster_nctarank], product(cluster_size(launch)));
  fill(r[special::is_explicit_cluster], launch.cluster[0] != 0);
  fill(r[special::warpid], warp_index);
  fill(r[special::dynamic_smem_size], launch.dynamic_shared);
  for (int lane = 0; lane < 32; lane++) {
    u32 thread = warp_index * 32 + lane, self = 1u << lane, below = self - 1;
    r[special::tid][lane] = thread % launch.block[0];
    r[special::tid + 1][lane] = thread / launch.block[0] % launch.block[1];
    r[special::tid + 2][lane] = thread / launch.block[0] / launch.block[1];
    r[special::laneid][lane] = lane;
    r[special::lanemask_eq][lane] = self;
    r[special::lanemask_lt][lane] = below;
    r[special::lanemask_le][lane] = below | self;
    r[special::lanemask_gt][lane] = ~(below | self);
    r[special::lanemask_ge][lane] = ~below;
  }
}

// Room for one block at a time.
struct Slot {
  Block block;
  std::vector<u8> local;
  std::vector<Scheduler> warps;

  void prepare(const Launch& launch, Lanes* r) {
    const Kernel& kernel = *launch.kernel;
    block.parameters = launch.parameters, block.threads = product(launch.block);
    int warp_count = (block.threads + 31) / 32;
    local.assign(warp_count * 32 * kernel.local_bytes, 0xFF);
    for (int w = 0; w < warp_count; w++, r += kernel.register_file) {
      fill_launch_registers(r, launch, w);
      warps.push_back({kernel, Warp{r, &block, local.data() + w * 32 * kernel.local_bytes, kernel.local_bytes}});
    }
  }

  // Blocks are numbered cluster by cluster.
  void start(const Launch& launch, u64 index) {
    block.shared.assign(launch.kernel->dynamic_shared_start + launch.dynamic_shared, 0xFF);  // unwritten floats read as NaN
    block.named_barriers = {};
    Dim3 size = cluster_size(launch);
    Dim3 inner = position(index % product(size), size), outer = position(index / product(size), cluster_counts(launch));
    int threads_left = block.threads;
    for (Scheduler& warp : warps) {
      Lanes* r = warp.warp.r;
      for (int axis = 0; axis < 3; axis++) {
        fill(r[special::ctaid + axis], outer[axis] * size[axis] + inner[axis]);
        fill(r[special::clusterid + axis], outer[axis]);
        fill(r[special::cluster_ctaid + axis], inner[axis]);
      }
      fill(r[special::cluster_ctarank], index % product(size));
      fill(r[special::smid], index % chip::sm_count);
      fill(r[special::named_ticket], 0);
      fill(r[special::cluster_ticket], 0);
      warp.paths = {{0, ~0u >> std::max(0, 32 - threads_left)}};
      threads_left -= 32;
    }
  }

  // True once every thread has exited; false when one is waiting for something.
  bool take_turn() {
    while (true) {
      bool all_stopped = true;
      for (Scheduler& warp : warps) all_stopped &= warp.take_turn();
      if (!all_stopped) return false;
      if (!release_barrier(warps)) return true;
    }
  }
};
}  // namespace

Work execute(const Launch& launch) {
  u64 a_cluster = product(cluster_size(launch)), together = launch.cooperative ? product(launch.grid) : a_cluster;
  u64 registers_a_block = (product(launch.block) + 31) / 32 * launch.kernel->register_file;
  static std::vector<Lanes> registers;  // kept between launches: mapping it afresh would cost more than most kernels
  registers.resize(std::max<u64>(registers.size(), together * registers_a_block));
  std::vector<Slot> slots(together);
  std::vector<Cluster> clusters(together / a_cluster);
  for (u64 i = 0; i < together; i++) {
    slots[i].prepare(launch, &registers[i * registers_a_block]);
    slots[i].block.cluster = &clusters[i / a_cluster];
    clusters[i / a_cluster].blocks.push_back(&slots[i].block);
  }
  for (u64 first = 0; first < product(launch.grid); first += together) {
    for (Cluster& cluster : clusters) cluster.live_threads = a_cluster * product(launch.block), cluster.transfers.clear();
    for (u64 i = 0; i < together; i++) slots[i].start(launch, first + i);
    for (bool done = false; !done;) {
      done = true;
      for (Slot& slot : slots) done &= slot.take_turn();
    }
  }
  Work total;
  for (Slot& slot : slots) {
    const Work& work = slot.block.work;
    total.instructions += work.instructions, total.transactions += work.transactions, total.dram_lines += work.dram_lines;
    total.read_host_memory |= work.read_host_memory;
  }
  return total;
}

int resident_blocks(const Kernel& kernel, int threads, u64 dynamic_shared) {
  int warps = (threads + 31) / 32, registers_a_warp = (kernel.machine_registers + 7) / 8 * 256;
  int by_registers = chip::registers_per_sm / 4 / registers_a_warp * 4 / warps;
  int by_shared = chip::shared_per_sm / (kernel.shared_bytes + dynamic_shared + 1024);
  return std::min({chip::blocks_per_sm, chip::threads_per_sm / 32 / warps, by_registers, by_shared});
}

// A roofline, with idle SMs and too few resident warps as penalties. It gives a search something to find, and is the
// same on every run and every host.
u64 duration_ns(const Launch& launch, const Work& work) {
  u64 blocks = product(launch.grid), blocks_an_sm = (blocks + chip::sm_count - 1) / chip::sm_count;
  int threads = product(launch.block);
  u64 resident = std::clamp<u64>(resident_blocks(*launch.kernel, threads, launch.dynamic_shared), 1, blocks_an_sm);
  double cycles = double(work.instructions + work.transactions) / blocks * blocks_an_sm;
  cycles *= 1 + 2.0 / (resident * ((threads + 31) / 32));
  double compute_ns = cycles * 1000 / chip::clock_mhz;
  double dram_ns = double(work.dram_lines) * Memory::line / chip::dram_bytes_per_ns;
  return 2000 + std::max(compute_ns, dram_ns) + 0.1 * std::min(compute_ns, dram_ns);
}
