#include "arguments.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

#include "ir/operators.h"
#include "memo.h"
#include "runtime/cuda_driver.h"
#include "torch_tensors.h"

namespace tw::python {
namespace {

const DLPackExchangeAPI* exchange_table_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return table && table->dltensor_from_py_object_no_sync ? table : nullptr;
}

/// What `_arrays.describe` says of a type.
struct Protocol {
  bool is_numpy, is_torch, is_immutable, is_doubtful;
  const DLPackExchangeAPI* table;
};

Protocol protocol_of(nb::handle type) {
  static Memo<Protocol> memo;
  return memo.get(type, [&]() -> Protocol {
    const auto is = nb::cast<std::array<bool, 4>>(array_helpers().attr("describe")(type));
    return {is[0], is[1], is[2], is[3], exchange_table_of(type)};
  });
}

std::optional<DType> dtype_of(DLDataType t) {
  if (t.code == kDLFloat4_e2m1fn && t.bits * t.lanes == 8) return DType::E2M1x2;
  const int width = std::countr_zero(t.bits) - 3;
  if (t.lanes != 1 || !std::has_single_bit(t.bits) || width < 0 || width > 3) return std::nullopt;
  switch (t.code) {
    case kDLInt: return std::array{DType::I8, DType::I16, DType::I32, DType::I64}[width];
    case kDLUInt: return std::array{DType::U8, DType::U16, DType::U32, DType::U64}[width];
    case kDLFloat:
      if (width > 0) return std::array{DType::F16, DType::F32, DType::F64}[width - 1];
      break;
    case kDLBfloat:
      if (t.bits == 16) return DType::BF16;
      break;
    case kDLFloat8_e4m3fn: return DType::E4M3;
    case kDLFloat8_e5m2: return DType::E5M2;
    case kDLFloat8_e8m0fnu: return DType::E8M0;
    case kDLBool:
      if (t.bits == 8) return DType::Bool;
      break;
  }
  return std::nullopt;
}

std::string show(nb::handle value) { return nb::str(value).c_str(); }

[[noreturn]] void refuse_dtype(const TensorReader::Wish& wish, nb::handle tensor) {
  const std::string given = show(nb::getattr(tensor, "dtype", nb::str("another")));
  throw ArgumentTypeError(wish.dtype
                              ? cat(wish.about(), "must have dtype ", *wish.dtype, ", not ", given)
                              : cat(wish.about(), "has a dtype that no kernel takes: ", given));
}

[[noreturn]] void refuse_rank(const TensorReader::Wish& wish, int64_t given) {
  throw std::invalid_argument(
      cat(wish.about(), "has ", given, " axes, and the limit is ", Tensor::kMostAxes));
}

[[noreturn]] void refuse_export(const TensorReader::Wish& wish, const nb::python_error& cause) {
  const std::string reason = show(cause.value());
  throw std::invalid_argument(
      cat(wish.about(), "cannot be read: ", reason.substr(0, reason.find('\n'))));
}

nb::object export_from(const TensorReader::Wish& wish, nb::handle value) try {
  return array_helpers().attr("export")(value);
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  refuse_export(wish, error);
}

void read_numpy(const TensorReader::Wish& wish, nb::handle array, Tensor& tensor) {
  static Memo<std::optional<DType>> dtypes;
  const nb::object numpy_dtype = array.attr("dtype");
  // Types of the other byte order print as ">f4" and the like, and so are refused.
  const auto dtype = dtypes.get(numpy_dtype, [&] { return parse_dtype(show(numpy_dtype)); });
  if (!dtype) refuse_dtype(wish, array);

  // No format is asked for, since bfloat16 has none.
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> lease(&view, PyBuffer_Release);
  if (view.ndim > Tensor::kMostAxes) refuse_rank(wish, view.ndim);
  tensor.data = static_cast<std::byte*>(view.buf);
  tensor.dtype = *dtype;
  tensor.device = Device::host();
  tensor.read_only = view.readonly != 0;
  tensor.may_be_staged = true;
  tensor.rank = view.ndim;
  std::copy_n(view.shape, view.ndim, tensor.shape.begin());
  for (int axis = 0; axis < view.ndim; ++axis) {
    tensor.strides[axis] = view.strides[axis] / view.itemsize;
    if (view.strides[axis] % view.itemsize != 0 && tensor.stride_matters(axis)) {
      throw std::invalid_argument(cat(wish.about(), "has a stride of ", view.strides[axis],
                                      " bytes, which is not a whole number of elements"));
    }
  }
}

void describe(const DLTensor& foreign, DType dtype, Device device, Tensor& tensor) {
  tensor.data = static_cast<std::byte*>(foreign.data) + foreign.byte_offset;
  tensor.dtype = dtype;
  tensor.device = device;
  tensor.may_be_staged = false;
  tensor.rank = foreign.ndim;
  int64_t dense = 1;
  for (int axis = foreign.ndim; axis-- > 0; dense *= foreign.shape[axis]) {
    tensor.shape[axis] = foreign.shape[axis];
    tensor.strides[axis] = foreign.strides ? foreign.strides[axis] : dense;
  }
}

}  // namespace

