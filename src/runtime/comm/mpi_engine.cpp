/// Ranks on CPUs: windows of shared memory on one machine, and one-sided calls between several.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>
#include <thread>
#include <utility>

#include "ir/world.h"
#include "runtime/comm/engine.h"
#include "runtime/comm/mpi.h"
#include "runtime/comm/watchdog.h"
#include "support/integer.h"
#include "support/interruption.h"
#include "support/settings.h"

namespace tw::comm {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kPage = 4096;
constexpr int64_t kLongestMessage = 1 << 30;

class MpiEngine final : public Engine {
 public:
  MpiEngine() {
    ranks = mpi_bootstrap();
    link = &link_;
    const Deadline deadline("the start");
    const std::vector<std::string> wishes = ranks.gather(text(Settings::read().maps_peers));
    int neighbours = 0;
    check(mpi_.count_neighbours(&neighbours));
    is_mapped = neighbours == ranks.size && std::ranges::count(wishes, text(false)) == 0;
    if (is_mapped) return;
    if (mpi_.threads == kMpiMainThreadOnly) {
      throw std::runtime_error(
          "the blocks of a kernel call MPI from several threads, which the program has not asked "
          "for; start it with MPI_Init_thread and MPI_THREAD_SERIALIZED, or leave that to "
          "Tilewright");
    }
    // Over TCP, nothing arrives while its receiver is outside MPI.
    set_chore([this] { make_progress(); }, 1ms);
  }

  ~MpiEngine() override { set_chore({}); }

  Segment allocate(int64_t bytes) override {
    const std::lock_guard lock(mpi_.mutex);
    Window window;
    std::byte* base = nullptr;
    const int64_t padded = round_up(bytes + kRouteBytes, kPage);
    if (const char* failure = mpi_.allocate(padded, is_mapped, &base, &window.handle)) {
      throw std::runtime_error(cat("there is no symmetric memory for ", bytes, " bytes a rank: ",
                                   failure, "; on one machine it comes from /dev/shm"));
    }
    const auto gap = static_cast<int64_t>(-std::bit_cast<uint64_t>(base) % kRouteBytes);
    window.gaps.resize(ranks.size);
    check(mpi_.gather(&gap, sizeof gap, window.gaps.data()));

    Segment segment{base + gap, bytes};
    std::memset(segment.data, 0, bytes);
    for (int rank = 0; is_mapped && rank < ranks.size; ++rank) {
      check(mpi_.locate(window.handle, rank, &base));
      segment.distances.push_back(base + window.gaps[rank] - segment.data);
    }
    windows_[segment.data] = std::move(window);
    return segment;
  }

  void release(const Segment& segment) override {
    const std::lock_guard lock(mpi_.mutex);
    check(mpi_.release(windows_.extract(segment.data).mapped().handle));
  }

  void close() override {
    set_chore({});
    ranks.close();
  }

  void abandon() override { is_abandoned_ = true; }

  void attend(int change) override {
    const std::lock_guard lock(mpi_.mutex);
    running_kernels_ += change;
  }

 private:
  struct Window {
    MpiWindow* handle = nullptr;
    std::vector<int64_t> gaps;  ///< Before each rank's aligned memory.
  };

  /// What emit/communication.h describes.
  struct Link {
    template <auto method, class Result, class... Arguments>
    static Result call(const Link* link, Arguments... arguments) noexcept {
      try {
        return (link->engine->*method)(arguments...);
      } catch (const std::exception& error) {
        end_job(error.what());
      }
    }

    bool (*await)(const Link*, uint64_t*, uint64_t, int32_t, bool);
    void (*move)(const Link*, std::byte*, std::byte*, int64_t, int64_t, int64_t, int64_t, int32_t,
                 bool, bool);
    uint64_t (*access)(const Link*, std::byte*, uint64_t, uint64_t, int32_t, int32_t, int32_t);
    void (*order)(const Link*, bool);
    MpiEngine* engine;
  };

  MpiPlace place_of(const std::byte* own, int pe) const {
    const auto& [start, window] = *std::prev(windows_.upper_bound(own));
    return {window.handle, pe, own - start + window.gaps[pe]};
  }

  void make_progress() {
    const std::unique_lock lock(mpi_.mutex, std::try_to_lock);
    // Between kernels the program may be in a call of its own.
    if (!lock || (running_kernels_ == 0 && mpi_.threads != kMpiAnyThreads)) return;
    if (!mpi_.is_finished()) check(mpi_.make_progress());
  }

