#include "support/float_mode.h"

#include <limits>

namespace tw {

bool StandardFloats::is_standard() {
  static const volatile float tiny = std::numeric_limits<float>::denorm_min();
  return tiny + tiny != 0 && 1 + tiny == 1 && 1 - tiny == 1;
}

void StandardFloats::enter() {
  std::fegetenv(&callers_.emplace());
  std::fesetenv(FE_DFL_ENV);
}

}  // namespace tw
