#include "runtime/comm/watchdog.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "support/settings.h"
#include "support/text.h"

namespace tw::comm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kUsualPeriod{100};

std::atomic<int> own_rank = -1;

struct Watchdog {
  std::mutex mutex, chore_mutex;
  std::list<Deadline::Entry> deadlines;
  std::function<void()> chore;
  std::atomic<std::chrono::microseconds> period{kUsualPeriod};

  /// It is never destroyed, as its thread outlives `main`.
  static Watchdog& get() {
    static Watchdog& watchdog = *[] {
      auto* made = new Watchdog;
      std::thread(&Watchdog::watch, made).detach();
      return made;
    }();
    return watchdog;
  }

  [[noreturn]] void watch() {
    for (;; std::this_thread::sleep_for(period.load())) {
      if (const std::lock_guard lock(mutex);
          !deadlines.empty() && deadlines.front().due < Clock::now()) {
        end_job(cat("other ranks have not joined in ", deadlines.front().what, " within the ",
                    patience().count(),
                    " s of TILEWRIGHT_COMM_TIMEOUT; one has died, or is elsewhere"));
      }
      if (const std::lock_guard lock(chore_mutex); chore) chore();
    }
  }
};

}  // namespace

std::chrono::seconds patience() {
  static const std::chrono::seconds seconds(Settings::read().patience_seconds);
  return seconds;
}

Deadline::Deadline(std::string_view what) {
  Watchdog& watchdog = Watchdog::get();
  const std::lock_guard lock(watchdog.mutex);
  entry_ = watchdog.deadlines.insert(watchdog.deadlines.end(), {Clock::now() + patience(), what});
}

Deadline::~Deadline() {
  const std::lock_guard lock(Watchdog::get().mutex);
  Watchdog::get().deadlines.erase(entry_);
}

void set_chore(std::function<void()> chore, std::chrono::microseconds period) {
  Watchdog& watchdog = Watchdog::get();
  const std::lock_guard lock(watchdog.chore_mutex);
  watchdog.period = chore ? period : kUsualPeriod;
  watchdog.chore = std::move(chore);
}

void set_own_rank(int rank) { own_rank = rank; }

void end_job(std::string_view reason) {
  const std::string who = own_rank < 0 ? "" : cat(", rank ", own_rank.load());
  std::fputs(cat("Tilewright", who, ": ", reason, '\n').c_str(), stderr);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace tw::comm
