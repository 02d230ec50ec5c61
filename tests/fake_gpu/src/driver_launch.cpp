// libcuda.so.1: modules and launches.
#include <cstring>

#include "driver.h"
#include "module.h"

namespace {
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

void check_cluster(Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  if (!launch.cluster[0]) launch.cluster = kernel.cluster;
  if (!launch.cluster[0]) return require(!kernel.needs_cluster, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  require(architecture() >= 90, CUDA_ERROR_NOT_SUPPORTED);
  require(!kernel.cluster[0] || kernel.cluster == launch.cluster, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  require(product(launch.cluster) <= (kernel.allows_large_cluster ? 16 : 8), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  for (int axis = 0; axis < 3; axis++)
    require(launch.cluster[axis] && launch.grid[axis] % launch.cluster[axis] == 0, CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

void submit(Launch launch, CUstream stream) {
  check_limits(launch);
  check_cluster(launch);
  u64 resident = chip::sm_count * resident_blocks(*launch.kernel, product(launch.block), launch.dynamic_shared);
  require(!launch.cooperative || product(launch.grid) <= resident, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  driver().enqueue([launch] { return elapsed_ns(launch, execute(launch)); }, stream);
  if (setting("CUDA_LAUNCH_BLOCKING", 0)) driver().synchronise();
}

Kernel& kernel(CUfunction function) { return *(Kernel*)function; }
}  // namespace

extern "C" {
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
    if (which == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) kernel(function).allows_large_cluster = value;
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return;
    require(value >= 0 && kernel(function).shared_bytes + value <= chip::shared_opt_in);
    kernel(function).max_dynamic_shared = value;
  });
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void** separate, void** extra) {
  return in_context([&] {
    submit({&kernel(function), {gx, gy, gz}, {bx, by, bz}, shared, packed_parameters(kernel(function), separate, extra)}, stream);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** separate, void** extra) {
  return in_context([&] {
    Launch launch{&kernel(function), {c->gridDimX, c->gridDimY, c->gridDimZ}, {c->blockDimX, c->blockDimY, c->blockDimZ},
                  c->sharedMemBytes, packed_parameters(kernel(function), separate, extra)};
    for (auto a = c->attrs; a < c->attrs + c->numAttrs; a++) {
      auto& size = a->value.clusterDim;
      if (a->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = a->value.cooperative;
      if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) launch.cluster = {size.x, size.y, size.z};
    }
    submit(launch, c->hStream);
  });
}
}
