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
constexpr int kSharedMemory = 0, kNoCheck = 1, kAny = -1;

class MpiEngine final : public Engine {
 public:
  MpiEngine() {
    ranks = mpi_bootstrap();
    link = &link_;
    const Deadline deadline("the start");
    const std::vector<std::string> wishes = ranks.gather(text(Settings::read().maps_peers));
    Mpi::Handle neighbours = nullptr;
    int count = 0;
    mpi_.split_by_type(mpi_.ranks, kSharedMemory, 0, mpi_.no_info, &neighbours);
    mpi_.size_of(neighbours, &count);
    mpi_.free_communicator(&neighbours);
    is_mapped = count == ranks.size && std::ranges::count(wishes, text(false)) == 0;
    if (is_mapped) return;
    if (mpi_.level < Mpi::kSerialized) {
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
    try {
      (is_mapped ? mpi_.allocate_shared : mpi_.allocate)(
          round_up(bytes + kRouteBytes, kPage), 1, mpi_.no_info, mpi_.ranks, &base, &window.handle);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(cat("there is no symmetric memory for ", bytes, " bytes a rank: ",
                                   error.what(), "; on one machine it comes from /dev/shm"));
    }
    mpi_.lock(kNoCheck, window.handle);
    const auto gap = static_cast<int64_t>(-std::bit_cast<uint64_t>(base) % kRouteBytes);
    window.gaps.resize(ranks.size);
    mpi_.gather(&gap, sizeof gap, mpi_.byte, window.gaps.data(), sizeof gap, mpi_.byte, mpi_.ranks);

    Segment segment{base + gap, bytes};
    std::memset(segment.data, 0, bytes);
    for (int rank = 0; is_mapped && rank < ranks.size; ++rank) {
      intptr_t size = 0;
      int unit = 0;
      mpi_.locate(window.handle, rank, &size, &unit, &base);
      segment.distances.push_back(base + window.gaps[rank] - segment.data);
    }
    windows_[segment.data] = std::move(window);
    return segment;
  }

  void release(const Segment& segment) override {
    const std::lock_guard lock(mpi_.mutex);
    Mpi::Handle window = windows_.extract(segment.data).mapped().handle;
    if (mpi_.is_finished()) return;
    mpi_.unlock(window);
    mpi_.free_window(&window);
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
    Mpi::Handle handle = nullptr;
    std::vector<int64_t> gaps;  ///< Before each rank's aligned memory.
  };

  struct Target {
    Mpi::Handle window;
    intptr_t offset;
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

  Target target(const std::byte* own, int pe) const {
    const auto& [start, window] = *std::prev(windows_.upper_bound(own));
    return {window.handle, own - start + window.gaps[pe]};
  }

  void make_progress() {
    const std::unique_lock lock(mpi_.mutex, std::try_to_lock);
    int has_message = 0;
    // Between kernels the program may be in a call of its own.
    if (!lock || (running_kernels_ == 0 && mpi_.level < Mpi::kMultiple)) return;
    if (!mpi_.is_finished()) mpi_.probe(kAny, kAny, mpi_.ranks, &has_message, nullptr);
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
    const auto [window, offset] = target(remote, pe);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t done = 0; done < bytes; done += kLongestMessage) {
        const auto count = static_cast<int>(std::min(bytes - done, kLongestMessage));
        (gets ? mpi_.get_from : mpi_.put)(local + row * pitch + done, count, mpi_.byte, pe,
                                          offset + row * remote_pitch + done, count, mpi_.byte,
                                          window);
      }
    }
    if (!defers) mpi_.flush_here(pe, window);
    if (defers || !gets) unfinished_.emplace(pe, window);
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
    const auto [window, offset] = target(remote, pe);
    const Mpi::Handle type = bytes == 4 ? mpi_.uint32 : mpi_.uint64;
    uint64_t old = 0;
    if (action == RemoteAction::Swap) {
      mpi_.swap(&value, &expected, &old, type, pe, offset, window);
    } else if (action < RemoteAction::Get) {
      mpi_.accumulate(&value, 1, type, pe, offset, 1, type, operator_for(action), window);
    } else {
      mpi_.fetch(&value, &old, type, pe, offset, operator_for(action), window);
    }
    mpi_.flush(pe, window);
    return old;
  }

  Mpi::Handle operator_for(RemoteAction action) const {
    switch (action) {
      case RemoteAction::Add:
      case RemoteAction::FetchAdd: return mpi_.sum;
      case RemoteAction::FetchAnd: return mpi_.bit_and;
      case RemoteAction::FetchOr: return mpi_.bit_or;
      case RemoteAction::FetchXor: return mpi_.bit_xor;
      default: return mpi_.replace;
    }
  }

  /// MPI orders operations only by completing them.
  void order(bool /*completes*/) {
    const Deadline deadline("the completion of puts and gets");
    const std::lock_guard lock(mpi_.mutex);
    for (const auto& [pe, window] : std::exchange(unfinished_, {})) mpi_.flush(pe, window);
  }

  Mpi& mpi_ = Mpi::get();
  Link link_{Link::call<&MpiEngine::await>, Link::call<&MpiEngine::move>,
             Link::call<&MpiEngine::access>, Link::call<&MpiEngine::order>, this};
  std::atomic<bool> is_abandoned_ = false;

  // These are under MPI's mutex.
  int running_kernels_ = 0;
  std::map<const std::byte*, Window> windows_;
  std::set<std::pair<int, Mpi::Handle>> unfinished_;
};

}  // namespace

std::unique_ptr<Engine> mpi_engine() { return std::make_unique<MpiEngine>(); }

}  // namespace tw::comm
