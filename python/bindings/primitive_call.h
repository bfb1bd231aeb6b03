#pragma once

#include "kernel.h"
#include "primitives/calls/arguments.h"

namespace tw::python {

/// One call of a device-wide primitive from Python: it reads the arguments, and makes the results.
class PrimitiveCall final : public CallFromPython<primitives::Caller> {
 public:
  /// `results` has what was given for each: None, an array, or a tuple of arrays. They are all
  /// `out` to the user, but for the last.
  PrimitiveCall(std::string_view name, nb::handle results, std::string_view last_result,
                nb::handle scratch, nb::handle target);

  primitives::Sequence sequence(std::string_view name, nb::handle value);

  /// Null for None. It lasts as long as the call.
  const primitives::Sequence* optional(std::string_view name, nb::handle value);

  /// Empty for None.
  primitives::Callback callback(std::string_view name, nb::handle function) const;
  primitives::Operation operation(nb::handle op, nb::handle initial, nb::handle dtype) const;
  primitives::Types types(nb::handle dtype) const;

  /// The only result, or a tuple of them.
  nb::object finish() const;

  Tensor allocate(size_t result, DType dtype, const primitives::Shape& shape, bool on_gpu) override;
  std::optional<Tensor> scratch(int64_t bytes, bool is_simulated) override;

 private:
  Tensor array(std::string_view name, nb::handle value, bool is_new = false);
  Tensor writable(std::string_view name, nb::handle value, bool is_new);
  nb::object make_array(DType dtype, const primitives::Shape& shape, bool on_gpu);
  std::vector<primitives::Number> numbers(std::string_view name, nb::handle values) const;

  std::string_view name_;
  nb::handle given_, scratch_;
  bool has_input_ = false;
  bool has_float64_ = false;
  std::list<primitives::Sequence> optionals_;
  std::vector<nb::object> kept_;
  std::vector<nb::handle> written_;
  std::vector<std::pair<size_t, nb::handle>> made_;  ///< With the numbers of their results.
};

}  // namespace tw::python
