#include "runtime/cuda_driver.h"

#include <unistd.h>

#include <map>
#include <mutex>
#include <optional>

#include "support/text.h"

namespace tw::cuda {
namespace {

std::string describe(const Driver& api, int status) {
  const char* name = nullptr;
  const char* explanation = nullptr;
  api.error_name.status_of(status, &name);
  api.error_text.status_of(status, &explanation);
  return name && explanation ? cat(name, " (", explanation, ')') : cat("error ", status);
}

/// The outcome of the one attempt to start the driver, which then stays loaded for good.
struct Startup {
  std::optional<Driver> api;
  std::string failure;
  pid_t process = getpid();

  Startup() {
    try {
      api.emplace();
    } catch (const std::runtime_error& error) {
      failure = cat("a CUDA driver of version 12 or later is needed: ", error.what());
      return;
    }
    int count = 0;
    if (const int status = api->init.status_of(0)) {
      failure = describe(*api, status);
    } else if (api->device_count.status_of(&count) != 0 || count == 0) {
      failure = "the driver sees no device";
    }
  }

  static const Startup& get() {
    static const auto* const startup = new Startup;
    return *startup;
  }
};

int handle_of(Device device) {
  int handle = 0;
  driver().device(&handle, device.ordinal);
  return handle;
}

}  // namespace

void fail(const char* function, int status) {
  const char* advice = Startup::get().process == getpid()
                           ? ""
                           : "; CUDA does not survive a fork, so start this process with 'spawn'";
  throw std::runtime_error(cat(function, " failed: ", describe(driver(), status), advice));
}

const Driver& driver() {
  const Startup& startup = Startup::get();
  if (!startup.failure.empty()) {
    throw std::runtime_error("there is no usable CUDA GPU; " + startup.failure);
  }
  return *startup.api;
}

bool has_gpu() { return Startup::get().failure.empty(); }

Device current_device() {
  int ordinal = 0;
  return {driver().current_device.status_of(&ordinal) == 0 ? ordinal : 0};
}

int attribute(Device device, DeviceAttribute which) {
  int value = 0;
  driver().device_attribute(&value, which, handle_of(device));
  return value;
}

void* primary_context(Device device) {
  static std::mutex mutex;
  static std::map<int, void*> contexts;
  const std::lock_guard lock(mutex);
  void*& context = contexts[device.ordinal];
  if (!context) driver().retain_primary_context(&context, handle_of(device));
  return context;
}

void* scratch_pool(Device device) {
  static std::mutex mutex;
  static std::map<int, void*> pools;
  const std::lock_guard lock(mutex);
  void*& pool = pools[device.ordinal];
  if (pool) return pool;
  constexpr int kReleaseThreshold = 4;
  const RelaxedCapture relaxed;
  const PoolProperties properties{.ordinal = device.ordinal};
  uint64_t kept = UINT64_MAX;
  driver().create_pool(&pool, &properties);
  driver().set_pool_attribute(pool, kReleaseThreshold, &kept);
  return pool;
}

InContext::InContext(void* context) {
  void* current = nullptr;
  driver().current_context(&current);
  if (current == context) return;
  driver().push_context(context);
  pushed_ = true;
}

InContext::~InContext() {
  void* popped = nullptr;
  if (pushed_) Startup::get().api->pop_context.status_of(&popped);
}

int driver_version() {
  static const int version = [] {
    int n = 0;
    driver().version(&n);
    return n;
  }();
  return version;
}

}  // namespace tw::cuda
