#include "sim/rank_scheduler.h"

namespace tw::sim {

RankScheduler::RankScheduler(int ranks, uint64_t seed, std::function<bool()> nudge)
    : runners_(ranks), random_(seed), nudge_(std::move(nudge)) {
  pick_next();
}

void RankScheduler::enter(int rank) {
  std::unique_lock lock(mutex_);
  runners_[rank].picked.wait(lock, [&] { return running_ == rank; });
}

void RankScheduler::leave(int rank, bool has_failed) {
  const std::lock_guard lock(mutex_);
  runners_[rank].is_done = true;
  has_failed_ |= has_failed;
  wake_all();
  pick_next();
}

void RankScheduler::yield(int rank, const Describe* stall) {
  std::unique_lock lock(mutex_);
  if (has_failed_) throw Abandoned();
  if (stall == nullptr) wake_all();
  runners_[rank].stall = stall;
  if (!pick_next()) {
    if (!nudge_()) report_deadlock();
    wake_all();
    pick_next();
  }
  runners_[rank].picked.wait(lock, [&] { return running_ == rank; });
  if (has_failed_) throw Abandoned();
}

void RankScheduler::wake_all() {
  for (Runner& runner : runners_) runner.stall = nullptr;
}

/// Returns whether any rank could run.
bool RankScheduler::pick_next() {
  std::vector<int> ready;
  for (int rank = 0; rank < std::ssize(runners_); ++rank) {
    if (!runners_[rank].is_done && runners_[rank].stall == nullptr) ready.push_back(rank);
  }
  if (ready.empty()) return false;
  running_ = ready[random_() % ready.size()];
  runners_[running_].picked.notify_one();
  return true;
}

void RankScheduler::report_deadlock() {
  has_failed_ = true;
  SourceLoc first;
  std::string text = "deadlock between ranks";
  for (size_t rank = 0; rank < runners_.size(); ++rank) {
    const Stall stall =
        runners_[rank].is_done ? Stall{{}, " has returned"} : (*runners_[rank].stall)();
    if (!first.known()) first = stall.loc;
    text += cat("\nrank ", rank, stall.text);
  }
  throw KernelFault(first, text);
}

}  // namespace tw::sim
