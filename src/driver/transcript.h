#pragma once

#include <chrono>
#include <string>

#include "driver/machine.h"
#include "support/settings.h"

namespace tw {

/// What the settings ask to see of one variant's compilation: its IR, its files and its times.
class Transcript {
 public:
  Transcript(const std::string& function, const Machine& machine, const Settings& settings);

  /// As in "matmul for cpu -arch=avx2".
  const std::string& subject() const { return subject_; }

  /// Ends a phase, which began with the last call of this or of `start`. The time that the
  /// transcript itself takes belongs to no phase.
  void start() { began_ = Clock::now(); }
  void finish(std::string_view phase);

  /// Prints and keeps a function or statement. It becomes text only if it is wanted.
  template <class Ir>
  void show(std::string_view heading, const Ir& ir) {
    if (prints_ir_ || keeps_files()) show_text(heading, to_string(ir));
  }

  bool keeps_files() const { return !folder_.empty(); }
  void keep(std::string_view name, std::string_view contents);

 private:
  using Clock = std::chrono::steady_clock;

  void show_text(std::string_view heading, const std::string& ir);

  std::string subject_;
  bool prints_ir_, prints_times_;
  std::string folder_;
  int shown_ = 0;
  Clock::time_point began_ = Clock::now();
};

/// Prints a line of the time profile.
void print_time(const std::string& subject, std::string_view phase, double seconds);

}  // namespace tw
