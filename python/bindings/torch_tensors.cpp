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
    bool (*is_key_excluded)(uint16_t);
  } torch;
  std::vector<uint16_t> watching_keys;
  uint16_t autocast_key;
  size_t word;
  nb::handle forward_ad, dtype, level_name;

  const AtTensor& of(nb::handle tensor) const {
    return reinterpret_cast<const AtTensor*>(tensor.ptr())[word];
  }
};

const std::optional<Insides>& insides() {
  static std::optional<Insides> found;
  static bool was_sought = false;
  if (was_sought) return found;
  if (const nb::handle all = torch_helpers().attr("insides")().release(); !all.is_none()) {
    found = {std::bit_cast<Insides::Functions>(nb::cast<std::array<uintptr_t, 8>>(all[0])),
             nb::cast<std::vector<uint16_t>>(all[1]),
             nb::cast<uint16_t>(all[2]),
             nb::cast<size_t>(all[3]),
             all[4],
             all[5],
             PyUnicode_InternFromString("_current_level")};
  }
  was_sought = true;
  return found;
}

/// What `_torch_tensors.makers` gives. Its objects are kept for good.
struct Makers {
  nb::handle torch, on_cpu, on_gpu;
  int8_t (*current_gpu)();
};

std::optional<Makers> makers_for(nb::handle type) {
  static Memo<std::optional<Makers>> memo;
  return memo.get(type, [&]() -> std::optional<Makers> {
    const nb::handle all = torch_helpers().attr("makers")(type).release();
    if (all.is_none()) return std::nullopt;
    return Makers{all[0], all[1], all[2], std::bit_cast<int8_t (*)()>(nb::cast<uintptr_t>(all[3]))};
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

/// The arguments of a maker, if the strides fit. Those of recent calls are kept.
nb::object request_for(std::span<const int64_t> shape, nb::handle dtype) {
  struct Recent {
    std::vector<int64_t> shape;
    nb::handle dtype;
    nb::object request;
  };
  static auto& all = *new std::array<Recent, 61>;
  size_t hash = 0;
  for (const int64_t extent : shape) hash = hash * 31 + extent;
  Recent& recent = all[hash % all.size()];
  if (recent.dtype.is(dtype) && std::ranges::equal(recent.shape, shape)) return recent.request;

  std::array<int64_t, Tensor::kMostAxes> strides{};
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    if (__builtin_mul_overflow(step, std::max<int64_t>(shape[axis], 1), &step)) return {};
  }
  nb::object request =
      nb::make_tuple(tuple_of(shape), tuple_of(std::span(strides).first(shape.size())), dtype);
  recent = {{shape.begin(), shape.end()}, dtype, request};
  return request;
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

bool is_surely_plain_but_for_autograd(nb::handle tensor) {
  const auto& in = insides();
  return in && !in->torch.is_neg(in->of(tensor)) && !in->torch.is_zero(in->of(tensor));
}

bool is_surely_plain(nb::handle tensor) {
  const auto& in = insides();
  return in && !(in->torch.requires_grad(in->of(tensor)) && in->torch.is_grad_enabled()) &&
         is_surely_plain_but_for_autograd(tensor);
}

bool is_autocasting() {
  const Insides& in = insides().value();
  return !in.torch.is_key_excluded(in.autocast_key);
}

bool is_torch_dtype(nb::handle value) { return insides() && value.type().is(insides()->dtype); }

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
  if (!device.is_host() && (!makers->current_gpu || makers->current_gpu() != device.ordinal))
    return {};
  const nb::object request = request_for(shape, torch_dtype(*makers, dtype));
  if (!request.is_valid()) return {};
  const nb::handle make = device.is_host() ? makers->on_cpu : makers->on_gpu;
  PyObject* made = PyObject_CallObject(make.ptr(), request.ptr());
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

}  // namespace tw::python
