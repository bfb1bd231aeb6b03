#pragma once

#include <span>

#include "bindings.h"
#include "runtime/argument.h"

namespace tw::python {

/// An uninitialised dense tensor, made as torch's own compiled code makes them: past its parser of
/// arguments and its dispatcher, which take as long as a launch. The object is invalid if `type` is
/// not torch's tensor, if the GPU is not torch's current one, or if this torch has no such way.
nb::object try_torch_empty(nb::handle type, Device device, DType dtype,
                           std::span<const int64_t> shape);

}  // namespace tw::python