TorchsPart torchs_part_in(nb::handle value) {
  static const nb::handle is_meta = PyUnicode_InternFromString("is_meta");
  const Protocol protocol = protocol_of(value.type());
  if (!protocol.is_torch) return TorchsPart::None;
  if (protocol.is_doubtful || !is_surely_plain_but_for_autograd(value) ||
      nb::cast<bool>(value.attr(is_meta)) || !is_surely_unwatched())
    return TorchsPart::Any;
  return is_surely_plain(value) ? TorchsPart::None : TorchsPart::Autograd;
}

nb::handle array_helpers() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("tilewright._arrays").release();
  return module;
}

void ArgumentReader::read(const Signature::Slot& slot, nb::handle value, Argument& argument) {
  argument.present = !value.is_none();
  argument.scalar = 0;
  if (!slot.is_tensor && (!slot.is_pointer || PyLong_Check(value.ptr()) != 0)) {
    if (PyFloat_Check(value.ptr()) == 0 && PyLong_Check(value.ptr()) == 0)
      admit({[&] { return signature_.about(slot); }}, value);
    argument.scalar = read_scalar(slot, value);
    argument.present = !slot.is_pointer;
    return;
  }
  if (!argument.present) return;
  TensorReader::read({[&] { return signature_.about(slot); }, slot.dtype, slot.is_output}, value,
                     argument.tensor);
  if (slot.is_pointer) {
    argument.scalar = std::bit_cast<int64_t>(argument.tensor.data);
    argument.tensor.may_be_staged = false;
  }
}

int64_t ArgumentReader::read_scalar(const Signature::Slot& slot, nb::handle value) const {
  const auto refuse = [&](std::string_view wanted) {
    PyErr_Clear();
    return ArgumentTypeError(
        cat(signature_.about(slot), "must be ", wanted, ", not ", type_of(value)));
  };
  if (is_float(slot.dtype)) {
    const double x = PyFloat_AsDouble(value.ptr());
    if (x == -1 && PyErr_Occurred()) throw refuse("a number");
    return static_cast<int64_t>(encode_float(slot.dtype, x));
  }
  if (slot.dtype == DType::Bool && type_of(value).starts_with("bool")) {
    return PyObject_IsTrue(value.ptr());
  }

  const nb::object integer = nb::steal(PyNumber_Index(value.ptr()));
  if (!integer.is_valid()) throw refuse(slot.dtype == DType::Bool ? "a bool" : "an integer");
  const int64_t n = slot.dtype == DType::U64
                        ? static_cast<int64_t>(PyLong_AsUnsignedLongLong(integer.ptr()))
                        : PyLong_AsLongLong(integer.ptr());
  if ((n == -1 && PyErr_Occurred()) || wrap(slot.dtype, n) != n) {
    PyErr_Clear();
    throw std::invalid_argument(
        cat(signature_.about(slot), "is ", show(integer), ", which does not fit ", slot.dtype));
  }
  return n;
}

