#pragma once

#include <cstdint>
#include <vector>

#include "ir/stmt.h"

namespace tw::cuda {

/// A word of the host's memory in which a launch says that it has failed, and what each number
/// means there. Looking at it takes no call of the driver, and so no wait.
class Reports {
 public:
  /// The context must be current.
  explicit Reports(std::vector<Stmt> failures);
  Reports(const Reports&) = delete;
  Reports& operator=(const Reports&) = delete;
  /// Prints a failure that nobody has asked about.
  ~Reports();

  /// The launch's last argument.
  void* argument() { return static_cast<void*>(&on_device_); }

  /// The failure that has been reported since this was last asked, if any.
  Stmt take();

 private:
  std::vector<Stmt> failures_;
  uint32_t* word_;
  void* on_device_ = nullptr;
};

}  // namespace tw::cuda
