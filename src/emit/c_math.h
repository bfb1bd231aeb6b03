#pragma once

#include <string_view>
#include <vector>

namespace tw {

/// A function of float32 in C, without branches or calls of the library, so that loops which use it
/// can be vectorised. It is within 3 units in the last place, and treats NaN, infinities, zeros and
/// subnormals as the library does.
struct VectorMath {
  std::string_view name;
  std::vector<std::string_view> needs;  ///< Those that must be defined before it.
  std::string_view definition;          ///< Of `tw_<name>_f32`, from its result type on.

  /// Null if there is none of this name.
  static const VectorMath* named(std::string_view name);
};

}  // namespace tw
