#include "weights.h"

#include <nanobind/stl/string.h>

namespace tw::python {
namespace {

ops::WeightFormat format_of(Object name) {
  const size_t position = position_of(name, ops::kFormatNames);
  if (position == ops::kFormatNames.size()) {
    ops::refuse("unknown format ", nb::repr(name).c_str(), "; the known ones are '",
                join(ops::kFormatNames, "', '"), '\'');
  }
  return static_cast<ops::WeightFormat>(position);
}

ops::ScaleBlock block_of(Object group, ops::WeightFormat format) {
  constexpr std::array<ops::ScaleBlock, 3> kNamed{{{}, {1, ops::ScaleBlock::kAll}, {128, 128}}};
  if (group.is_none()) {
    if (const int own = ops::microblock_of(format); own > 0) return {1, own};
    return {ops::is_interleaved(format) ? 1 : 128, 128};
  }
  if (int columns = 0; nb::try_cast(group, columns) && columns > 0) return {1, columns};
  const size_t position = position_of<3>(group, {"tensor", "row", "block"});
  if (position < kNamed.size()) return kNamed[position];
  ops::refuse("'group' is ", nb::repr(group).c_str(),
              ", but must be a number of weights, 'tensor', 'row' or 'block'");
}

nb::object quantize(Object weight, Object name, Object group) {
  OpCall call;
  const ops::WeightFormat format = format_of(name);
  return call.run([](auto&... all) { ops::quantize(all...); }, nb::none(),
                  call.read("weight", weight), format, block_of(group, format));
}

nb::object dequantize(Object weight, const std::string& dtype, Object out) {
  OpCall call;
  return call.run([](auto&... all) { ops::dequantize(all...); }, out,
                  read_weight(call, "weight", weight), parse_dtype(dtype).value());
}

nb::object quantized_linear(Object x, Object weight, Object bias, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::quantized_linear(all...); }, out, first,
                  read_weight(call, "weight", weight), call.optional("bias", bias));
}

}  // namespace

ops::Weight read_weight(OpCall& call, const std::string& name, Object value) {
  enum Field : uint8_t { Codes, Scales, Format, Depth, Version, GlobalScale, Count };
  if (!nb::isinstance<nb::tuple>(value) || nb::len(value) != Count)
    return {name, call.read(name, value)};
  const auto fields = nb::borrow<nb::tuple>(value);
  const auto field = [&](Field which) { return nb::object(fields[static_cast<size_t>(which)]); };
  if (int version = 0; !nb::try_cast(field(Version), version) || version != 1) {
    ops::refuse('\'', name, "' has version ", nb::repr(field(Version)).c_str(),
                ", which needs a later Tilewright");
  }
  int64_t depth = 0;
  if (!field(Depth).is_none() && !nb::try_cast(field(Depth), depth)) {
    throw ArgumentTypeError(
        cat('\'', name, ".depth' is ", nb::repr(field(Depth)).c_str(), ", but must be an int"));
  }
  return {name,
          {call.read(name + ".codes", field(Codes)), call.read(name + ".scales", field(Scales)),
           format_of(field(Format)), field(Depth).is_none() ? std::nullopt : std::optional(depth),
           call.optional(name + ".global_scale", field(GlobalScale))}};
}

void bind_weights(nb::module_& module) {
  define(module, "quantize", quantize);
  define(module, "dequantize", dequantize);
  define(module, "quantized_linear", quantized_linear);
}

}  // namespace tw::python
