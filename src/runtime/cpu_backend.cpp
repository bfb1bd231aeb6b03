#include <atomic>
#include <cstdlib>
#include <functional>
#include <optional>

#include "ir/traverse.h"
#include "runtime/backend.h"
#include "runtime/comm/team.h"
#include "runtime/crew.h"
#include "runtime/shared_library.h"
#include "support/integer.h"
#include "support/interruption.h"
#include "support/system.h"
#include "support/thread_pool.h"

namespace tw {
namespace {

/// The calling thread's stand-in for shared memory. It lasts, and lies on huge pages if the system
/// will give them, since packed tiles are read over and over. A crew has too many threads for that.
char* scratch(int64_t bytes, bool is_one_of_many) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  thread_local std::unique_ptr<char, decltype(&std::free)> memory(nullptr, std::free);
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    const int64_t size = round_up(bytes, kHugePage);
    void* larger = std::aligned_alloc(kHugePage, size);
    if (!larger) throw std::bad_alloc();
    if (!is_one_of_many) prefer_huge_pages(larger, size);
    memory.reset(static_cast<char*>(larger));
    capacity = size;
  }
  return memory.get();
}

/// The error of the statement that has that message, laid at its line.
KernelFault fault_in(const Launch& launch, const std::string& message) {
  KernelFault fault(SourceLoc(), message);
  for_each_stmt(launch.body, [&](const Stmt& s) {
    if (s.as<Print>() && s.as<Print>()->fails && message_of(s) == message)
      fault = KernelFault(s.loc(), s.as<Print>()->texts.front());
  });
  return fault;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(std::span<const LaunchSite> sites, const std::string& shared_object)
      : sites_(sites), library_(SharedLibrary::from_image(shared_object)) {
    for (const LaunchSite& site : sites) {
      blocks_.push_back(library_.find<Block>(site.launch->name));
      polls_.push_back(polls_memory(*site.launch));
    }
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
    // A block that communicates may hold the library's locks, so only its waits are interrupted.
    const bool may_jump = interruption::applies() && world == nullptr;
    const auto task = [&](int64_t first, int64_t last) {
      char* shared = scratch(launch.shared_bytes, polls_[index]);
      const auto run_blocks = [&] {
        for (int64_t block = first; block < last; ++block) {
          if (const char* message =
                  blocks_[index](arguments, static_cast<int32_t>(block), shared, &failure))
            fail(message);
        }
      };
      may_jump ? interruption::run(std::cref(run_blocks)) : run_blocks();
    };
    const auto lone_task = [&](int64_t block) {
      try {
        task(block, block + 1);
      } catch (const std::bad_alloc&) {
        fail("there is no memory for a block's tiles");
      }
    };
    if (launch.cooperative && grid > kMostWaiting) {
      throw std::invalid_argument(
          cat("the ", grid, " blocks of ", launch.name,
              " wait for signals, so each needs a thread, and the limit is ", kMostWaiting));
    }
    std::optional<comm::Attendance> attendance;
    if (world != nullptr) attendance.emplace(world->engine());
    if (launch.cooperative || polls_[index]) {
      run_together(grid, launch.cooperative ? grid : pool_size(), std::cref(lone_task));
    } else {
      run_in_parallel(grid, std::cref(task));
    }
    if (failure) throw fault_in(launch, failure.load());
  }

 private:
  using Block = const char*(void* const* arguments, int32_t block, char* shared,
                            const void* failure);

  std::span<const LaunchSite> sites_;
  SharedLibrary library_;
  std::vector<Block*> blocks_;
  std::vector<bool> polls_;
};

}  // namespace

std::unique_ptr<Backend> load_on_cpu(std::span<const LaunchSite> sites,
                                     const std::string& shared_object) {
  return std::make_unique<CpuBackend>(sites, shared_object);
}

}  // namespace tw
