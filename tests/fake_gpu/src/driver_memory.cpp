// libcuda.so.1: allocations, copies and fills.
#include <cstring>

#include "driver.h"

namespace {
u64 bytes_to_device = 0, bytes_to_host = 0;

// A copy or a fill passes through L2, which is how filling a large buffer flushes it.
u64 stream_through_l2(u64 address, u64 bytes) {
  memory().pass_through_l2(address, bytes);
  return 1000 + bytes / chip::dram_bytes_per_ns;
}

CUresult copy(u64 to, u64 from, size_t bytes, bool to_device, bool from_device, bool wait) {
  return in_context([&] {
    if (to_device) memory().require(to, bytes);
    if (from_device) memory().require(from, bytes);
    if (!from_device) bytes_to_device += bytes;
    if (!to_device) bytes_to_host += bytes;
    driver().enqueue([=] {
      memmove((void*)to, (void*)from, bytes);
      return stream_through_l2(to_device ? to : from, bytes);
    });
    if (wait) driver().synchronise();
  });
}

template <class T> CUresult fill(u64 to, T value, size_t count) {
  return in_context([&] {
    require(to % sizeof(T) == 0);
    memory().require(to, count * sizeof(T));
    driver().enqueue([=] {
      if (sizeof(T) == 1 || value == 0) memset((void*)to, value, count * sizeof(T));
      else std::fill_n((T*)to, count, value);
      return stream_through_l2(to, count * sizeof(T));
    });
  });
}

CUresult release(u64 address) {
  return in_context([&] {
    driver().synchronise();
    memory().release(address);
  });
}
}  // namespace

extern "C" {
// The test GPU's own entry point: what this process has copied each way so far.
void fakeGpuBytesCopied(u64* to_device, u64* to_host) { *to_device = bytes_to_device, *to_host = bytes_to_host; }

CUresult cuMemAlloc(CUdeviceptr* out, size_t bytes) {
  return in_context([&] {
    require(!fault_is_on("out_of_memory"), CUDA_ERROR_OUT_OF_MEMORY);
    *out = memory().allocate(bytes);
  });
}
CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned) { return in_context([&] { *out = (void*)memory().allocate(bytes, Memory::host); }); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* host, unsigned) { return in_context([&] { memory().require(*out = u64(host), 1); }); }
CUresult cuMemFree(CUdeviceptr address) { return release(address); }
CUresult cuMemFreeHost(void* address) { return release(u64(address)); }
CUresult cuMemGetInfo(size_t* free, size_t* total) { return in_context([&] { *total = memory_capacity(), *free = *total - memory().used; }); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) { return copy(to, u64(from), bytes, true, false, true); }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return copy(u64(to), from, bytes, false, true, true); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return copy(to, from, bytes, true, true, false); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) { return cuMemcpyHtoD(to, from, bytes); }
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) { return cuMemcpyDtoH(to, from, bytes); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { return cuMemcpyDtoD(to, from, bytes); }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) { return fill(to, value, count); }
CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) { return fill(to, value, count); }
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return fill(to, value, count); }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream) { return fill(to, value, count); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) { return fill(to, value, count); }
}
