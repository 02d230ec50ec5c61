// libcuda.so.1: memory, modules, launches and events. Every stream is the same queue.
#include <cstring>

#include "driver.h"
#include "module.h"

struct CUevent_st {
  bool recorded = false;
  std::optional<u64> time_ns;
};

namespace {
// A copy or a fill passes through L2, which is how filling a large buffer flushes it.
u64 stream_through_l2(u64 address, u64 bytes) {
  for (u64 offset = 0; offset < bytes; offset += Memory::line) memory().misses_l2(address + offset);
  return 1000 + bytes / chip::dram_bytes_per_ns;
}

CUresult copy(u64 to, u64 from, size_t bytes, bool to_device, bool from_device, bool wait) {
  return in_context([&] {
    if (to_device) memory().require(to, bytes);
    if (from_device) memory().require(from, bytes);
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

std::vector<u8> packed_parameters(const Kernel& kernel, void** separate, void** extra) {
  std::vector<u8> packed(kernel.parameter_bytes);
  const void* buffer = nullptr;
  size_t bytes = 0;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = *(size_t*)extra[1];
  }
  if (separate) {
    for (auto [offset, size] : kernel.parameters) memcpy(&packed[offset], *separate++, size);
  } else if (bytes != packed.size()) {
    throw Fault{CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the test GPU got " + std::to_string(bytes) + " bytes of arguments for " +
                                                        kernel.name + ", which takes " + std::to_string(packed.size())};
  } else if (bytes) {
    memcpy(packed.data(), buffer, bytes);
  }
  return packed;
}

void check_limits(const Launch& launch) {
  for (int axis = 0; axis < 3; axis++) {
    require(launch.block[axis] >= 1 && launch.block[axis] <= chip::max_block[axis]);
    require(launch.grid[axis] >= 1 && launch.grid[axis] <= chip::max_grid[axis]);
  }
  int threads = launch.block[0] * launch.block[1] * launch.block[2];
  require(threads <= chip::threads_per_block);
  require(i64(launch.dynamic_shared) <= launch.kernel->max_dynamic_shared);
  require(threads <= launch.kernel->max_threads && !fault_is_on("out_of_resources"), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

u64 run(const Launch& launch) {
  Work work = execute(launch);
  static int kernels = 0;
  bool interrupted = fault_is_on("neighbour") && !work.read_host_memory && ++kernels % 3 == 0;
  u64 took_ns = duration_ns(launch, work) * (1 + fault_is_on("throttle") + interrupted);
  // A kernel that polls the host's memory was let go just before the host began to wait.
  Driver& d = driver();
  return work.read_host_memory && d.host_ns > d.device_ns ? took_ns + d.host_ns - d.device_ns : took_ns;
}

Kernel& kernel(CUfunction function) { return *(Kernel*)function; }
}  // namespace

extern "C" {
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

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  return in_context([&] {
    auto module = std::make_unique<Module>(image);
    int built_for = module->architecture;
    require(!built_for || (built_for / 10 == architecture() / 10 && built_for <= architecture()), CUDA_ERROR_NO_BINARY_FOR_GPU);
    require(!fault_is_on("old_driver"), CUDA_ERROR_INVALID_IMAGE);
    *out = CUmodule(module.release());
  });
}

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned count, CUjit_option* options, void** values) {
  for (unsigned i = 0; i < count; i++)
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) values[i] = nullptr;
  return cuModuleLoadData(out, image);
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context([&] {
    driver().synchronise();
    delete (Module*)module;
  });
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  return in_context([&] { *out = CUfunction(&((Module*)module)->kernel(name)); });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return in_context([&] {
    auto& variables = ((Module*)module)->variables;
    require(variables.contains(name), CUDA_ERROR_NOT_FOUND);
    *address = variables[name].address, *bytes = variables[name].bytes;
  });
}

CUresult cuFuncGetAttribute(int* out, CUfunction_attribute which, CUfunction function) {
  return in_context([&] {
    const Kernel& k = kernel(function);
    switch (which) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *out = k.max_threads; break;
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *out = k.shared_bytes; break;
      case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *out = k.local_bytes; break;
      case CU_FUNC_ATTRIBUTE_NUM_REGS: *out = k.machine_registers; break;
      case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *out = k.max_dynamic_shared; break;
      default: *out = 0;
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  return in_context([&] {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    require(value >= 0 && kernel(function).shared_bytes + value <= chip::shared_opt_in);
    kernel(function).max_dynamic_shared = value;
  });
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream, void** separate, void** extra) {
  return in_context([&] {
    Launch launch{&kernel(function), {gx, gy, gz}, {bx, by, bz}, shared, packed_parameters(kernel(function), separate, extra)};
    check_limits(launch);
    driver().enqueue([launch] { return run(launch); });
    if (setting("CUDA_LAUNCH_BLOCKING", 0)) driver().synchronise();
  });
}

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
