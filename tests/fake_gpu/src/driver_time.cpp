// libcuda.so.1: streams, events, and how long a kernel takes. Every stream is the same queue.
#include "driver.h"
#include "machine.h"

struct CUevent_st {
  bool recorded = false;
  std::optional<u64> time_ns;
};

u64 elapsed_ns(const Launch& launch, const Work& work) {
  static int kernels = 0;
  bool interrupted = fault_is_on("neighbour") && !work.read_host_memory && ++kernels % 3 == 0;
  u64 took_ns = duration_ns(launch, work) * (1 + fault_is_on("throttle") + interrupted);
  // A kernel that polls the host's memory was let go just before the host began to wait.
  Driver& d = driver();
  return work.read_host_memory && d.host_ns > d.device_ns ? took_ns + d.host_ns - d.device_ns : took_ns;
}

extern "C" {
CUresult cuStreamCreate(CUstream* out, unsigned) { return in_context([&] { *out = CUstream(&driver()); }); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }
CUresult cuStreamQuery(CUstream) { return cuCtxSynchronize(); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }

CUresult cuEventCreate(CUevent* out, unsigned) { return in_context([&] { *out = new CUevent_st; }); }
CUresult cuEventDestroy(CUevent event) { return in_context([&] { driver().enqueue([event] { return delete event, 0; }); }); }
CUresult cuEventSynchronize(CUevent) { return cuCtxSynchronize(); }
CUresult cuEventQuery(CUevent) { return cuCtxSynchronize(); }

CUresult cuEventRecord(CUevent event, CUstream) {
  return in_context([&] {
    *event = {true, std::nullopt};
    driver().enqueue([event] { return event->time_ns = driver().device_ns, 0; });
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
