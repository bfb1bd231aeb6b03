#pragma once

#include <dlpack/dlpack.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bindings.h"
#include "runtime/backend.h"
#include "runtime/signature.h"

namespace tw::python {

inline std::string type_of(nb::handle value) {
  return nb::str(value.type().attr("__name__")).c_str();
}

/// The one way in for other libraries' tensors. It reads those of one call, refuses any whose bytes
/// are not all there is to it, and keeps what they lend alive until it is destroyed.
class TensorReader {
 public:
  /// For errors: how to begin one, and the dtype if only one will do.
  struct Wish {
    std::function<std::string()> about;
    std::optional<DType> dtype{};
    bool is_new = false;  ///< It is from `allocate`, so nobody relies on its being immutable yet.
  };

  void read(const Wish& wish, nb::handle value, Tensor& tensor);

  /// For a caller that knows the bytes to be all there is to it.
  void read_memory(const Wish& wish, nb::handle value, Tensor& tensor);

  /// Reads a tensor of torch's that is mere memory on a GPU. For any other value it says no.
  bool try_read_plain(nb::handle value, Tensor& tensor);

  /// For an input that may be copied: the tensor, or one whose bytes hold its values.
  nb::handle resolved(nb::handle value);

  bool has_read_any() const { return first_.has_value(); }

  /// An uninitialised tensor like the first that was read, if any was; `on_gpu` decides otherwise.
  nb::object allocate(DType dtype, std::span<const int64_t> shape, bool on_gpu) const;

  /// Bytes from the allocator of that tensor's framework, if it will lend them without an object.
  std::optional<Tensor> borrow_bytes(int64_t count);

  /// Tells a tensor's library that the call writes it. All inputs have been read.
  void note_write(nb::handle value) const;

  /// The stream to launch on, once all is read: that on which the tensors' library is now working.
  Stream stream() const;

  /// Waits for what was launched, unless the libraries' later work is sure to come after it. Tells
  /// whether it has waited.
  bool finish() const;

 protected:
  void admit(const Wish& wish, nb::handle value);

 private:
  void read_dlpack(const Wish& wish, nb::handle value, const DLPackExchangeAPI* table,
                   Tensor& tensor);
  void work_in_stream_of(const DLPackExchangeAPI* table, Device device);
  void work_on(Device device, Stream stream);

  struct Queue {
    Device device;
    Stream stream;
    bool operator==(const Queue&) const = default;
    void drain() const;
  };
  struct First {
    nb::handle object;
    Device device;
    const DLPackExchangeAPI* table;
    bool is_torch;
  };
  std::optional<First> first_;
  std::vector<std::unique_ptr<DLManagedTensorVersioned, void (*)(DLManagedTensorVersioned*)>>
      borrowed_;
  const DLPackExchangeAPI* asked_table_ = nullptr;  ///< Its stream is among the queues.
  std::optional<Queue> queue_;
  std::vector<Queue> other_queues_;
  bool has_unknown_queue_ = false;
  bool is_unwatched_ = false;
  std::vector<nb::object> differentiated_;  ///< The tensors that need a gradient.
  std::string about_differentiated_;
  std::vector<nb::object> kept_;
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

enum class TorchsPart : uint8_t {
  None,      ///< It is no tensor of torch's, or mere memory that nothing watches.
  Autograd,  ///< The same, but it needs a gradient.
  Any,
};

/// The most that torch may have to do with a value.
TorchsPart torchs_part_in(nb::handle value);

/// The module `tilewright._arrays`, which does what is neither common nor hurried.
nb::handle array_helpers();

}  // namespace tw::python
