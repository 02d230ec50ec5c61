// The state behind the driver's entry points: one device, its queues of work, and a virtual clock.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>

#include "memory.h"
#include "settings.h"

using Moment = std::shared_ptr<std::optional<u64>>;  // when a piece of work ended, once it has

struct Driver {
  std::vector<Card> cards;  // empty before cuInit
  std::vector<CUcontext> contexts;
  std::vector<CUstream> non_blocking;
  int sticky_error = 0;

  // Work waits here until the host synchronises. Each piece returns how many nanoseconds it took.
  Moment enqueue(std::function<u64()> work, CUstream stream = nullptr, Moment after = nullptr);
  void synchronise();
  u64 host_ns = 0, device_ns = 0;
  u64 busy_ns = 0;  // since the device last stood idle

 private:
  struct Piece {
    u64 submitted_ns;
    std::function<u64()> work;
    Moment after, ended;
  };
  struct Queue {
    std::deque<Piece> pieces;
    u64 free_ns = 0;
  };
  std::map<CUstream, Queue> queues;  // one for each non-blocking stream, and one for all the others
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
