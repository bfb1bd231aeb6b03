#pragma once

#include <string>

#include "op_call.h"
#include "ops/weights.h"

namespace tw::python {

/// A tensor, or a QuantizedWeight.
ops::Weight read_weight(OpCall& call, const std::string& name, Object value);

}  // namespace tw::python
