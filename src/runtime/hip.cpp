#include "runtime/hip.h"

#include <array>
#include <fstream>

#include "runtime/core/program.h"
#include "runtime/shared_library.h"
#include "support/settings.h"

namespace tw::hip {
namespace {

const SharedLibrary& open_runtime() {
  for (const std::string& folder : {Settings::read().rocm + "/lib/", std::string()}) {
    for (const char* release : {".7", ".6", ".5"}) {
      try {
        return SharedLibrary::for_good(cat(folder, "libamdhip64.so", release));
      } catch (const std::runtime_error&) {
        continue;
      }
    }
  }
  throw std::runtime_error(
      "running on an AMD GPU needs the HIP runtime, libamdhip64, which was not found; install "
      "ROCm, or set ROCM_PATH");
}

const SharedLibrary& runtime() {
  static const SharedLibrary& library = open_runtime();
  return library;
}

template <class... Arguments>
int status_of(const char* name, Arguments... arguments) {
  return runtime().find<int(Arguments...)>(name)(arguments...);
}

/// The arguments' types make the prototype; tests/python/mock_libamdhip.cpp holds those against the
/// runtime's headers.
template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  if (const int status = status_of(name, arguments...))
    throw std::runtime_error(
        cat(name, " failed: ", runtime().find<const char*(int)>("hipGetErrorString")(status)));
}

void* allocate_memory(size_t bytes) {
  void* memory = nullptr;
  call("hipMalloc", &memory, bytes);
  return memory;
}

/// It waits for the work that uses the memory.
void release_memory(void* memory) { status_of("hipFree", memory); }

class HipBackend final : public Backend {
 public:
  HipBackend(std::span<const LaunchSite> sites, const std::string& code_object) : sites_(sites) {
    try {
      call("hipInit", 0U);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(
          cat(error.what(), "; without an AMD GPU, use a target such as 'sim -arch=gfx942'"));
    }
    // Modules are never unloaded, and the runtime may read their images at any time.
    const auto& image = *new std::string(code_object);
    void* module = nullptr;
    call("hipModuleLoadData", &module, image.data());
    for (const LaunchSite& site : sites)
      call("hipModuleGetFunction", &functions_.emplace_back(), module, site.launch->name.c_str());
    std::array<int32_t, TW_MOST_COUNTERS> zeros{};
    counters_.reset(allocate_memory(sizeof zeros));
    call("hipMemcpyHtoD", counters_.get(), static_cast<void*>(zeros.data()), sizeof zeros);
  }

  /// All launches go to the default stream, so one set serves.
  void* counters(int64_t /*count*/, Stream /*stream*/) override { return counters_.get(); }

  void* allocate(int64_t bytes, Stream /*stream*/) override { return allocate_memory(bytes); }
  void release(void* memory, Stream /*stream*/) noexcept override { release_memory(memory); }

  void copy(void* to, const void* from, int64_t bytes, Stream /*stream*/) override {
    call("hipMemcpyDtoD", to, const_cast<void*>(from), static_cast<size_t>(bytes));
  }

  void launch(size_t index, int64_t grid, void** arguments, Stream stream) override {
    const Launch& launch = *sites_[index].launch;
    if (grid * launch.threads > UINT32_MAX)
      throw std::invalid_argument(cat("the ", grid, " blocks of ", launch.name,
                                      " have more than the 2^32 threads that HIP can launch"));
    call("hipModuleLaunchKernel", functions_[index], static_cast<unsigned>(grid), 1U, 1U,
         static_cast<unsigned>(launch.threads), 1U, 1U, 0U, stream, arguments,
         static_cast<void**>(nullptr));
  }

 private:
  std::span<const LaunchSite> sites_;
  std::vector<void*> functions_;
  std::unique_ptr<void, void (*)(void*)> counters_{nullptr, release_memory};
};

}  // namespace

std::optional<std::string> installed_arch() {
  for (int node = 0;; ++node) {
    std::ifstream properties(cat("/sys/class/kfd/kfd/topology/nodes/", node, "/properties"));
    if (!properties) return std::nullopt;
    std::string key;
    for (uint64_t value = 0; properties >> key >> value;) {
      if (key == "gfx_target_version" && value != 0)
        return cat("gfx", value / 10000, value / 100 % 100, "0123456789abcdef"[value % 100 % 16]);
    }
  }
}

std::unique_ptr<Backend> load(std::span<const LaunchSite> sites, const std::string& code_object) {
  return std::make_unique<HipBackend>(sites, code_object);
}

Ferry ferry() {
  return {allocate_memory, release_memory,
          [](void* to, void* from, size_t bytes) { call("hipMemcpyHtoD", to, from, bytes); },
          [](void* to, void* from, size_t bytes) { call("hipMemcpyDtoH", to, from, bytes); },
          [] { call("hipDeviceSynchronize"); }};
}

}  // namespace tw::hip
