#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <string>

/// A thread that ends the process if a call which other ranks must join does not return. Those
/// calls cannot be interrupted, and a launcher ends the whole job when one process fails.

namespace tw::comm {

/// TILEWRIGHT_COMM_TIMEOUT, as it was at the first call.
std::chrono::seconds patience();

/// Stands for such a call while it lives.
class Deadline {
 public:
  struct Entry {
    std::chrono::steady_clock::time_point due;
    std::string_view what;
  };

  explicit Deadline(std::string_view what);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  std::list<Entry>::iterator entry_;
};

/// Has the thread do this too, once in each period. An empty function ends that.
void set_chore(std::function<void()> chore, std::chrono::microseconds period = {});

/// For the words with which a process ends.
void set_own_rank(int rank);
[[noreturn]] void end_job(std::string_view reason);

}  // namespace tw::comm
