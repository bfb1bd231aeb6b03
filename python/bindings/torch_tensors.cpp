#include "torch_tensors.h"

#include <algorithm>

#include "arguments.h"
#include "memo.h"

namespace tw::python {
namespace {

/// What `_arrays.torch_makers` gives. Its objects are kept for good.
struct Makers {
  nb::handle torch, on_cpu, on_gpu, current_gpu;
};

std::optional<Makers> makers_for(nb::handle type) {
  static Memo<std::optional<Makers>> memo;
  return memo.get(type, [&]() -> std::optional<Makers> {
    const nb::handle all = array_helpers().attr("torch_makers")(type).release();
    if (all.is_none()) return std::nullopt;
    return Makers{all[0], all[1], all[2], all[3]};
  });
}

nb::handle torch_dtype(const Makers& makers, DType dtype) {
  static std::array<nb::handle, static_cast<size_t>(DType::TensorMap)> known;
  nb::handle& own = known.at(static_cast<size_t>(dtype));
  if (!own.is_valid()) own = nb::getattr(makers.torch, text(dtype).c_str()).release();
  return own;
}

nb::object tuple_of(std::span<const int64_t> numbers) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(numbers); ++i)
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
  return tuple;
}

}  // namespace

nb::object try_torch_empty(nb::handle type, Device device, DType dtype,
                           std::span<const int64_t> shape) {
  const std::optional<Makers> makers = makers_for(type);
  if (!makers || shape.size() > Tensor::kMostAxes) return {};
  if (!device.is_host() && nb::cast<int>(makers->current_gpu()) != device.ordinal) return {};
  std::array<int64_t, Tensor::kMostAxes> strides{};
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    if (__builtin_mul_overflow(step, std::max<int64_t>(shape[axis], 1), &step)) return {};
  }
  const nb::handle make = device.is_host() ? makers->on_cpu : makers->on_gpu;
  return make(tuple_of(shape), tuple_of(std::span(strides).first(shape.size())),
              torch_dtype(*makers, dtype));
}

}  // namespace tw::python
