#pragma once

#include <functional>
#include <string>

#include "ir/stmt.h"

namespace tw {

/// What a printer calls the things that an atomic operation needs.
struct AtomicNames {
  std::string type, bits;          ///< The element's type, and the unsigned one of its width.
  std::string to_bits, from_bits;  ///< Functions between the two.
  std::function<std::string()> combination;  ///< An expression of `old` and `value`.
};

/// The body of a CUDA function that makes a relaxed update of `*place`, and returns the old
/// element.
std::string cuda_atomic(const Update& op, const AtomicNames& names);

}  // namespace tw
