#pragma once

#include <array>

#include "ir/expr.h"

namespace tw::sim {

/// The bits of an operation's result, given those of its operands. It is not one done Roughly.
uint64_t rounded_bits(const Rounded& op, const std::array<uint64_t, 3>& operands);

}  // namespace tw::sim
