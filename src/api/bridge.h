#pragma once

#include <exception>

#include "ir/function.h"
#include "lower/lower.h"
#include "runtime/argument.h"
#include "tilewright/kernel.h"
#include "tilewright/value.h"

/// Between the public types and the compiler's own.
namespace tilewright {

/// The one friend of the public classes.
struct Bridge {
  template <class Public>
  static auto& impl(const Public& handle) {
    return *handle.impl_;
  }

  template <class Public>
  static auto& trace(const Public& builder) {
    return *builder.trace_;
  }

  template <class Public, class... Fields>
  static Public make(Fields&&... fields) {
    using Impl = typename Public::Impl;
    return Public(std::make_shared<const Impl>(Impl{std::forward<Fields>(fields)...}));
  }
};

/// A number that is larger at each call.
uint64_t tick();

/// No two Values share one.
struct Value::Impl {
  std::vector<tw::Expr> parts;
  std::shared_ptr<const bool> has_ended{};  ///< Of the branch or loop in which it was assigned.
  uint64_t made = tick();
  mutable uint64_t last_read = 0;
};

/// Lasts while the body of a run-time branch or loop is traced.
class ControlScope {
 public:
  enum Kind : uint8_t { Branch, Loop };

  explicit ControlScope(Kind kind);
  ControlScope(const ControlScope&) = delete;
  ControlScope& operator=(const ControlScope&) = delete;
  ~ControlScope();

  /// Throws if a loop's body has left a Value for its next iteration.
  void check() const;

 private:
  std::shared_ptr<bool> outer_;
  Kind kind_;
};

struct Function::Impl {
  tw::Function function;
};

tw::DType internal(DType dtype);
DType published(tw::DType dtype);

tw::SourceLoc internal(const Location& at);
Location published(const tw::SourceLoc& loc);

/// A tuple is a tw::CompileError, except for `parts_of`. With a dtype the value is cast, and a
/// literal is not rounded to float32 on its way.
tw::Expr internal(const Value& value);
tw::Expr internal(const Value& value, tw::DType dtype);
std::vector<tw::Expr> internal(const std::vector<Value>& values);
std::vector<tw::Expr> parts_of(const Value& tuple);
Value published(const tw::Expr& e);
Value tuple_of(const std::vector<tw::Expr>& parts);

tw::Tensor internal(const Array& array);
tw::Options internal(const CompileOptions& options);

const tw::Function& internal(const Function& function);

/// Refuses what is provably wrong, and warns of reads before any write.
Function published(tw::Function function);

/// Tells the user's handler. `warn` first asks the settings, as remarks and the simulator have.
void report(const tw::SourceLoc& at, const std::string& message);
void warn(const tw::SourceLoc& at, const std::string& message);

/// Carries an exception of the user's through the compiler, and past `guarded`.
struct UsersException {
  std::exception_ptr thrown;
};

template <class F>
decltype(auto) calling_user(F f) try {
  return f();
} catch (...) {
  throw UsersException{std::current_exception()};
}

/// Throws the current exception as a public one. A CompileError that has no line gets `at`.
[[noreturn]] void rethrow_published(const tw::SourceLoc& at);

/// Every public function that enters the compiler does so through one of these.
template <class F>
decltype(auto) guarded(F f) try {
  return f();
} catch (...) {
  rethrow_published({});
}

template <class F>
decltype(auto) guarded(const Location& at, F f) try {
  return f();
} catch (...) {
  rethrow_published(internal(at));
}

/// Reports the remarks, and drops the log, which only Python has somewhere to send.
void finish_compiling(const std::vector<tw::Remark>& remarks);

}  // namespace tilewright
