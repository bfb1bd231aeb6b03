#pragma once

#include "api/bridge.h"
#include "primitives/calls/arguments.h"
#include "tilewright/primitives.h"

/// From the primitives' public inputs and functions to those of the compiler.
namespace tilewright::primitives {

struct Input::Impl {
  tw::primitives::Sequence sequence;
};

inline const tw::primitives::Sequence& sequence_of(const Input& x) {
  return Bridge::impl(x).sequence;
}
inline const tw::primitives::Sequence* sequence_of(const std::optional<Input>& x) {
  return x ? &sequence_of(*x) : nullptr;
}

/// A null comparison gives a null callback. A function of one item is never optional.
tw::primitives::Callback callback_of(const BinaryFunction& function);
tw::primitives::Callback callback_of(const UnaryFunction& function, std::string_view role);

tw::primitives::Operation operation_of(const Operator& op);

}  // namespace tilewright::primitives
