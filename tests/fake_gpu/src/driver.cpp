// libcuda.so.1: errors, devices and contexts.
#include "driver.h"

#include <cstdlib>
#include <cstring>
#include <mutex>

constexpr u64 submit_ns = 10000;  // what a call costs the host: several times what a small kernel costs the device

Driver& driver() {
  static auto& instance = *new Driver;  // never destroyed: PyCUDA cleans up after static destructors have run
  return instance;
}

Moment Driver::enqueue(std::function<u64()> work, CUstream stream, Moment after) {
  if (queues.empty()) note_submission();
  host_ns += submit_ns;
  if (std::find(non_blocking.begin(), non_blocking.end(), stream) == non_blocking.end()) stream = nullptr;
  Moment ended = std::make_shared<std::optional<u64>>();
  queues[stream].pieces.push_back({host_ns, std::move(work), after, ended});
  return ended;
}

void Driver::synchronise() {
  try {
    if (fault_is_on("broken")) throw Fault{CUDA_ERROR_ECC_UNCORRECTABLE};
    for (u64 began_ns = device_ns;;) {  // Queues overlap in time. The piece that can start first runs next.
      Queue* next = nullptr;
      for (auto& [stream, queue] : queues) {
        if (queue.pieces.empty()) continue;
        const Piece& piece = queue.pieces.front();
        if (piece.after && !*piece.after) continue;
        u64 start_ns = std::max({began_ns, queue.free_ns, piece.submitted_ns, piece.after ? **piece.after : 0});
        if (!next || start_ns < device_ns) next = &queue, device_ns = start_ns;
      }
      if (!next) break;
      u64 took_ns = next->pieces.front().work();
      *next->pieces.front().ended = next->free_ns = device_ns + took_ns, busy_ns += took_ns;
      next->pieces.pop_front();
    }
  } catch (const Fault& fault) {
    queues.clear();
    sticky_error = fault.code;
    throw;
  }
  for (auto& [stream, queue] : queues) device_ns = std::max(device_ns, queue.free_ns);
  queues.clear();
  host_ns = device_ns = std::max(host_ns, device_ns);
  host_ns += note_wake_up();
}

CUresult initialised(const std::function<void()>& body) {
  static auto& one_call_at_a_time = *new std::recursive_mutex;
  std::lock_guard lock(one_call_at_a_time);
  try {
    require(!driver().cards.empty(), CUDA_ERROR_NOT_INITIALIZED);
    body();
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    if (!fault.detail.empty()) fprintf(stderr, "%s\n", fault.detail.c_str());
    return CUresult(fault.code);
  } catch (const std::exception& error) {
    fprintf(stderr, "the test GPU failed on this PTX: %s\n", error.what());
    return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult in_context(const std::function<void()>& body) {
  return initialised([&] {
    require(!driver().contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
    require(!driver().sticky_error, CUresult(driver().sticky_error));
    body();
  });
}

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}
static const struct { CUresult code; const char *name, *text; } errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(DEVICE_UNAVAILABLE, "CUDA-capable device(s) is/are busy or unavailable"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "device kernel image is invalid"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR(ASSERT, "device-side assert triggered"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks in cooperative launch"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "system has unsupported display driver / cuda driver combination"),
    ERROR(INVALID_CLUSTER_SIZE, "a kernel launch error has occurred due to cluster misconfiguration"),
};

static int attribute(CUdevice_attribute which) {
#define ATTRIBUTE(name, value) case CU_DEVICE_ATTRIBUTE_##name: return value
  switch (which) {
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, architecture() / 10);
    ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, architecture() % 10);
    ATTRIBUTE(MULTIPROCESSOR_COUNT, chip::sm_count);
    ATTRIBUTE(CLOCK_RATE, chip::clock_mhz * 1000);
    ATTRIBUTE(MEMORY_CLOCK_RATE, chip::dram_bytes_per_ns * 1000000 / 2 / 32);
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, 256);
    ATTRIBUTE(L2_CACHE_SIZE, chip::l2_bytes);
    ATTRIBUTE(WARP_SIZE, 32);
    ATTRIBUTE(MAX_THREADS_PER_BLOCK, chip::threads_per_block);
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, chip::threads_per_sm);
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, chip::blocks_per_sm);
    ATTRIBUTE(MAX_BLOCK_DIM_X, chip::max_block[0]);
    ATTRIBUTE(MAX_BLOCK_DIM_Y, chip::max_block[1]);
    ATTRIBUTE(MAX_BLOCK_DIM_Z, chip::max_block[2]);
    ATTRIBUTE(MAX_GRID_DIM_X, chip::max_grid[0]);
    ATTRIBUTE(MAX_GRID_DIM_Y, chip::max_grid[1]);
    ATTRIBUTE(MAX_GRID_DIM_Z, chip::max_grid[2]);
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, chip::registers_per_sm);
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, chip::registers_per_sm);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, chip::shared_per_block);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, chip::shared_opt_in);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, chip::shared_per_sm);
    ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, 1024);
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 65536);
    ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1);
    ATTRIBUTE(UNIFIED_ADDRESSING, 1);
    ATTRIBUTE(COOPERATIVE_LAUNCH, 1);
    ATTRIBUTE(CLUSTER_LAUNCH, architecture() >= 90);
    default: return 0;
  }
}

