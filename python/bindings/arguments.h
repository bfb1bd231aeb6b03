#pragma once

#include <vector>

#include "bindings.h"
#include "runtime/backend.h"
#include "runtime/signature.h"

namespace tw::python {

struct ExchangeTable;

/// Reads the Python values of one call, and keeps what they lend alive until it is destroyed.
class ArgumentReader {
 public:
  explicit ArgumentReader(const Signature& signature) : signature_(signature) {}

  void read(const Signature::Slot& slot, nb::handle value, Argument& argument);

  /// The first tensor that was read, if any.
  nb::handle first_tensor() const { return first_tensor_; }

  /// The stream on which the tensors' framework is now working.
  Stream stream(Device device) const;

 private:
  int64_t read_scalar(const Signature::Slot& slot, nb::handle value) const;
  void read_numpy(const Signature::Slot& slot, nb::handle array, Tensor& tensor) const;
  void read_dlpack(const Signature::Slot& slot, nb::handle value, const ExchangeTable* table,
                   Tensor& tensor);

  const Signature& signature_;
  nb::handle first_tensor_;
  const ExchangeTable* table_ = nullptr;
  Stream stream_ = nullptr;  ///< For frameworks without a table.
  std::vector<nb::object> capsules_;
};

/// The module `tilewright._arrays`, which does what is neither common nor hurried.
nb::handle array_helpers();

}  // namespace tw::python
