// libcuda.so.1: streams, events, and how long a kernel takes.
#include <chrono>
#include <random>

#include "driver.h"
#include "machine.h"

struct CUevent_st {
  Moment recorded;
  std::optional<u64> time_ns;
};

namespace {
constexpr auto idle_after = std::chrono::milliseconds(500);  // real time: the virtual clock stands still with the host
std::chrono::steady_clock::time_point last_work;

u64 below(u64 limit) {
  static std::mt19937_64 numbers;
  return limit ? numbers() % limit : 0;
}

// The counter runs freely, so work that is queued at a fixed period can meet it in the same phase each time.
u64 timer_ns() {
  u64 tick = std::max(setting("FAKE_GPU_TICK_NS", 0), 1L);
  return driver().device_ns / tick * tick;
}
}  // namespace

// For tests, and for the test GPU's NVML. After idle the clock rises in two steps, and is flat between them.
extern "C" void fakeGpuIdle() { driver().busy_ns = 0; }
extern "C" int fakeGpuClockMhz() {
  u64 ramp_ns = setting("FAKE_GPU_RAMP_MS", 0) * 1000000, busy_ns = driver().busy_ns;
  int quarters = busy_ns >= ramp_ns ? 4 : busy_ns >= ramp_ns / 2 ? 3 : 2;
  return std::min(chip::clock_mhz * quarters / 4, clock_limit_mhz());
}

void note_submission() {
  if (std::chrono::steady_clock::now() - last_work > idle_after) fakeGpuIdle();
}

u64 note_wake_up() {
  last_work = std::chrono::steady_clock::now();
  return below(setting("FAKE_GPU_TICK_NS", 0));
}

u64 elapsed_ns(const Launch& launch, const Work& work) {
  static int kernels = 0;
  bool interrupted = fault_is_on("neighbour") && !work.read_host_memory && ++kernels % 3 == 0;
  u64 took_ns = duration_ns(launch, work) * (1 + interrupted) * chip::clock_mhz / fakeGpuClockMhz();
  took_ns += below(setting("FAKE_GPU_JITTER_NS", 0));
  // A kernel that polls the host's memory was let go just before the host began to wait.
  Driver& d = driver();
  return work.read_host_memory && d.host_ns > d.device_ns ? took_ns + d.host_ns - d.device_ns : took_ns;
}

extern "C" {
CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return in_context([&] {
    *out = CUstream(new char);
    if (flags & CU_STREAM_NON_BLOCKING) driver().non_blocking.push_back(*out);
  });
}
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }
CUresult cuStreamQuery(CUstream) { return cuCtxSynchronize(); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return in_context([&] { driver().enqueue([] { return 0; }, stream, event->recorded); });
}

CUresult cuEventCreate(CUevent* out, unsigned) { return in_context([&] { *out = new CUevent_st; }); }
CUresult cuEventDestroy(CUevent event) { return in_context([&] { driver().enqueue([event] { return delete event, 0; }, nullptr, event->recorded); }); }
CUresult cuEventSynchronize(CUevent) { return cuCtxSynchronize(); }
CUresult cuEventQuery(CUevent) { return cuCtxSynchronize(); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] {
    *event = {driver().enqueue([event] { return event->time_ns = timer_ns(), 0; }, stream), std::nullopt};
  });
}

CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  return in_context([&] {
    require(start->recorded && end->recorded, CUDA_ERROR_INVALID_HANDLE);
    require(start->time_ns && end->time_ns, CUDA_ERROR_NOT_READY);
    *ms = i64(*end->time_ns - *start->time_ns) / 1e6;
  });
}
}
