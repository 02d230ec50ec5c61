// Device memory. A device pointer is a host pointer into one large reservation, and every access is checked.
#pragma once
#include "number.h"

// What a kernel or a driver call did wrong, as the CUresult that a driver reports it with.
struct Fault {
  int code;
  std::string detail = "";
};
constexpr int illegal_address = 700, assertion_failed = 710, misaligned_address = 716, launch_failed = 719;

class Memory {
 public:
  enum Owner : u8 { nobody, device, host };
  static constexpr u64 granule = 512, line = 128, reserved = 32ull << 30;

  Memory();
  u64 allocate(u64 bytes, Owner owner = device);
  void release(u64 address);
  void require(u64 address, u64 bytes) const;  // the whole range lies in one allocation
  u64 used = 0;

  Owner owner(u64 address) const { return address - base < reserved ? owners[(address - base) / granule] : nobody; }

  // L2 as a first-in, first-out cache of lines. True when the line had to come from DRAM.
  bool misses_l2(u64 address);
  void pass_through_l2(u64 address, u64 bytes);

 private:
  u64 base, fills;
  Owner* owners;
  u64* filled_at;
};

Memory& memory();
