#pragma once

#include <optional>

#include "tilewright/value.h"

namespace tilewright {

class Element;
class Slice;

/// Along one axis: an index, `{start, stop}` for a half-open range, or `{}` for all.
struct Subscript {
  Subscript() = default;

  template <std::convertible_to<Value> T>
  Subscript(const T& index) : start(index) {}
  Subscript(const Value& start, const Value& stop) : start(start), stop(stop) {}

  std::optional<Value> start, stop;
};

/// A tensor or a tile of a program that is being built.
class Buffer {
 public:
  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = default;

  DType dtype() const;
  std::vector<Value> shape() const;

  template <std::convertible_to<Value>... Rest>
  Element operator()(const Operand& first, const Rest&... rest) const;
  Element at(const std::vector<Value>& indices, Location at = {}) const;

  Slice slice(const std::vector<Subscript>& subscripts, Location at = {}) const;

 private:
  friend struct Bridge;
  struct Impl;

  explicit Buffer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// An operand of a tile operation. In a copy, an element stands for the tile that starts there.
class Slice {
 public:
  Slice(const Buffer& whole);
  Slice(const Element& corner);

  Slice(const Slice&) = default;
  Slice& operator=(const Slice&) = default;

 private:
  friend struct Bridge;
  struct Impl;

  explicit Slice(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// A reference to an element. It is read where it becomes a Value, and assignment stores to it.
class Element {
 public:
  Element(const Element&) = default;

  operator Value() const;

  void operator=(const Operand& x) const;
  void operator=(const Element& x) const { *this = Operand(x, x.at_); }
  void operator+=(const Operand& x) const { *this = {Operand(*this, x.at) + x, x.at}; }
  void operator-=(const Operand& x) const { *this = {Operand(*this, x.at) - x, x.at}; }
  void operator*=(const Operand& x) const { *this = {Operand(*this, x.at) * x, x.at}; }
  void operator/=(const Operand& x) const { *this = {Operand(*this, x.at) / x, x.at}; }

 private:
  friend class Buffer;
  friend class Slice;

  Element(const Slice& place, Location at) : place_(place), at_(at) {}

  Slice place_;
  Location at_;
};

template <std::convertible_to<Value>... Rest>
Element Buffer::operator()(const Operand& first, const Rest&... rest) const {
  return at(std::vector<Value>{first.value, rest...}, first.at);
}

}  // namespace tilewright
