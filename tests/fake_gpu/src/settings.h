// What the environment asks of the test GPU. README.md lists the variables.
#pragma once
#include <array>
#include <string>
#include <vector>

struct Card {
  std::string name;
  std::array<unsigned char, 16> uuid;
  std::string uuid_text() const;
};

std::vector<Card> all_cards();      // as NVML numbers them
std::vector<Card> visible_cards();  // as CUDA numbers them, after CUDA_VISIBLE_DEVICES
long setting(const char* variable, long fallback);
bool fault_is_on(const std::string& name);
int clock_limit_mhz();  // the default clock, unless a fault holds it lower

inline size_t memory_capacity() { return size_t(setting("FAKE_GPU_MEMORY_MB", 8192)) << 20; }

// A small, slow chip with the launch limits of sm_80. No time from it resembles a real GPU's.
namespace chip {
constexpr int sm_count = 4, clock_mhz = 250, l2_bytes = 1 << 20, dram_bytes_per_ns = 16;
constexpr int top_clock_mhz = 350;  // as on a GeForce card, far above the clock that it runs at
constexpr int threads_per_block = 1024, threads_per_sm = 2048, blocks_per_sm = 32, registers_per_sm = 65536;
constexpr int shared_per_block = 48 << 10, shared_opt_in = 163 << 10, shared_per_sm = 164 << 10;
constexpr unsigned max_block[3] = {1024, 1024, 64}, max_grid[3] = {2147483647, 65535, 65535};
}  // namespace chip
