// libcudart.so.13: as much of the CUDA runtime as launchers use, on top of the test GPU's driver.
// It needs only cuda.h: the runtime's enums and error codes have the driver's values, where they are used here.
#include <cuda.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {
struct Dim3 { unsigned x, y, z; };
struct Configuration { Dim3 grid, block; size_t shared; CUstream stream; };
struct Binary { const char* fatbin; CUmodule module = nullptr; };
struct Symbol { Binary* binary; std::string name; };
struct State {
  std::map<const void*, Symbol> symbols;  // kernels and variables, by their address on the host
  std::vector<Configuration> configurations;
  int last_error = 0;
};
constexpr int invalid_configuration = 9, invalid_symbol = 13, invalid_function = 98, no_image = 209;

State& state() {
  static auto& instance = *new State;  // never destroyed: libraries unregister at exit
  return instance;
}

int noted(int error) { return error ? state().last_error = error : 0; }

// Make a driver call in the current context, or else in device 0's primary one.
template <class Call>
int forwarded(Call call) {
  CUdevice device;
  CUcontext context;
  int error = cuCtxGetDevice(&device);
  if (error == CUDA_ERROR_NOT_INITIALIZED || error == CUDA_ERROR_INVALID_CONTEXT) {
    if ((error = cuInit(0)) || (error = cuDevicePrimaryCtxRetain(&context, 0)) || (error = cuCtxPushCurrent(context))) return noted(error);
  }
  return noted(call());
}
#define FORWARD(...) { return forwarded([&]() -> int { return __VA_ARGS__; }); }

// A fat binary is a header and then images, each with a header of its own. --no-compress leaves the cubins readable.
int load(Binary& binary) {
  auto field = [](const char* at, auto zero) { return memcpy(&zero, at, sizeof zero), zero; };
  const char* at = binary.fatbin + field(binary.fatbin + 6, uint16_t());
  for (const char* end = at + field(binary.fatbin + 8, uint64_t()); at < end && !binary.module;) {
    const char* image = at + field(at + 4, uint32_t());
    if (!memcmp(image, "\177ELF", 4)) cuModuleLoadData(&binary.module, image);
    at = image + field(at + 8, uint64_t());
  }
  return binary.module ? 0 : no_image;
}

int find_function(const void* host, CUfunction* out) {
  auto found = state().symbols.find(host);
  if (found == state().symbols.end()) return invalid_function;
  auto& [binary, name] = found->second;
  int error = load(*binary);
  return error ? error : cuModuleGetFunction(out, binary->module, name.c_str());
}

int find_variable(const void* host, CUdeviceptr* out) {
  auto found = state().symbols.find(host);
  if (found == state().symbols.end()) return invalid_symbol;
  auto& [binary, name] = found->second;
  size_t bytes;
  int error = load(*binary);
  return error ? error : cuModuleGetGlobal(out, &bytes, binary->module, name.c_str());
}

int launch(const void* host, Dim3 g, Dim3 b, void** arguments, size_t shared, CUstream stream, CUlaunchAttribute* attributes = nullptr, unsigned count = 0) {
  CUfunction function;
  if (int error = find_function(host, &function)) return error;
  CUlaunchConfig config{g.x, g.y, g.z, b.x, b.y, b.z, unsigned(shared), stream, attributes, count};
  int error = cuLaunchKernelEx(&config, function, arguments, nullptr);
  bool is_shape = b.x * b.y * b.z > 1024 || !(b.x && b.y && b.z) || !(g.x && g.y && g.z);
  return error == CUDA_ERROR_INVALID_VALUE && is_shape ? invalid_configuration : error;
}

int copy(void* to, const void* from, size_t bytes, int kind, CUstream stream) {
  if (kind == 1) return cuMemcpyHtoD(CUdeviceptr(to), from, bytes);
  if (kind == 2) return cuMemcpyDtoH(to, CUdeviceptr(from), bytes);
  return kind == 3 ? cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream) : CUDA_ERROR_NOT_SUPPORTED;
}

