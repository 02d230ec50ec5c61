// libnvidia-ml.so.1: the queries that telemetry makes. It has no setters, so an attempt to change a setting fails.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#include "settings.h"

namespace {
enum Status { ok = 0, uninitialised = 1, invalid = 2, unsupported = 3, not_found = 6, too_small = 7, no_driver = 9 };
constexpr unsigned long long power_cap = 0x04, thermal_slowdown = 0x20;
struct Memory { unsigned long long total, free, used; };
struct Process { unsigned pid; unsigned long long used_bytes; unsigned gpu_instance, compute_instance; };
using Handle = size_t;  // the card's index plus one
int users = 0;

template <class T, class V> Status answer(T* out, V value) {
  if (!users) return uninitialised;
  if (fault_is_on("nvml_unsupported")) return unsupported;
  *out = value;
  return ok;
}

Status answer_text(char* out, unsigned size, const std::string& text) {
  return snprintf(out, size, "%s", text.c_str()) < int(size) ? ok : too_small;
}

// Only the driver knows how far the clock has risen, where this process has loaded it.
int clock_mhz() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver ? ((int (*)())dlsym(driver, "fakeGpuClockMhz"))() : clock_limit_mhz();
}

unsigned long long clock_reasons() {
  bool capped = fault_is_on("power_cap") || fault_is_on("low_power_cap");
  return (capped ? power_cap : 0) | (fault_is_on("throttle") ? thermal_slowdown : 0);
}
}  // namespace

extern "C" {
Status nvmlInitWithFlags(unsigned) { return fault_is_on("no_nvml") ? no_driver : (users++, ok); }
Status nvmlInit_v2() { return nvmlInitWithFlags(0); }
Status nvmlShutdown() { return users ? (users--, ok) : uninitialised; }
const char* nvmlErrorString(Status) { return "an error of the test GPU"; }
Status nvmlSystemGetDriverVersion(char* out, unsigned size) { return answer_text(out, size, "0.0-emulated"); }
Status nvmlDeviceGetCount_v2(unsigned* out) { return *out = all_cards().size(), ok; }
Status nvmlDeviceGetHandleByIndex_v2(unsigned i, Handle* out) { return i < all_cards().size() ? (*out = i + 1, ok) : invalid; }
Status nvmlDeviceGetName(Handle card, char* out, unsigned size) { return answer_text(out, size, all_cards()[card - 1].name); }
Status nvmlDeviceGetUUID(Handle card, char* out, unsigned size) { return answer_text(out, size, all_cards()[card - 1].uuid_text()); }

Status nvmlDeviceGetHandleByUUID(const char* uuid, Handle* out) {
  auto cards = all_cards();
  for (size_t i = 0; i < cards.size(); i++)
    if (cards[i].uuid_text() == uuid) return *out = i + 1, ok;
  return not_found;
}

Status nvmlDeviceGetClockInfo(Handle, int, unsigned* mhz) { return answer(mhz, clock_mhz()); }
Status nvmlDeviceGetMaxClockInfo(Handle, int, unsigned* mhz) { return answer(mhz, chip::top_clock_mhz); }
Status nvmlDeviceGetDefaultApplicationsClock(Handle, int, unsigned* mhz) { return fault_is_on("no_application_clocks") ? unsupported : answer(mhz, chip::clock_mhz); }
// Each card has its own temperature, so a test can tell which one was asked.
Status nvmlDeviceGetTemperature(Handle card, int, unsigned* celsius) { return answer(celsius, 39 + card); }
Status nvmlDeviceGetPowerUsage(Handle, unsigned* milliwatts) { return answer(milliwatts, 25000); }
Status nvmlDeviceGetCurrentClocksEventReasons(Handle, unsigned long long* out) { return answer(out, clock_reasons()); }
Status nvmlDeviceGetCurrentClocksThrottleReasons(Handle card, unsigned long long* out) { return nvmlDeviceGetCurrentClocksEventReasons(card, out); }

Status nvmlDeviceGetMemoryInfo(Handle, Memory* out) {
  unsigned long long total = memory_capacity(), used = total / 64;
  return answer(out, Memory{total, total - used, used});
}

// The caller is always listed. Under "container" it has the id that the host knows it by, as with a real driver.
Status nvmlDeviceGetComputeRunningProcesses_v3(Handle, unsigned* count, Process* out) {
  if (fault_is_on("nvml_unsupported")) return unsupported;
  std::vector<unsigned> pids{unsigned(getpid()) + (fault_is_on("container") ? 5000000 : 0)};
  if (fault_is_on("neighbour")) pids.push_back(4242424);
  unsigned room = *count;
  *count = pids.size();
  if (room < pids.size()) return too_small;
  for (unsigned pid : pids) *out++ = {pid, 1 << 20, ~0u, ~0u};
  return ok;
}
}