static const Card& card(CUdevice device) {
  require(size_t(device) < driver().cards.size(), CUDA_ERROR_INVALID_DEVICE);
  return driver().cards[device];
}

static CUcontext context_on(CUdevice device) {
  card(device);
  require(!fault_is_on("broken"), CUDA_ERROR_ECC_UNCORRECTABLE);
  require(!fault_is_on("busy"), CUDA_ERROR_DEVICE_UNAVAILABLE);
  return CUcontext(size_t(device) + 1);
}

extern "C" {
CUresult cuGetErrorString(CUresult code, const char** out) {
  for (auto& error : errors)
    if (error.code == code) return *out = error.text, CUDA_SUCCESS;
  return *out = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult code, const char** out) {
  for (auto& error : errors)
    if (error.code == code) return *out = error.name, CUDA_SUCCESS;
  return *out = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned) {
  if (fault_is_on("driver_mismatch")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  if (fault_is_on("no_fabric_manager")) return CUDA_ERROR_SYSTEM_NOT_READY;
  if (fault_is_on("compat_library")) return CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE;
  if (!fault_is_on("no_device")) driver().cards = visible_cards();
  return driver().cards.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* out) {
  const char* version = getenv("FAKE_GPU_DRIVER");
  *out = fault_is_on("old_driver") ? 11040 : version && *version ? atoi(version) : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* out) { return initialised([&] { *out = driver().cards.size(); }); }
CUresult cuDeviceGet(CUdevice* out, int ordinal) { return initialised([&] { card(*out = ordinal); }); }
CUresult cuDeviceGetName(char* out, int size, CUdevice d) { return initialised([&] { snprintf(out, size, "%s", card(d).name.c_str()); }); }
CUresult cuDeviceGetUuid(CUuuid* out, CUdevice d) { return initialised([&] { memcpy(out->bytes, card(d).uuid.data(), 16); }); }
CUresult cuDeviceGetPCIBusId(char* out, int size, CUdevice d) { return initialised([&] { snprintf(out, size, "0000:%02X:00.0", card(d).uuid[0]); }); }
CUresult cuDeviceTotalMem(size_t* out, CUdevice) { return initialised([&] { *out = memory_capacity(); }); }
CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute which, CUdevice d) { return initialised([&] { card(d), *out = attribute(which); }); }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { return initialised([&] { *major = architecture() / 10, *minor = architecture() % 10; }); }

CUresult cuCtxPushCurrent(CUcontext context) { return initialised([&] { driver().contexts.push_back(context); }); }
CUresult cuCtxCreate(CUcontext* out, CUctxCreateParams*, unsigned, CUdevice d) { return initialised([&] { cuCtxPushCurrent(*out = context_on(d)); }); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice d) { return initialised([&] { *out = context_on(d); }); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext) { return cuCtxPopCurrent(nullptr); }
CUresult cuCtxGetDevice(CUdevice* out) { return in_context([&] { *out = size_t(driver().contexts.back()) - 1; }); }
CUresult cuCtxSynchronize() { return in_context([] { driver().synchronise(); }); }

CUresult cuCtxPopCurrent(CUcontext* out) {
  return initialised([&] {
    require(!driver().contexts.empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (out) *out = driver().contexts.back();
    driver().contexts.pop_back();
  });
}
}