int copy_to_symbol(const void* symbol, const void* from, size_t bytes, size_t offset, int kind, CUstream stream) {
  CUdeviceptr address;
  int error = find_variable(symbol, &address);
  return error ? error : copy((void*)(address + offset), from, bytes, kind, stream);
}

int attribute_of(CUfunction function, CUfunction_attribute which) {
  int value = 0;
  return cuFuncGetAttribute(&value, which, function), value;
}

int attribute_of_device(CUdevice_attribute which) {
  int value = 0;
  return cuDeviceGetAttribute(&value, which, 0), value;
}

int describe(void* out, const void* host) {
  struct Attributes { size_t shared, constant, local; int max_threads, registers, ptx_version, binary_version; };
  CUfunction f;
  if (int error = find_function(host, &f)) return error;
  int version = attribute_of_device(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 + attribute_of_device(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  *(Attributes*)out = {size_t(attribute_of(f, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)), 0, 0, attribute_of(f, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                       attribute_of(f, CU_FUNC_ATTRIBUTE_NUM_REGS), version, version};
  return 0;
}

int set_attribute(const void* host, int which, int value) {
  CUfunction function;
  int error = find_function(host, &function);
  return error ? error : cuFuncSetAttribute(function, CUfunction_attribute(which), value);
}

const std::map<int, const char*> names = {
    {0, "cudaSuccess"}, {1, "cudaErrorInvalidValue"}, {2, "cudaErrorMemoryAllocation"}, {9, "cudaErrorInvalidConfiguration"},
    {13, "cudaErrorInvalidSymbol"}, {98, "cudaErrorInvalidDeviceFunction"}, {209, "cudaErrorNoKernelImageForDevice"},
    {700, "cudaErrorIllegalAddress"}, {701, "cudaErrorLaunchOutOfResources"}, {710, "cudaErrorAssert"},
    {716, "cudaErrorMisalignedAddress"}, {719, "cudaErrorLaunchFailure"}, {801, "cudaErrorNotSupported"},
};
}  // namespace

extern "C" {
// What nvcc's own code calls.
Binary* __cudaRegisterFatBinary(const char* const* wrapper) { return new Binary{wrapper[1]}; }
void __cudaRegisterFatBinaryEnd(Binary*) {}
char __cudaInitModule(Binary*) { return 1; }
void __cudaRegisterFunction(Binary* binary, const void* host, const char*, const char* name) { state().symbols[host] = {binary, name}; }
void __cudaRegisterVar(Binary* binary, const void* host, const char*, const char* name) { state().symbols[host] = {binary, name}; }
void __cudaUnregisterFatBinary(Binary* binary) {
  std::erase_if(state().symbols, [&](auto& entry) { return entry.second.binary == binary; });
  if (binary->module) cuModuleUnload(binary->module);
  delete binary;
}
unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, CUstream stream) {
  return state().configurations.push_back({grid, block, shared, stream}), 0;
}
int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared, CUstream* stream) {
  Configuration last = state().configurations.back();
  *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream;
  return state().configurations.pop_back(), 0;
}
int __cudaGetKernel(const void** kernel, const void* host) { return *kernel = host, 0; }
int __cudaLaunchKernel(const void* f, Dim3 g, Dim3 b, void** a, size_t shared, CUstream s) FORWARD(launch(f, g, b, a, shared, s))

int cudaLaunchKernel(const void* f, Dim3 g, Dim3 b, void** a, size_t shared, CUstream s) FORWARD(launch(f, g, b, a, shared, s))
struct LaunchConfig : Configuration { CUlaunchAttribute* attributes; unsigned count; };
int cudaLaunchKernelExC(const LaunchConfig* c, const void* f, void** a) FORWARD(launch(f, c->grid, c->block, a, c->shared, c->stream, c->attributes, c->count))
int cudaFuncGetAttributes(void* out, const void* f) FORWARD(describe(out, f))
int cudaFuncSetAttribute(const void* f, int which, int value) FORWARD(set_attribute(f, which, value))
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out, const void*, int threads, size_t, unsigned)
    FORWARD((*out = attribute_of_device(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / threads, 0))

int cudaPeekAtLastError() { return state().last_error; }
int cudaGetLastError() {
  int error = state().last_error;
  return state().last_error = 0, error;
}
const char* cudaGetErrorName(int error) { return names.contains(error) ? names.at(error) : "cudaErrorUnknown"; }
const char* cudaGetErrorString(int error) {
  const char* text = nullptr;
  cuGetErrorString(CUresult(error), &text);
  return error == invalid_configuration ? "invalid configuration argument" : text ? text : "unknown error";
}

int cudaGetDevice(int* out) FORWARD(cuCtxGetDevice(out))
int cudaGetDeviceCount(int* out) FORWARD(cuDeviceGetCount(out))
int cudaSetDevice(int wanted) {
  int current = -1;
  return cudaGetDevice(&current), noted(wanted == current ? 0 : CUDA_ERROR_NOT_SUPPORTED);
}
int cudaDeviceGetAttribute(int* out, int which, int device) FORWARD(cuDeviceGetAttribute(out, CUdevice_attribute(which), device))
int cudaDeviceSynchronize() FORWARD(cuCtxSynchronize())

int cudaMalloc(CUdeviceptr* out, size_t bytes) FORWARD(cuMemAlloc(out, bytes))
int cudaFree(CUdeviceptr address) FORWARD(address ? cuMemFree(address) : 0)
int cudaMallocAsync(CUdeviceptr* out, size_t bytes, CUstream) { return cudaMalloc(out, bytes); }
int cudaFreeAsync(CUdeviceptr address, CUstream) { return cudaFree(address); }
int cudaMemcpy(void* to, const void* from, size_t bytes, int kind) FORWARD(copy(to, from, bytes, kind, nullptr))
int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, CUstream s) FORWARD(copy(to, from, bytes, kind, s))
int cudaMemcpyToSymbol(const void* to, const void* from, size_t bytes, size_t offset, int kind) FORWARD(copy_to_symbol(to, from, bytes, offset, kind, nullptr))
int cudaMemcpyToSymbolAsync(const void* to, const void* from, size_t bytes, size_t offset, int kind, CUstream s) FORWARD(copy_to_symbol(to, from, bytes, offset, kind, s))
int cudaMemset(CUdeviceptr address, int byte, size_t bytes) FORWARD(cuMemsetD8(address, byte, bytes))
int cudaMemsetAsync(CUdeviceptr address, int byte, size_t bytes, CUstream s) FORWARD(cuMemsetD8Async(address, byte, bytes, s))

int cudaStreamCreate(CUstream* out) FORWARD(cuStreamCreate(out, 0))
int cudaStreamCreateWithFlags(CUstream* out, unsigned flags) FORWARD(cuStreamCreate(out, flags))
int cudaStreamDestroy(CUstream s) FORWARD(cuStreamDestroy(s))
int cudaStreamSynchronize(CUstream s) FORWARD(cuStreamSynchronize(s))
int cudaStreamWaitEvent(CUstream s, CUevent event, unsigned flags) FORWARD(cuStreamWaitEvent(s, event, flags))
int cudaEventCreate(CUevent* out) FORWARD(cuEventCreate(out, 0))
int cudaEventCreateWithFlags(CUevent* out, unsigned flags) FORWARD(cuEventCreate(out, flags))
int cudaEventDestroy(CUevent event) FORWARD(cuEventDestroy(event))
int cudaEventRecord(CUevent event, CUstream s) FORWARD(cuEventRecord(event, s))
int cudaEventSynchronize(CUevent event) FORWARD(cuEventSynchronize(event))
int cudaEventElapsedTime(float* ms, CUevent start, CUevent end) FORWARD(cuEventElapsedTime(ms, start, end))
}
