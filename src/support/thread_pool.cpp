#include "support/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/settings.h"
#include "support/system.h"

namespace tw {
namespace {

using Task = std::function<void(int64_t, int64_t)>;

/// Lets threads wait for a condition on atomic variables. Waking a thread costs more than a small
/// kernel, so a wait begins by watching, for as long as a program may take between two kernels.
class Signal {
 public:
  template <class Ready>
  void wait_until(Ready ready) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
    while (std::chrono::steady_clock::now() < deadline) {
      for (int look = 0; look < 256; ++look) {
        if (ready()) return;
      }
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, ready);
    --sleepers_;
  }

  bool has_sleepers() const { return sleepers_ != 0; }

  /// To be called after the condition has changed.
  void raise() {
    if (!has_sleepers()) return;
    { const std::lock_guard asleep_by_now(mutex_); }
    woken_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> sleepers_ = 0;
};

struct Job {
  const Task& task;
  int64_t count;
  int64_t chunk;
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed{};
  std::exception_ptr failure{};

  void work() {
    try {
      for (int64_t first = next.fetch_add(chunk); first < count; first = next.fetch_add(chunk)) {
        task(first, std::min(first + chunk, count));
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  int size() {
    std::call_once(started_, [this] { start(); });
    return threads_;
  }

  void run(int64_t count, const Task& task) {
    const std::lock_guard turn(turn_);
    Job job{task, count, std::max<int64_t>(1, count / (int64_t{64} * size()))};
    if (work_offered_.has_sleepers()) keep_helpers_off(current_cpu());
    job_ = &job;
    ++offers_;
    work_offered_.raise();
    job.work();
    // Threads that have not joined by now are not waited for.
    job_ = nullptr;
    helper_left_.wait_until([&] { return helpers_ == 0; });
    if (job.failure) std::rethrow_exception(job.failure);
  }

 private:
  void start() {
    usable_ = usable_cpus();
    const int wanted = wanted_threads();
    try {
      for (threads_ = 1; threads_ < wanted; ++threads_) {
        std::thread helper([this] { serve(); });
        handles_.push_back(helper.native_handle());
        helper.detach();
      }
    } catch (const std::system_error&) {
      // The threads that did start will do.
    }
    confine(handles_, usable_);
  }

  /// In a virtual machine, Linux tends to wake a thread on its waker's CPU although others are
  /// idle, and takes milliseconds to move it.
  void keep_helpers_off(int cpu) {
    if (cpu < 0 || cpu == avoided_ || std::ssize(usable_) < threads_) return;
    std::vector<int> others = usable_;
    std::erase(others, cpu);
    confine(handles_, others);
    avoided_ = cpu;
  }

  /// A helper counts itself in before it looks for the job, which therefore outlives the look.
  [[noreturn]] void serve() {
    for (uint64_t seen = 0;;) {
      work_offered_.wait_until([&] { return offers_ != seen; });
      seen = offers_;
      ++helpers_;
      if (Job* const job = job_) job->work();
      if (--helpers_ == 0) helper_left_.raise();
    }
  }

  std::mutex turn_;
  std::once_flag started_;
  int threads_ = 0;
  std::vector<pthread_t> handles_;
  std::vector<int> usable_;
  int avoided_ = -1;

  Signal work_offered_, helper_left_;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> offers_ = 0;
  alignas(64) std::atomic<int> helpers_ = 0;
};

/// A pool is never destroyed: its threads outlive `main`, and in a child its locks may be held.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int wanted_threads() {
  const int wanted = Settings::read().threads;
  return wanted != 0 ? wanted : cpu_share();
}

int pool_size() { return pool->size(); }

void run_in_parallel(int64_t count, const Task& task) {
  if (count == 1) task(0, 1);
  if (count > 1) pool->run(count, task);
}

}  // namespace tw
