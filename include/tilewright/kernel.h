#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>

#include "tilewright/array.h"
#include "tilewright/errors.h"

namespace tilewright {

/// A finished program, for any target. It never changes, and copies are cheap.
class Function {
 public:
  Function(const Function&) = default;
  Function& operator=(const Function&) = default;

  const std::string& name() const;

 private:
  friend struct Bridge;
  struct Impl;

  explicit Function(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// The program as text, for people.
std::string to_string(const Function& function);

struct CompileOptions {
  bool fast_math = false;      ///< Approximate functions and division; subnormals flush to zero.
  bool exact_float32 = false;  ///< A GPU multiplies float32 tiles exactly instead of in TF32.
};

/// What is passed for one parameter.
struct Argument {
  template <std::convertible_to<Array> T>
  Argument(T&& array) : value(std::in_place_type<Array>, std::forward<T>(array)) {}

  template <Number T>
  Argument(T number)
      : value(std::in_place_index < std::floating_point<T> ? 0
              : std::is_signed_v<T>                        ? 1
                                                           : 2 >,
              number) {}

  std::variant<double, int64_t, uint64_t, Array> value;
};

/// A function that can be called. Copies share their code, and threads may share one.
class Kernel {
 public:
  /// `target` is "cuda", "cpu" or "sim", perhaps with " -arch=sm_80" or the like, and is compiled
  /// for at once. Without it, the settings decide, or else each call's arrays.
  explicit Kernel(const Function& function, const std::string& target = {},
                  const CompileOptions& options = {});

  Kernel(const Kernel&) = default;
  Kernel& operator=(const Kernel&) = default;

  /// The emitted C or CUDA C++: of the variant last compiled for a call, or else the usual one.
  std::string source() const;

  /// Checks the arguments and runs. On a GPU's memory, it returns when the work is queued.
  void call(std::span<const Argument> arguments, Stream stream = nullptr) const;
  void call(std::initializer_list<Argument> arguments, Stream stream = nullptr) const {
    call(std::span(arguments.begin(), arguments.size()), stream);
  }

  template <class... Arguments>
  void operator()(Arguments&&... arguments) const {
    call({Argument(std::forward<Arguments>(arguments))...});
  }

 private:
  struct Impl;

  std::shared_ptr<Impl> impl_;
};

}  // namespace tilewright
