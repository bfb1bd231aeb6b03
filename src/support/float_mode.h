#pragma once

#include <cfenv>
#include <optional>

namespace tw {

/// For as long as it lives, this thread and those that it starts round to nearest and keep
/// subnormals. `torch.set_flush_denormal`, or a library built with fast math, may have seen to it
/// that they would not.
class StandardFloats {
 public:
  StandardFloats() {
    if (!is_standard()) enter();
  }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;
  ~StandardFloats() {
    if (callers_) std::fesetenv(&*callers_);
  }

 private:
  /// Asking the processor for its whole environment would take a tenth of a small call.
  static bool is_standard();
  void enter();

  std::optional<std::fenv_t> callers_;
};

}  // namespace tw
