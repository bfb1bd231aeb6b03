#include "runtime/crew.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace tw {
namespace {

class Crew {
 public:
  void run(int64_t count, const std::function<void(int64_t)>& task) {
    const std::lock_guard turn(turn_);
    std::unique_lock lock(mutex_);
    for (; threads_ < count; ++threads_) std::thread(&Crew::serve, this, threads_, round_).detach();
    task_ = &task;
    count_ = count;
    running_ = count - 1;
    ++round_;
    lock.unlock();
    started_.notify_all();
    task(0);
    lock.lock();
    finished_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  [[noreturn]] void serve(int64_t number, uint64_t seen) {
    for (std::unique_lock lock(mutex_);; seen = round_) {
      started_.wait(lock, [&] { return round_ != seen && number < count_; });
      lock.unlock();
      (*task_)(number);
      lock.lock();
      if (--running_ == 0) finished_.notify_one();
    }
  }

  std::mutex turn_, mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int64_t)>* task_ = nullptr;
  int64_t threads_ = 1, count_ = 0, running_ = 0;
  uint64_t round_ = 0;
};

}  // namespace

void run_together(int64_t count, const std::function<void(int64_t)>& task) {
  static Crew& crew = *new Crew;  // Its threads outlive `main`.
  count == 1 ? task(0) : crew.run(count, task);
}

}  // namespace tw