void TensorReader::read(const Wish& wish, nb::handle value, Tensor& tensor) {
  admit(wish, value);
  read_memory(wish, value, tensor);
}

void TensorReader::read_memory(const Wish& wish, nb::handle value, Tensor& tensor) {
  const Protocol protocol = protocol_of(value.type());
  if (protocol.is_numpy) {
    read_numpy(wish, value, tensor);
  } else {
    read_dlpack(wish, value, protocol.table, tensor);
  }
  if (protocol.is_immutable) tensor.read_only = !wish.is_new;
  if (!first_) first_ = {value, tensor.device, protocol.table, protocol.is_torch};
}

bool TensorReader::try_read_plain(nb::handle value, Tensor& tensor) {
  const Protocol protocol = protocol_of(value.type());
  if (!protocol.is_torch || protocol.is_doubtful || !protocol.table) return false;
  if (!is_unwatched_) is_unwatched_ = is_surely_unwatched();
  if (!is_unwatched_ || !is_surely_plain(value)) return false;
  DLTensor foreign;
  if (protocol.table->dltensor_from_py_object_no_sync(value.ptr(), &foreign) != 0)
    return PyErr_Clear(), false;
  const auto dtype = dtype_of(foreign.dtype);
  if (!dtype || foreign.ndim > Tensor::kMostAxes || foreign.device.device_type != kDLCUDA)
    return false;
  describe(foreign, *dtype, Device{foreign.device.device_id}, tensor);
  tensor.read_only = false;
  work_in_stream_of(protocol.table, tensor.device);
  if (!first_) first_ = {value, tensor.device, protocol.table, true};
  return true;
}

nb::handle TensorReader::resolved(nb::handle value) {
  if (!protocol_of(value.type()).is_torch || is_surely_plain(value)) return value;
  return kept_.emplace_back(value.attr("resolve_neg")());
}

void TensorReader::admit(const Wish& wish, nb::handle value) {
  const Protocol protocol = protocol_of(value.type());
  if (protocol.is_torch && !is_unwatched_) is_unwatched_ = is_surely_unwatched();
  if (!protocol.is_doubtful && (!protocol.is_torch || (is_unwatched_ && is_surely_plain(value))))
    return;
  const std::string about = wish.about();
  if (!nb::cast<bool>(array_helpers().attr("admit")(value, about))) return;
  if (differentiated_.empty()) about_differentiated_ = about;
  differentiated_.push_back(nb::borrow(value));
}

void TensorReader::note_write(nb::handle value) const {
  if (!protocol_of(value.type()).is_torch) return;
  note_torch_write(value);
  if (!differentiated_.empty())
    torch_helpers().attr("record")(about_differentiated_, differentiated_, value);
}

nb::object TensorReader::allocate(DType dtype, std::span<const int64_t> shape, bool on_gpu) const {
  if (first_ && first_->is_torch && is_unwatched_) {
    nb::object made = try_torch_empty(first_->object.type(), first_->device, dtype, shape);
    if (made.is_valid()) return made;
  }
  nb::list extents;
  for (const int64_t extent : shape) extents.append(extent);
  return first_ ? array_helpers().attr("allocate_like")(first_->object, extents, text(dtype))
                : array_helpers().attr("allocate")(on_gpu, extents, text(dtype));
}

