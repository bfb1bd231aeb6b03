#include <atomic>
#include <cstdlib>

#include "runtime/backend.h"
#include "runtime/comm/team.h"
#include "runtime/crew.h"
#include "runtime/shared_library.h"
#include "support/integer.h"
#include "support/system.h"
#include "support/thread_pool.h"

namespace tw {
namespace {

/// The calling thread's stand-in for shared memory. It lasts, and lies on huge pages if the system
/// will give them, since packed tiles are read over and over.
char* scratch(int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  thread_local std::unique_ptr<char, decltype(&std::free)> memory(nullptr, std::free);
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    const int64_t size = round_up(bytes, kHugePage);
    void* larger = std::aligned_alloc(kHugePage, size);
    if (!larger) throw std::bad_alloc();
    prefer_huge_pages(larger, size);
    memory.reset(static_cast<char*>(larger));
    capacity = size;
  }
  return memory.get();
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::span<const LaunchSite> sites, const std::string& shared_object)
      : sites_(sites), library_(SharedLibrary::from_image(shared_object)) {
    for (const LaunchSite& site : sites) blocks_.push_back(library_.find<Block>(site.launch->name));
  }

  void launch(size_t index, int64_t grid, void** arguments, Stream /*stream*/) override {
    const Launch& launch = *sites_[index].launch;
    comm::World* world = launch.communicates ? &comm::Team::current()->world() : nullptr;
    std::atomic<const char*> failure = nullptr;
    const auto fail = [&](const char* message) {
      const char* none = nullptr;
      failure.compare_exchange_strong(none, message);
      if (world != nullptr) world->abandon();
    };
    const auto task = [&](int64_t first, int64_t last) {
      char* shared = scratch(launch.shared_bytes);
      for (int64_t block = first; block < last; ++block) {
        if (const char* message = blocks_[index](arguments, static_cast<int32_t>(block), shared))
          fail(message);
      }
    };
    if (!launch.cooperative) {
      run_in_parallel(grid, std::cref(task));
    } else if (grid > kLargestCrew) {
      throw std::invalid_argument(
          cat("the ", grid, " blocks of ", launch.name,
              " wait for signals, so each needs a thread, and the limit is ", kLargestCrew));
    } else {
      run_together(grid, [&](int64_t block) {
        try {
          task(block, block + 1);
        } catch (const std::bad_alloc&) {
          fail("there is no memory for a block's tiles");
        }
      });
    }
    if (failure) throw KernelFault(SourceLoc(), failure.load());
  }

 private:
  using Block = const char*(void* const* arguments, int32_t block, char* shared);

  std::span<const LaunchSite> sites_;
  SharedLibrary library_;
  std::vector<Block*> blocks_;
};

}  // namespace

std::unique_ptr<Backend> load_on_cpu(std::span<const LaunchSite> sites,
                                     const std::string& shared_object) {
  return std::make_unique<CpuBackend>(sites, shared_object);
}

}  // namespace tw
