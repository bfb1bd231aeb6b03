#pragma once

#include "loops/schedule.h"

namespace tw::loops {

/// The decisions of the cost model, in the order in which they come up. Option 0 is its favourite.
struct Choices {
  std::vector<int> taken{};  ///< Later ones are 0.
  std::vector<int> offered{};

  template <class T>
  T pick(const std::vector<T>& options) {
    const size_t choice = offered.size() < taken.size() ? taken[offered.size()] : 0;
    offered.push_back(static_cast<int>(options.size()));
    return options[std::min(choice, options.size() - 1)];
  }
};

/// Gives a schedule the commands that should make it fast. Loops that have been told how to run are
/// left as they are.
void schedule_automatically(Schedule& schedule, bool for_gpu, bool reorders_sums, Choices& choices);

}  // namespace tw::loops
