#pragma once

#include "primitives/calls/library.h"
#include "primitives/device/program.h"

namespace tw::primitives {

/// One call of a primitive. It gathers the arguments, and a key that says all else that the program
/// depends on. The program is written only if no kernel has that key, so arguments are known to it
/// by handles, which give their symbols while it is being written.
///
/// Wrong arguments are a std::invalid_argument or an ArgumentTypeError.
class Job {
 public:
  struct Scalar {
    const Job* job;
    size_t parameter;
    int64_t factor = 1;

    Expr operator()() const;
  };

  struct Input {
    std::string name;
    Types types;
    std::optional<Shape> shape;  ///< A sequence without an end has none.
    std::function<Tuple(Program&, const Expr& i)> read;
    Scalar count{};  ///< Of all its items.

    int64_t size() const;
    Items operator()(Program& p) const;
  };

  struct Output {
    const Job* job;
    size_t first;  ///< Its first parameter.
    size_t parts;
    int64_t size;

    Columns operator()() const;
  };

  /// What an input may be, beyond a sequence of one axis that no result overlaps.
  struct Leeway {
    bool has_rows = false;
    bool in_place = false;                ///< A result may be the very same array.
    bool may_be_single = false;           ///< Constants alone are one item, without axes.
    const Sequence* companion = nullptr;  ///< It has this one's shape, if none of its own.
  };

  Job(std::string_view name, Caller& caller);

  const Tuning& tuning() const { return library_.tuning; }

  Input input(std::string_view name, const Sequence& sequence, Leeway leeway);
  Input input(std::string_view name, const Sequence& sequence) { return input(name, sequence, {}); }

  /// An input that must not be tuples.
  Input numbers(std::string_view name, const Sequence& sequence, Leeway leeway);

  /// An input that has, or takes on, the shape of another.
  Input beside(const Input& leader, std::string_view name, const Sequence& sequence);

  /// The caller's arrays for a result, or else new ones. Given ones may have `any_length`.
  Output output(size_t result, std::string_view name, const Types& types, const Shape& shape,
                bool any_length = false);

  /// The types of those arrays if they are given, else `asked` if any are, else `natural`.
  Types result_types(size_t result, const Types& asked, const Types& natural) const;

  Scalar scalar(std::string_view name, DType type, const Number& value);

  /// An int64. `stride` tells the program too whether rows so long start on whole vectors.
  Scalar size(int64_t value) { return scalar("n", DType::I64, value); }
  Scalar stride(int64_t value);

  Lambda trace(std::string_view role, const Callback& function,
               const std::vector<Types>& parameters);
  Lambda trace_test(std::string_view role, const Callback& function,
                    const std::vector<Types>& parameters);

  /// A value on which the program may depend.
  template <class T>
  T fixed(const T& value) {
    if constexpr (std::convertible_to<T, std::string_view>) {
      fixed(std::string_view(value).size());
      key_ += value;
    } else if constexpr (requires { value.begin(); }) {
      fixed(value.size());
      for (const auto& item : value) fixed(item);
    } else {
      const auto number = static_cast<int64_t>(value);
      key_.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    return value;
  }

  void run(const std::function<void(Program&)>& write);

  template <class Error = std::invalid_argument, class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw Error(cat(name_, ": ", parts...));
  }

 private:
  enum class Use : uint8_t { Scalar, Read, Gathered, Overwritable, Written };
  struct Slot {
    std::string name;
    DType dtype;
    Use use;
  };

  Input walk(const std::string& name, const Sequence& sequence, Use use);
  Input generate(const std::string& name, const Sequence& sequence);
  std::optional<Shape> common_shape(const Input& a, const Input& b) const;
  size_t add(const std::string& name, const Tensor& array, Use use);
  void check_overlaps() const;
  std::byte* checked(const Tensor& scratch, int64_t bytes, Device device) const;
  std::unique_ptr<CompiledKernel> make(const std::function<void(Program&)>& write);

  std::string_view name_;
  Caller& caller_;
  Library& library_;
  std::string key_;
  std::vector<Slot> slots_;
  std::vector<Argument> arguments_;
  std::vector<Parameter> parameters_;  ///< While the program is being written.
};

std::string to_string(const Shape& shape);

/// With the fewest digits that tell it from other numbers.
std::string digits_of(const Number& number);

}  // namespace tw::primitives
