#pragma once

#include <span>

#include "bindings.h"
#include "runtime/argument.h"

namespace tw::python {

/// The module `tilewright._torch_tensors`, which imports torch.
nb::handle torch_helpers();

/// Quick tests, which ask torch's C++ since its Python takes as long as a launch. Where they say
/// no, or this torch cannot be asked, `_arrays.admit` decides.
bool is_surely_unwatched();
bool is_surely_plain(nb::handle tensor);
bool is_surely_plain_but_for_autograd(nb::handle tensor);

/// Whether autocast is on for GPUs. `is_surely_unwatched` must have said yes.
bool is_autocasting();

bool is_torch_dtype(nb::handle value);

/// Advances a tensor's version, by which autograd notices that what it saved has changed.
void note_torch_write(nb::handle tensor);

/// An uninitialised dense tensor, made as torch's own compiled code makes them: past its parser of
/// arguments and its dispatcher, which take as long as a launch. The object is invalid if `type` is
/// not torch's tensor, if the GPU is not torch's current one, or if this torch has no such way.
nb::object try_torch_empty(nb::handle type, Device device, DType dtype,
                           std::span<const int64_t> shape);

}  // namespace tw::python
