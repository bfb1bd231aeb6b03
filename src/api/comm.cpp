/// Sessions, teams and symmetric memory.

#include "tilewright/comm.h"

#include <future>

#include "api/bridge.h"
#include "runtime/comm/team.h"
#include "runtime/comm/watchdog.h"
#include "sim/world.h"

namespace tilewright::comm {

struct Team::Impl {
  std::shared_ptr<tw::comm::Team> team;
};

namespace {

using Core = tw::comm::Team;

Team team_of(const std::shared_ptr<Core>& team) { return Bridge::make<Team>(team); }

Team join(const std::function<std::unique_ptr<tw::comm::Engine>()>& make) {
  static std::atomic_flag has_joined;
  if (has_joined.test_and_set()) throw Error("a process can have only one Session");
  return guarded([&] {
    const std::shared_ptr<Core> world = tw::comm::World::start(make());
    Core::set_for_process(world.get());
    return team_of(world);
  });
}

}  // namespace

int Team::rank() const { return impl_->team->rank(); }
int Team::size() const { return impl_->team->size(); }
bool Team::is_mapped() const { return impl_->team->world().engine().is_mapped; }
const tilewright_team* Team::exported() const { return impl_->team->exported(); }

Device Team::device() const {
  const tw::Device own = impl_->team->world().engine().device;
  return own.is_host() ? Device::host() : Device::cuda(own.ordinal);
}

Team Team::split(int64_t color, int64_t key) const {
  return guarded([&] { return team_of(impl_->team->split(color, key)); });
}

Symmetric Team::zeros(DType dtype, const Array::Shape& shape) const {
  return guarded([&] {
    const int64_t bytes = internal(Array(static_cast<void*>(nullptr), dtype, shape)).span_bytes();
    const auto memory =
        impl_->team->world().allocate(bytes, tw::cat(internal(dtype), " (", tw::join(shape), ')'));
    return Symmetric({static_cast<void*>(memory->data), dtype, shape, device()}, memory);
  });
}

void Team::barrier() const {
  guarded([&] { impl_->team->world().barrier(); });
}

void Team::run(const std::function<void()>& work) const {
  struct Turn {
    Core* before;
    ~Turn() { Core::set_for_thread(before); }
  } const turn{Core::set_for_thread(impl_->team.get())};
  work();
}

Session::Session(Device device)
    : world_(join([&] {
        return device.is_host()
                   ? tw::comm::mpi_engine()
                   : tw::comm::nvshmem_engine(tw::comm::mpi_bootstrap(), {device.ordinal()});
      })) {}

Session::Session(Device gpu, int rank, int size, Gather gather)
    : world_(join([&] {
        if (gpu.is_host())
          throw ArgumentError("ranks on CPUs communicate through MPI, and need no `gather`");
        if (rank < 0 || rank >= size)
          throw ArgumentError(tw::cat("there is no rank ", rank, " among ", size));
        return tw::comm::nvshmem_engine({rank, size, gather}, {gpu.ordinal()});
      })) {}

Session::~Session() {
  tw::comm::World& world = Bridge::impl(world_).team->world();
  Core::set_for_process(nullptr);
  try {
    std::uncaught_exceptions() > 0 ? world.abandon() : world.shut_down();
    world.close();
  } catch (const std::exception& error) {
    tw::comm::end_job(error.what());
  }
}

void simulate(int ranks, const std::function<void(const Team& world)>& work,
              const SimulateOptions& options) {
  if (ranks < 1 || ranks > tw::sim::World::kMostRanks)
    throw ArgumentError(
        tw::cat("ranks must be from 1 to ", tw::sim::World::kMostRanks, ", but is ", ranks));
  if (tw::sim::World::seat().world != nullptr)
    throw Error("a simulated rank cannot start another simulation");
  const auto simulation = std::make_shared<tw::sim::World>(ranks, options.seed);
  std::exception_ptr first;
  std::vector<std::future<void>> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      simulation->enter(rank);
      try {
        const Team world = guarded([&] {
          return team_of(
              tw::comm::World::start(tw::comm::simulated_engine(simulation, options.mapped)));
        });
        world.run([&] { work(world); });
      } catch (...) {
        if (!first) first = std::current_exception();
      }
      simulation->leave(first != nullptr);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  if (first) std::rethrow_exception(first);
}

}  // namespace tilewright::comm