  /// There may be more threads than processors, so a long wait gives way to others.
  bool await(uint64_t* place, uint64_t value, int32_t how, bool has_sign) {
    constexpr int kEagerLooks = 256;
    const auto has_come = [&] {
      const uint64_t seen = __atomic_load_n(place, __ATOMIC_ACQUIRE);
      const auto comparison = static_cast<Comparison>(how);
      return has_sign ? holds<int64_t>(comparison, seen, value) : holds(comparison, seen, value);
    };
    for (int look = 0; look < kEagerLooks; ++look) {
      if (has_come()) return true;
    }
    for (const auto start = std::chrono::steady_clock::now(); !has_come();) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > patience() || is_abandoned_ || interruption::is_requested()) return false;
      if (!is_mapped) make_progress();
      waited < 10ms ? std::this_thread::yield() : std::this_thread::sleep_for(100us);
    }
    return true;
  }

  void move(std::byte* remote, std::byte* local, int64_t rows, int64_t bytes, int64_t remote_pitch,
            int64_t pitch, int32_t pe, bool gets, bool defers) {
    if (rows <= 0) return;
    if (bytes == pitch && bytes == remote_pitch) bytes *= std::exchange(rows, 1);
    const Deadline deadline(gets ? "a get" : "a put");
    const std::lock_guard lock(mpi_.mutex);
    const auto [window, rank, offset] = place_of(remote, pe);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t done = 0; done < bytes; done += kLongestMessage) {
        const MpiPlace place{window, rank, offset + row * remote_pitch + done};
        const auto count = static_cast<int>(std::min(bytes - done, kLongestMessage));
        check((gets ? mpi_.get : mpi_.put)(place, local + row * pitch + done, count));
      }
    }
    if (!defers) check(mpi_.flush_local(window, rank));
    if (defers || !gets) unfinished_.emplace(window, rank);
  }

  /// MPI may hold an operation back until it is flushed, and another rank may be waiting for this.
  uint64_t access(std::byte* remote, uint64_t value, uint64_t expected, int32_t pe, int32_t how,
                  int32_t bytes) {
    const auto action = static_cast<RemoteAction>(how);
    if (action == RemoteAction::Put || action == RemoteAction::Get) {
      move(remote, reinterpret_cast<std::byte*>(&value), 1, bytes, 0, 0, pe,
           action == RemoteAction::Get, false);
      return value;
    }
    const Deadline deadline("a remote atomic operation");
    const std::lock_guard lock(mpi_.mutex);
    const MpiPlace place = place_of(remote, pe);
    uint64_t old = 0;
    if (action == RemoteAction::Swap) {
      check(mpi_.swap(place, bytes, &expected, &value, &old));
    } else {
      const bool fetches = action > RemoteAction::Get;
      check(mpi_.update(place, bytes, operator_for(action), &value, fetches ? &old : nullptr));
    }
    check(mpi_.flush(place.window, pe));
    return old;
  }

  static MpiOperator operator_for(RemoteAction action) {
    switch (action) {
      case RemoteAction::Add:
      case RemoteAction::FetchAdd: return kMpiSum;
      case RemoteAction::FetchAnd: return kMpiAnd;
      case RemoteAction::FetchOr: return kMpiOr;
      case RemoteAction::FetchXor: return kMpiXor;
      default: return kMpiReplace;
    }
  }

  /// MPI orders operations only by completing them.
  void order(bool /*completes*/) {
    const Deadline deadline("the completion of puts and gets");
    const std::lock_guard lock(mpi_.mutex);
    for (const auto& [window, pe] : std::exchange(unfinished_, {})) check(mpi_.flush(window, pe));
  }

  Mpi& mpi_ = Mpi::instance();
  Link link_{Link::call<&MpiEngine::await>, Link::call<&MpiEngine::move>,
             Link::call<&MpiEngine::access>, Link::call<&MpiEngine::order>, this};
  std::atomic<bool> is_abandoned_ = false;

  // These are under MPI's mutex.
  int running_kernels_ = 0;
  std::map<const std::byte*, Window> windows_;
  std::set<std::pair<MpiWindow*, int>> unfinished_;
};

}  // namespace

std::unique_ptr<Engine> mpi_engine() { return std::make_unique<MpiEngine>(); }

}  // namespace tw::comm
