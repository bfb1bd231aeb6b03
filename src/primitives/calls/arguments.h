#pragma once

#include <optional>
#include <span>
#include <variant>

#include "driver/caller.h"
#include "primitives/calls/lambda.h"

/// What a front end hands to a device-wide primitive.
namespace tw::primitives {

using Shape = std::vector<int64_t>;
using Number = std::variant<int64_t, uint64_t, double>;

/// Items in memory, or a recipe for them that is fused into the kernels.
struct Sequence {
  enum Kind : uint8_t {
    Array,     ///< Dense. One without axes stands for its value, repeated.
    Counting,  ///< `numbers` are the start and the step.
    Constant,
    Zip,
    Mapped,    ///< `function` of the one part's items.
    Permuted,  ///< The first part at the indices of the second.
  } kind;

  Tensor array{};
  std::vector<Number> numbers{};
  DType dtype = DType::I64;
  std::optional<int64_t> length{};  ///< Without it, as long as the sequences beside it.
  std::vector<Sequence> parts{};
  Callback function{};
};

/// How items are combined: by the operation of a name, part by part, or else by a function.
struct Operation {
  std::string name;
  Callback function{};
  std::vector<Number> initial{};  ///< What goes before the items, if anything.
  Types types{};  ///< Those of the results, unless the given results or the items are to decide.
};

class Caller : public tw::Caller {
 public:
  /// Makes an array for a result that was not given.
  virtual Tensor allocate(size_t result, DType dtype, const Shape& shape, bool on_gpu) = 0;

  /// At least so many bytes, which may be none; or nothing, to have them from the device's pool.
  /// The simulator can tell which of the pool's were never written.
  virtual std::optional<Tensor> scratch(int64_t bytes, bool is_simulated) = 0;

  bool has_scratch = false;      ///< The user has said where scratch memory comes from.
  std::optional<Device> device;  ///< That of some array of the call, if it has one.

  /// The arrays that are given for each result, one for each part of its items.
  std::array<std::vector<Tensor>, 3> results;
};

}  // namespace tw::primitives
