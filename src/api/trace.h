#pragma once

#include <set>

#include "api/bridge.h"
#include "builder/builder.h"
#include "tilewright/builder.h"

namespace tilewright {

/// A program that is being built. Its builder and its buffers share it.
class Trace : public std::enable_shared_from_this<Trace> {
 public:
  Trace(const std::string& name, const Location& at) : builder_(name, internal(at)) {}

  /// Calls `f` on the builder, with all that it does laid at a line of the user's.
  template <class F>
  decltype(auto) step(const Location& at, F f) {
    return guarded(at, [&]() -> decltype(auto) {
      require_alive();
      builder_.at(internal(at));
      try {
        return f(builder_);
      } catch (...) {
        over_ = "has thrown an error, and is of no further use";
        throw;
      }
    });
  }

  /// These are for use within a step.
  void add(tw::Parameter parameter) { parameters_.push_back(std::move(parameter)); }
  void run(const Body& body, const std::vector<tw::Expr>& indices);
  void run_sometimes(const Body& body, const std::vector<tw::Expr>& indices) {
    const ControlScope scope(indices.empty() ? ControlScope::Branch : ControlScope::Loop);
    run(body, indices);
    scope.check();
  }
  void run_in_parallel(const Body& body, const std::vector<tw::Expr>& indices);
  const tw::Buffer& add_reducer(const tw::Buffer& reducer) {
    return *reducers_.insert(reducer).first;
  }
  tw::Expr read(const tw::View& element);
  Function finish();

 private:
  void require_alive() const;

  tw::Builder builder_;
  std::vector<tw::Parameter> parameters_;
  std::set<tw::Var> reads_;
  std::set<tw::Buffer> reducers_;
  bool is_in_parallel_ = false;
  int open_bodies_ = 0;
  const char* over_ = nullptr;  ///< Why it takes no more calls.
};

struct Buffer::Impl {
  std::shared_ptr<Trace> trace;
  tw::Buffer buffer;
};

struct Slice::Impl {
  std::shared_ptr<Trace> trace;
  tw::View view;
};

inline const tw::View& internal(const Slice& slice) { return Bridge::impl(slice).view; }

tw::Builder::Atomic atomic_of(Atomic op);

/// `value` in the dtype of a slice.
tw::Expr fitted(const Value& value, const Slice& to);

}  // namespace tilewright
