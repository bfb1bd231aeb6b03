#pragma once

#include <functional>
#include <span>
#include <vector>

#include "bindings.h"
#include "runtime/backend.h"
#include "runtime/signature.h"

namespace tw::python {

struct ExchangeTable;
struct VersionedTensor;

/// Reads the tensors of one call, and keeps what they lend alive until it is destroyed.
class TensorReader {
 public:
  /// For errors: how to begin one, and the dtype if only one will do.
  struct Wish {
    std::function<std::string()> about;
    std::optional<DType> dtype{};
  };

  void read(const Wish& wish, nb::handle value, Tensor& tensor);

  bool has_read_any() const { return first_.has_value(); }

  /// An uninitialised tensor like the first that was read, if any was; `on_gpu` decides otherwise.
  nb::object allocate(DType dtype, std::span<const int64_t> shape, bool on_gpu) const;

  /// Bytes from the allocator of that tensor's framework, if it will lend them without an object.
  std::optional<Tensor> borrow_bytes(int64_t count);

  /// The stream on which the tensors' framework is now working.
  Stream stream(Device device) const;

 private:
  void read_dlpack(const Wish& wish, nb::handle value, const ExchangeTable* table, Tensor& tensor);

  struct First {
    nb::handle object;
    Device device;
    const ExchangeTable* table;
  };
  std::optional<First> first_;
  std::unique_ptr<VersionedTensor, void (*)(VersionedTensor*)> borrowed_{nullptr, nullptr};
  const ExchangeTable* table_ = nullptr;
  Stream stream_ = nullptr;  ///< For frameworks without a table.
  std::vector<nb::object> capsules_;
};

/// Reads the values of one call for the parameters of a signature.
class ArgumentReader : public TensorReader {
 public:
  explicit ArgumentReader(const Signature& signature) : signature_(signature) {}

  void read(const Signature::Slot& slot, nb::handle value, Argument& argument);

 private:
  int64_t read_scalar(const Signature::Slot& slot, nb::handle value) const;

  const Signature& signature_;
};

/// The module `tilewright._arrays`, which does what is neither common nor hurried.
nb::handle array_helpers();

}  // namespace tw::python
