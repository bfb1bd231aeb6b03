#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "kernel.h"
#include "ops/operations.h"

namespace tw::python {
namespace {

namespace ops = tilewright::ops;

/// One call of an operation from Python: it reads the arguments, and makes the results.
class OpCall final : public CallFromPython<ops::Caller> {
 public:
  Tensor read(std::string_view name, nb::handle value, bool is_new = false) {
    Tensor tensor;
    reader_.read({[&name] { return cat('\'', name, "' "); }, std::nullopt, is_new}, value, tensor);
    return tensor;
  }

  std::optional<Tensor> optional(std::string_view name, nb::handle value) {
    return value.is_none() ? std::nullopt : std::optional(read(name, value));
  }

  /// Calls an operation whose inputs have been read, and gives its result, or a tuple of them.
  template <class Operation, class... Arguments>
  nb::object run(Operation operation, nb::handle out, const Arguments&... arguments) {
    if ((results[0] = optional("out", out))) written_[count_++] = nb::borrow(out);
    operation(*this, arguments...);
    for (const nb::object& result : std::span(written_).first(count_)) reader_.note_write(result);
    reader_.finish();
    return count_ == 1 ? written_[0] : nb::make_tuple(written_[0], written_[1]);
  }

  Tensor allocate(DType dtype, const ops::Shape& shape) override {
    return read("out", written_.at(count_++) = reader_.allocate(dtype, shape, false), true);
  }

  std::byte* borrow(int64_t bytes, Device /*device*/) override {
    if (const auto borrowed = reader_.borrow_bytes(bytes)) return borrowed->data;
    const nb::object& memory = kept_.emplace_back(reader_.allocate(DType::U8, {&bytes, 1}, true));
    return read("scratch", memory, true).data;
  }

 private:
  std::array<nb::object, 2> written_;
  size_t count_ = 0;
  std::vector<nb::object> kept_;
};

/// The place of a string among some names.
template <size_t kCount>
size_t position_of(nb::handle value, const std::array<std::string_view, kCount>& names) {
  std::string_view name;
  return nb::try_cast(value, name) ? std::ranges::find(names, name) - names.begin() : kCount;
}

ops::Activation activation_of(nb::handle name) {
  constexpr std::array<std::string_view, 4> kNames{"relu", "gelu", "gelu_tanh", "silu"};
  if (name.is_none()) return ops::Activation::None;
  const size_t position = position_of(name, kNames);
  if (position == kNames.size()) {
    ops::refuse("unknown activation ", nb::repr(name).c_str(), "; the known ones are None, '",
                join(kNames, "', '"), '\'');
  }
  return static_cast<ops::Activation>(position + 1);
}

ops::WeightFormat format_of(nb::handle name) {
  const size_t position = position_of<2>(name, {"int4", "fp4"});
  if (position == 2)
    ops::refuse("unknown format ", nb::repr(name).c_str(), "; the known ones are 'int4' and 'fp4'");
  return static_cast<ops::WeightFormat>(position);
}

using Object = nb::handle;
using Pair = std::array<int, 2>;

// A call runs where the first tensor that is read is, so that one is read by itself.

nb::object matmul(Object a, Object b, Object bias, Object activation, Object out,
                  const std::optional<std::array<int, 8>>& tiles) {
  OpCall call;
  const Tensor first = call.read("a", a);
  std::optional<GemmTiling> tiling;
  if (tiles) tiling = std::apply([](auto... sizes) { return GemmTiling{sizes...}; }, *tiles);
  return call.run([](auto&... all) { ops::matmul(all...); }, out, first, call.read("b", b),
                  ops::Extras{call.optional("bias", bias), activation_of(activation)}, tiling);
}

nb::object linear(Object x, Object weight, Object bias, Object activation, Object residual,
                  Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::linear(all...); }, out, first,
                  call.read("weight", weight),
                  ops::Extras{call.optional("bias", bias), activation_of(activation),
                              call.optional("residual", residual)});
}

nb::object grouped_matmul(Object x, Object weight, Object offsets, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::grouped_matmul(all...); }, out, first,
                  call.read("weight", weight), call.read("offsets", offsets));
}

nb::object conv2d(Object x, Object weight, Object bias, Pair stride, Pair padding, Pair dilation,
                  Object activation, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::conv2d(all...); }, out, first,
                  call.read("weight", weight), ops::Sweep{stride, padding, dilation},
                  ops::Extras{call.optional("bias", bias), activation_of(activation)});
}

nb::object scaled_matmul(Object a, Object b, Object a_scale, Object b_scale, Object bias,
                         const std::string& dtype, Object out) {
  OpCall call;
  const Tensor first = call.read("a", a);
  return call.run([](auto&... all) { ops::scaled_matmul(all...); }, out, first, call.read("b", b),
                  call.read("a_scale", a_scale), call.read("b_scale", b_scale),
                  call.optional("bias", bias), parse_dtype(dtype).value());
}

nb::object quantize(Object weight, Object format, int64_t group) {
  OpCall call;
  return call.run([](auto&... all) { ops::quantize(all...); }, nb::none(),
                  call.read("weight", weight), format_of(format), group);
}

nb::object quantized_linear(Object x, Object codes, Object scales, Object format, int64_t depth,
                            Object bias, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  const ops::FourBitWeight weight{call.read("weight.codes", codes),
                                  call.read("weight.scales", scales), format_of(format), depth};
  return call.run([](auto&... all) { ops::quantized_linear(all...); }, out, first, weight,
                  call.optional("bias", bias));
}

bool are_untouched_by_torch(const nb::tuple& values, const nb::dict& named) {
  for (const nb::handle value : values) {
    if (!is_surely_untouched_by_torch(value)) return false;
  }
  for (const auto [name, value] : named) {
    if (!is_surely_untouched_by_torch(value)) return false;
  }
  return true;
}

/// Every argument may be None, so that the operation itself says what is wrong with it.
template <class... Parameters>
void define(nb::module_& module, const char* name, nb::object (*function)(Parameters...)) {
  module.def(name, function, (void(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace

void bind_ops(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("ops");
  define(module, "matmul", matmul);
  define(module, "linear", linear);
  define(module, "grouped_matmul", grouped_matmul);
  define(module, "conv2d", conv2d);
  define(module, "scaled_matmul", scaled_matmul);
  define(module, "quantize", quantize);
  define(module, "quantized_linear", quantized_linear);
  module.def("are_untouched_by_torch", are_untouched_by_torch);
}

}  // namespace tw::python
