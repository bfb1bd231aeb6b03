#include "support/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "support/settings.h"

namespace tw {
namespace {

using Task = std::function<void(int64_t, int64_t)>;

int thread_count() {
  if (const int wanted = Settings::read().threads) return wanted;
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof usable, &usable) == 0) return CPU_COUNT(&usable);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

/// Waking a thread costs more than a small kernel, so each wait begins by watching.
template <class Ready>
void watch_briefly(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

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
  void run(int64_t count, const Task& task) {
    const std::lock_guard turn(turn_);
    if (threads_ == 0) start();
    Job job{task, count, std::max<int64_t>(1, count / (int64_t{64} * threads_))};
    offer(&job);
    work_offered_.notify_all();
    job.work();
    // Threads that have not joined by now are not waited for.
    offer(nullptr);
    const auto all_left = [&] { return helpers_ == 0; };
    watch_briefly(all_left);
    std::unique_lock lock(mutex_);
    helper_left_.wait(lock, all_left);
    if (job.failure) std::rethrow_exception(job.failure);
  }

 private:
  void start() {
    const int wanted = thread_count();
    try {
      for (threads_ = 1; threads_ < wanted; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The threads that did start will do.
    }
  }

  void offer(Job* job) {
    const std::lock_guard lock(mutex_);
    job_ = job;
    if (job) ++offers_;
  }

  [[noreturn]] void serve() {
    uint64_t seen = 0;
    const auto offered = [&] { return offers_ != seen; };
    while (true) {
      watch_briefly(offered);
      std::unique_lock lock(mutex_);
      work_offered_.wait(lock, offered);
      seen = offers_;
      Job* const job = job_;
      if (!job) continue;
      ++helpers_;
      lock.unlock();
      job->work();
      lock.lock();
      if (--helpers_ == 0) helper_left_.notify_one();
    }
  }

  std::mutex turn_;
  int threads_ = 0;

  std::mutex mutex_;  ///< Held for every change to what follows.
  std::condition_variable work_offered_, helper_left_;
  Job* job_ = nullptr;
  std::atomic<uint64_t> offers_ = 0;
  std::atomic<int> helpers_ = 0;
};

/// A pool is never destroyed: its threads outlive `main`, and in a child its locks may be held.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void run_in_parallel(int64_t count, const Task& task) {
  if (count == 1) task(0, 1);
  if (count > 1) pool->run(count, task);
}

}  // namespace tw
