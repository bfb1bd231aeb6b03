#pragma once

#include "builder/builder.h"

namespace tw::python {

/// Python names types, operators and scopes by their text.
template <class Enum>
Enum named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw InternalError("unknown name '", name, "'");
}

inline DType dtype(const std::string& name) {
  if (const auto type = parse_dtype(name)) return *type;
  throw CompileError(SourceLoc(), "the type of a scalar is needed here, not ", name);
}
inline BinaryOp binary_op(const std::string& name) { return named(name, BinaryOp::Le); }

/// An action is "load", "store", "swap", or an operator.
inline Builder::Atomic atomic_named(const std::string& action, const std::string& reach) {
  Builder::Atomic how{.reach = named(reach, Reach::System)};
  how.kind = action == "load"    ? UpdateKind::Read
             : action == "store" ? UpdateKind::Replace
             : action == "swap"  ? UpdateKind::Swap
                                 : UpdateKind::Combine;
  if (how.kind == UpdateKind::Combine) how.op = binary_op(action);
  return how;
}

}  // namespace tw::python
