#include "primitive_call.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

namespace tw::python {
namespace {

using primitives::Sequence;

/// The module `tilewright.primitives._support`, for what is neither common nor hurried.
nb::handle support() {
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("tilewright.primitives._support").release();
  return module;
}

bool is_recipe(nb::handle value) {
  static nb::handle type;
  if (!type.is_valid()) type = nb::object(support().attr("Sequence")).release();
  return value.type().is(type);
}

/// Calls `f` on what is in a tuple and in those within it, on nothing for None, or else on the
/// value itself.
template <class F>
void for_each_part(nb::handle value, F f) {
  if (nb::isinstance<nb::tuple>(value)) {
    for (const nb::handle part : value) for_each_part(part, f);
  } else if (!value.is_none()) {
    f(value);
  }
}

}  // namespace

PrimitiveCall::PrimitiveCall(std::string_view name, nb::handle results,
                             std::string_view last_result, nb::handle scratch, nb::handle target)
    : name_(name), given_(results), scratch_(scratch) {
  if (!target.is_none() && !nb::try_cast(target, this->target))
    throw ArgumentTypeError(cat(name, ": 'target' must be a string, not ", type_of(target)));
  if (this->target == "auto") this->target.clear();
  has_scratch = !scratch.is_none();
  size_t result = 0;
  for (const nb::handle given : nb::borrow<nb::tuple>(results)) {
    const std::string_view role = result + 1 == nb::len(results) ? last_result : "out";
    for_each_part(given, [&](nb::handle part) {
      this->results.at(result).push_back(writable(role, part, false));
    });
    ++result;
  }
}

Tensor PrimitiveCall::writable(std::string_view name, nb::handle value, bool is_new) {
  return array(name, written_.emplace_back(value), is_new);
}

Tensor PrimitiveCall::array(std::string_view name, nb::handle value, bool is_new) {
  Tensor tensor;
  reader_.read({[this, &name] { return cat(name_, ": '", name, "' "); }, std::nullopt, is_new},
               value, tensor);
  // An input says where the call runs, so that a result elsewhere is the one to be blamed.
  if ((name != "out" && name != "count" && !std::exchange(has_input_, true)) || !device)
    device = tensor.device;
  return tensor;
}

Sequence PrimitiveCall::sequence(std::string_view name, nb::handle value) {
  if (nb::isinstance<nb::tuple>(value)) {
    Sequence zip{Sequence::Zip};
    const bool had_float64 = has_float64_;
    for (const nb::handle part : value) zip.parts.push_back(sequence(name, part));
    // Python floats may have come before the array that decides their dtype.
    for (size_t i = 0; has_float64_ && !had_float64 && i < zip.parts.size(); ++i) {
      if (zip.parts[i].kind != Sequence::Array) zip.parts[i] = sequence(name, value[i]);
    }
    return zip;
  }
  if (!is_recipe(value)) {
    const Tensor tensor = array(name, reader_.resolved(value));
    has_float64_ |= tensor.dtype == DType::F64;
    return {Sequence::Array,
            tensor.is_dense()
                ? tensor
                : array(name, kept_.emplace_back(array_helpers().attr("dense")(value)))};
  }
  Sequence made{.kind = static_cast<Sequence::Kind>(nb::cast<int>(value.attr("_kind"))),
                .numbers = numbers(name, value.attr("_numbers")),
                .dtype = parse_dtype(nb::cast<std::string>(value.attr("_dtype"))).value(),
                .length = nb::cast<std::optional<int64_t>>(value.attr("_length")),
                .function = callback("function", value.attr("_function"))};
  if (has_float64_ && nb::cast<bool>(value.attr("_is_weak"))) made.dtype = DType::F64;
  for (const nb::handle part : value.attr("_parts")) made.parts.push_back(sequence(name, part));
  return made;
}

const Sequence* PrimitiveCall::optional(std::string_view name, nb::handle value) {
  return value.is_none() ? nullptr : &optionals_.emplace_back(sequence(name, value));
}

primitives::Callback PrimitiveCall::callback(std::string_view name, nb::handle function) const {
  if (function.is_none()) return nullptr;
  if (PyCallable_Check(function.ptr()) == 0)
    throw ArgumentTypeError(
        cat(name_, ": '", name, "' must be a function, not ", type_of(function)));
  return [function](const std::vector<primitives::Tuple>& arguments) {
    return nb::cast<primitives::Tuple>(support().attr("evaluate")(function, arguments));
  };
}

std::vector<primitives::Number> PrimitiveCall::numbers(std::string_view name,
                                                       nb::handle values) const {
  std::vector<primitives::Number> found;
  for_each_part(values, [&](nb::handle value) {
    const nb::object plain = support().attr("number")(value, cat(name_, ": '", name, "'"));
    int64_t small = 0;
    if (nb::isinstance<nb::float_>(plain)) {
      found.emplace_back(nb::cast<double>(plain));
    } else if (nb::try_cast(plain, small)) {
      found.emplace_back(small);
    } else {
      found.emplace_back(nb::cast<uint64_t>(plain));
    }
  });
  return found;
}

primitives::Types PrimitiveCall::types(nb::handle dtype) const {
  primitives::Types found;
  for_each_part(dtype, [&](nb::handle part) {
    found.push_back(parse_dtype(nb::cast<std::string>(support().attr("dtype_name")(part))).value());
  });
  return found;
}

primitives::Operation PrimitiveCall::operation(nb::handle op, nb::handle initial,
                                               nb::handle dtype) const {
  const bool is_named = nb::isinstance<nb::str>(op) || op.is_none();
  return {is_named ? nb::str(op).c_str() : "", is_named ? nullptr : callback("op", op),
          numbers("init", initial), types(dtype)};
}

nb::object PrimitiveCall::make_array(DType dtype, const primitives::Shape& shape, bool on_gpu) {
  return kept_.emplace_back(reader_.allocate(dtype, shape, on_gpu));
}

Tensor PrimitiveCall::allocate(size_t result, DType dtype, const primitives::Shape& shape,
                               bool on_gpu) {
  return writable("out", made_.emplace_back(result, make_array(dtype, shape, on_gpu)).second, true);
}

/// The arrays' own library is the pool: torch's allocator is ordered by the stream, and NumPy's
/// asks for huge pages.
std::optional<Tensor> PrimitiveCall::scratch(int64_t bytes, bool is_simulated) {
  if (has_scratch) {
    const nb::handle memory = kept_.emplace_back(support().attr("take_scratch")(scratch_, bytes));
    return memory.is_none() ? std::nullopt : std::optional(writable("scratch", memory, false));
  }
  if (bytes == 0 || is_simulated) return std::nullopt;
  if (const auto borrowed = reader_.borrow_bytes(bytes)) return borrowed;
  return array("scratch", make_array(DType::U8, {bytes}, false), true);
}

nb::object PrimitiveCall::finish() const {
  for (const nb::handle value : written_) reader_.note_write(value);
  reader_.finish();
  const auto given = nb::borrow<nb::tuple>(given_);
  if (given.size() == 1 && made_.size() == 1) return nb::borrow(made_[0].second);
  nb::list all;
  for (size_t result = 0; result < given.size(); ++result) {
    nb::list parts;
    for (const auto& [number, made] : made_) {
      if (number == result) parts.append(made);
    }
    all.append(parts.size() == 0   ? nb::object(given[result])
               : parts.size() == 1 ? nb::object(parts[0])
                                   : nb::tuple(parts));
  }
  return all.size() == 1 ? nb::object(all[0]) : nb::tuple(all);
}

}  // namespace tw::python
