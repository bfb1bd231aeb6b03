#include "runtime/crew.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "ir/traverse.h"
#include "support/system.h"

namespace tw {
namespace {

constexpr std::chrono::milliseconds kPatience{10};

class Crew {
 public:
  void run(int64_t count, int64_t width, const std::function<void(int64_t)>& task) {
    const std::lock_guard turn(turn_);
    std::unique_lock lock(mutex_);
    // Where all must run at once, the caller is one of them. Otherwise it watches.
    const bool takes_part = width >= count;
    hire(std::min(width, count) - takes_part);
    task_ = &task;
    begun_ = ended_ = 0;
    count_ = count;
    width_ = width;
    if (takes_part) {
      offer(count - 1);
      work(lock);
      all_ended_.wait(lock, [&] { return ended_ == count_; });
    } else {
      offer(width);
      watch(lock);
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void hire(int64_t wanted) {
    if (threads_ == 0) cpus_ = usable_cpus();
    for (; threads_ < wanted; ++threads_) {
      std::thread thread(&Crew::serve, this);
      confine(std::array{thread.native_handle()}, cpus_);
      thread.detach();
    }
  }

  void offer(int64_t threads) {
    if (threads >= threads_) return offered_.notify_all();
    while (threads-- > 0) offered_.notify_one();
  }

  void watch(std::unique_lock<std::mutex>& lock) {
    for (int64_t seen = 0; ended_ < count_; seen = ended_) {
      all_ended_.wait_for(lock, kPatience, [&] { return ended_ == count_; });
      if (ended_ > seen || !is_full()) continue;
      const int64_t wider = std::min({4 * width_, count_, kLargestCrew});
      try {
        hire(wider);
      } catch (const std::system_error&) {
        // The threads that did start may do.
      }
      offer(wider - std::exchange(width_, wider));
    }
  }

  bool is_full() const { return begun_ - ended_ >= width_; }
  bool has_work() const { return begun_ < count_ && !is_full(); }

  void work(std::unique_lock<std::mutex>& lock) {
    while (has_work()) {
      const int64_t number = begun_++;
      std::exception_ptr failure;
      lock.unlock();
      try {
        (*task_)(number);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (failure && !failure_) failure_ = failure;
      if (failure && width_ < count_) count_ = begun_;
      if (++ended_ == count_) all_ended_.notify_one();
    }
  }

  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);; work(lock))
      offered_.wait(lock, [&] { return has_work(); });
  }

  std::vector<int> cpus_;
  std::mutex turn_, mutex_;
  std::condition_variable offered_, all_ended_;
  const std::function<void(int64_t)>* task_ = nullptr;
  std::exception_ptr failure_;
  int64_t threads_ = 0, count_ = 0, width_ = 0, begun_ = 0, ended_ = 0;
};

/// It is never destroyed: its threads outlive `main`, and in a child its locks may be held.
Crew& crew() {
  static Crew* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Crew; });
    return new Crew;
  }();
  return *current;
}

}  // namespace

bool polls_memory(const Launch& launch) {
  const auto reads_atomically = [](const Stmt& s) {
    const auto* op = s.as<Update>();
    return op && op->previous && op->buffer.in(Scope::Global);
  };
  return any_stmt(launch.body,
                  [&](const Stmt& s) { return s.as<While>() && any_stmt(s, reads_atomically); });
}

void run_together(int64_t count, int64_t width, const std::function<void(int64_t)>& task) {
  if (count == 1) task(0);
  if (count > 1) crew().run(count, width, task);
}

}  // namespace tw