std::optional<Tensor> TensorReader::borrow_bytes(int64_t count) {
  if (!first_ || !first_->table || first_->device.is_host()) return std::nullopt;
  const DLPackManagedTensorAllocator allocator = first_->table->managed_tensor_allocator;
  DLTensor model{nullptr, {kDLCUDA, first_->device.ordinal}, 1, {kDLUInt, 8, 1}, &count, nullptr,
                 0};
  DLManagedTensorVersioned* made = nullptr;
  const auto ignore_error = [](void*, const char*, const char*) {};
  if (!allocator || allocator(&model, &made, nullptr, ignore_error) != 0) return std::nullopt;
  borrowed_.emplace_back(made, made->deleter);
  Tensor bytes{};
  bytes.data = static_cast<std::byte*>(made->dl_tensor.data) + made->dl_tensor.byte_offset;
  bytes.dtype = DType::U8;
  bytes.device = first_->device;
  bytes.rank = 1;
  bytes.shape[0] = count;
  bytes.strides[0] = 1;
  return bytes;
}

void TensorReader::read_dlpack(const Wish& wish, nb::handle value, const DLPackExchangeAPI* table,
                               Tensor& tensor) {
  DLTensor foreign;
  nb::object stream;
  tensor.read_only = false;
  if (table) {
    if (table->dltensor_from_py_object_no_sync(value.ptr(), &foreign) != 0)
      refuse_export(wish, nb::python_error());
  } else {
    if (!nb::hasattr(value, "__dlpack__")) {
      throw ArgumentTypeError(cat(wish.about(), "must be a tensor, not ", type_of(value)));
    }
    const nb::object exported = export_from(wish, value);
    PyObject* capsule = kept_.emplace_back(exported[0]).ptr();
    stream = exported[1];
    const char* name = PyCapsule_GetName(capsule);
    const void* contents = name ? PyCapsule_GetPointer(capsule, name) : nullptr;
    if (!contents) throw ArgumentTypeError(wish.about() + "gave no DLPack capsule");
    if (std::string_view(name) == "dltensor_versioned") {
      const auto& versioned = *static_cast<const DLManagedTensorVersioned*>(contents);
      foreign = versioned.dl_tensor;
      tensor.read_only =
          (versioned.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
    } else {
      foreign = static_cast<const DLManagedTensor*>(contents)->dl_tensor;
    }
  }

  const auto dtype = dtype_of(foreign.dtype);
  if (!dtype) refuse_dtype(wish, value);
  if (foreign.ndim > Tensor::kMostAxes) {
    refuse_rank(wish, foreign.ndim);
  }
  const auto [kind, ordinal] = foreign.device;
  const bool on_gpu = kind == kDLCUDA || kind == kDLCUDAManaged;
  if (!on_gpu && kind != kDLCPU && kind != kDLCUDAHost) {
    throw std::invalid_argument(wish.about() + "is neither on the CPU nor on a CUDA GPU");
  }
  describe(foreign, *dtype, on_gpu ? Device{ordinal} : Device::host(), tensor);

  if (!on_gpu) return;
  if (table) return work_in_stream_of(table, tensor.device);
  has_unknown_queue_ |= stream.is_none();
  work_on(tensor.device,
          stream.is_none() ? nullptr : std::bit_cast<Stream>(nb::cast<uintptr_t>(stream)));
}

void TensorReader::work_in_stream_of(const DLPackExchangeAPI* table, Device device) {
  if (table == asked_table_) return;
  Stream current = nullptr;
  if (table->current_work_stream(kDLCUDA, device.ordinal, &current) != 0) throw nb::python_error();
  asked_table_ = table;
  work_on(device, current);
}

void TensorReader::work_on(Device device, Stream stream) {
  const Queue queue{device, stream};
  if (!queue_) queue_ = queue;
  if (queue != queue_ && std::ranges::count(other_queues_, queue) == 0)
    other_queues_.push_back(queue);
}

void TensorReader::Queue::drain() const {
  const nb::gil_scoped_release unlocked;
  const cuda::InContext in_context(cuda::primary_context(device));
  cuda::driver().synchronize(stream);
}

Stream TensorReader::stream() const {
  for (const Queue& other : other_queues_) other.drain();
  return queue_ ? queue_->stream : nullptr;
}

bool TensorReader::finish() const {
  if (!queue_ || (!has_unknown_queue_ && other_queues_.empty())) return false;
  queue_->drain();
  return true;
}

}  // namespace tw::python
