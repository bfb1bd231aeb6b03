/// Values as containers. Their arithmetic is in arithmetic.cpp.

#include "tilewright/value.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "api/bridge.h"
#include "ir/operators.h"

namespace tilewright {
namespace {

thread_local std::shared_ptr<bool> innermost_scope;

struct OpenLoop {
  uint64_t began;
  bool carries = false;  ///< It has read an older Value, and then assigned to it.
};

thread_local std::vector<OpenLoop> open_loops;

const auto& read(const Value& value) {
  const auto& impl = Bridge::impl(value);
  std::atomic_ref(impl.last_read) = tick();
  return impl;
}

const std::vector<tw::Expr>& all_parts(const Value& value) {
  const auto& impl = read(value);
  if (impl.has_ended && *impl.has_ended) {
    throw tw::CompileError({},
                           "this Value was assigned to inside a run-time branch or loop that has ",
                           "ended; for a value that changes at run time, use Builder::variable");
  }
  return impl.parts;
}

const tw::Expr& only_part(const Value& value) {
  if (value.size() != 1) {
    throw tw::CompileError({}, "expected a number, but got a tuple of ", value.size(),
                           "; pick a part with []");
  }
  return all_parts(value).front();
}

}  // namespace

uint64_t tick() {
  static std::atomic<uint64_t> clock = 0;
  return ++clock;
}

ControlScope::ControlScope(Kind kind)
    : outer_(std::exchange(innermost_scope, std::make_shared<bool>())), kind_(kind) {
  if (kind == Loop) open_loops.push_back({tick()});
}

ControlScope::~ControlScope() {
  *std::exchange(innermost_scope, outer_) = true;
  if (kind_ == Loop) open_loops.pop_back();
}

void ControlScope::check() const {
  if (kind_ != Loop || !open_loops.back().carries) return;
  throw tw::CompileError(
      {},
      "a Value is read and then assigned to in this loop, but the next iteration would not see the "
      "change; for a value that changes at run time, use Builder::variable");
}

Value::Value(const Value& other)
    : impl_(std::make_shared<const Impl>(Impl{read(other).parts, other.impl_->has_ended})) {}

Value::Value(std::initializer_list<Value> parts) {
  Impl all;
  for (const Value& part : parts) {
    const std::vector<tw::Expr> more = guarded([&] { return all_parts(part); });
    all.parts.insert(all.parts.end(), more.begin(), more.end());
  }
  impl_ = std::make_shared<const Impl>(std::move(all));
}

Value& Value::operator=(const Value& other) & {
  if (this == &other) return *this;
  for (OpenLoop& loop : open_loops)
    loop.carries |= impl_->made < loop.began && loop.began < impl_->last_read;
  const auto& has_ended = read(other).has_ended;
  const bool is_spoilt = has_ended && *has_ended;
  impl_ = std::make_shared<const Impl>(
      Impl{other.impl_->parts, is_spoilt || !innermost_scope ? has_ended : innermost_scope});
  return *this;
}

Value Value::integer(DType dtype, int64_t number) {
  return published(tw::constant(internal(dtype), number));
}

Value Value::real(double number) { return published(tw::float_literal(number)); }

int Value::size() const { return static_cast<int>(impl_->parts.size()); }

Value Value::operator[](int part) const {
  if (part < 0 || part >= size())
    throw ArgumentError(tw::cat("there is no part ", part, " in a tuple of ", size()));
  return Bridge::make<Value>(std::vector{read(*this).parts[part]}, impl_->has_ended);
}

DType Value::dtype() const {
  return guarded([&] { return published(internal(*this).dtype()); });
}

std::string to_string(const Value& value) {
  const std::string parts = tw::join(parts_of(value));
  return value.size() == 1 ? parts : tw::cat('(', parts, ')');
}

tw::Expr internal(const Value& value) { return only_part(value); }

tw::Expr internal(const Value& value, tw::DType dtype) {
  const tw::Expr& e = only_part(value);
  return tw::cast(dtype, e.as<tw::FloatImm>() ? tw::cast(tw::DType::F64, e) : e);
}

std::vector<tw::Expr> internal(const std::vector<Value>& values) {
  std::vector<tw::Expr> exprs;
  for (const Value& value : values) exprs.push_back(internal(value));
  return exprs;
}

std::vector<tw::Expr> parts_of(const Value& tuple) { return all_parts(tuple); }

Value published(const tw::Expr& e) { return tuple_of({e}); }

Value tuple_of(const std::vector<tw::Expr>& parts) { return Bridge::make<Value>(parts); }

}  // namespace tilewright
