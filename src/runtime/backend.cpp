#include "runtime/backend.h"

#include <cstring>

#include "runtime/core/cpu_device.h"
#include "runtime/core_call.h"

namespace tw {

void* Backend::allocate(int64_t bytes, Stream /*stream*/) {
  return call_core({}, [&](tw_call* call) { return tw_host_allocate(nullptr, call, bytes); });
}

void Backend::release(void* memory, Stream /*stream*/) noexcept {
  tw_host_release(nullptr, nullptr, memory);
}

void Backend::copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

void* Backend::counters(int64_t count, Stream /*stream*/) {
  return tw_host_counters(nullptr, nullptr, count);
}

std::unique_ptr<WatchedCall> Backend::watch_call() const { return nullptr; }

}  // namespace tw
