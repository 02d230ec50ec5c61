// The state behind the driver's entry points: one device, one queue of work, and a virtual clock.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>

#include "memory.h"
#include "settings.h"

struct Driver {
  std::vector<Card> cards;  // empty before cuInit
  std::vector<CUcontext> contexts;
  int sticky_error = 0;

  // Work waits here until the host synchronises. Each piece returns how many nanoseconds it took.
  void enqueue(std::function<u64()> work);
  void synchronise();
  u64 host_ns = 0, device_ns = 0;
  u64 busy_ns = 0;  // since the device last stood idle

 private:
  std::deque<std::pair<u64, std::function<u64()>>> queue;  // with the time it was submitted
};

Driver& driver();

// In driver_time.cpp.
void note_submission();  // a device that has had no work for a while is idle
u64 note_wake_up();      // returns how late the host wakes from waiting

// Run an entry point's body once the driver is initialised, or once it has a healthy context, and return its status.
CUresult initialised(const std::function<void()>& body);
CUresult in_context(const std::function<void()>& body);

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Fault{otherwise};
}
inline int architecture() { return setting("FAKE_GPU_ARCH", 80); }
