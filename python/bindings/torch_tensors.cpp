#include "torch_tensors.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "memo.h"
#include "support/text.h"

namespace tw::python {
namespace {

/// What `_torch_tensors.insides` gives. An `at::Tensor` is one pointer, to a `TensorImpl`.
struct Insides {
  using AtTensor = const void*;

  struct Functions {
    bool (*is_neg)(const AtTensor&);
    bool (*is_zero)(const AtTensor&);
    bool (*is_inference)(const AtTensor&);
    void (*bump_version)(const AtTensor&);
    bool (*requires_grad)(AtTensor);
    bool (*is_grad_enabled)();
    bool (*is_key_included)(uint16_t);
  } torch;
  std::vector<uint16_t> watching_keys;
  size_t word;
  nb::handle forward_ad, level_name;

  const AtTensor& of(nb::handle tensor) const {
    return reinterpret_cast<const AtTensor*>(tensor.ptr())[word];
  }
};

const std::optional<Insides>& insides() {
  static std::optional<Insides> found;
  static bool was_sought = false;
  if (was_sought) return found;
  if (const nb::handle all = torch_helpers().attr("insides")().release(); !all.is_none()) {
    found = {std::bit_cast<Insides::Functions>(nb::cast<std::array<uintptr_t, 7>>(all[0])),
             nb::cast<std::vector<uint16_t>>(all[1]), nb::cast<size_t>(all[2]), all[3],
             PyUnicode_InternFromString("_current_level")};
  }
  was_sought = true;
  return found;
}

/// What `_torch_tensors.makers` gives. Its objects are kept for good.
struct Makers {
  nb::handle torch, on_cpu, on_gpu, current_gpu;
};

std::optional<Makers> makers_for(nb::handle type) {
  static Memo<std::optional<Makers>> memo;
  return memo.get(type, [&]() -> std::optional<Makers> {
    const nb::handle all = torch_helpers().attr("makers")(type).release();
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

nb::handle torch_helpers() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("tilewright._torch_tensors").release();
  return module;
}

bool is_surely_unwatched() {
  const auto& in = insides();
  if (!in || std::ranges::any_of(in->watching_keys, in->torch.is_key_included)) return false;
  PyObject* level = PyDict_GetItem(in->forward_ad.ptr(), in->level_name.ptr());
  return level != nullptr && PyLong_AsLong(level) < 0;
}

bool is_surely_plain(nb::handle tensor) {
  const auto& in = insides();
  return in && !in->torch.is_neg(in->of(tensor)) && !in->torch.is_zero(in->of(tensor)) &&
         !(in->torch.requires_grad(in->of(tensor)) && in->torch.is_grad_enabled());
}

void note_torch_write(nb::handle tensor) {
  if (const auto& in = insides(); !in) {
    torch_helpers().attr("note_write")(tensor);
  } else if (!in->torch.is_inference(in->of(tensor))) {
    in->torch.bump_version(in->of(tensor));
  }
}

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
