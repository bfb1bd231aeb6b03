#pragma once

#include "primitives/parts/script.h"

namespace tw::primitives {

/// A tile of tuples: views of one shape, one for each part.
using Views = std::vector<View>;

/// A script for an operation on these tiles: the block's, or each thread's if they are its own.
Script script_for(Builder& builder, std::string_view what, const std::vector<Views>& operands);

/// Has the compiler refuse these values if they differ between threads that share the work.
void require_uniform(Script& s, const Tuple& values);

/// Refuses a tile that cannot hold every index of a line.
void require_indices(const View& indices, int64_t length);

/// A tile as so many lines along one of its axes, in memory that any thread can index. A fragment
/// has a copy there, which `read` fills and `commit` copies back.
class Lines {
 public:
  Lines(Script& s, std::string_view role, const Views& tile, int axis);

  /// All elements as lines of one: the result of a reduction, with or without that axis.
  Lines(Script& s, std::string_view role, const Views& tile);

  /// Fresh memory.
  Lines(Script& s, const std::string& name, const Types& types, int64_t count, int64_t length);

  int64_t count() const;
  int64_t length() const { return axis_ < 0 ? 1 : shape_[axis_]; }
  Types types() const;

  Tuple at(const Expr& line, const Expr& i) const;
  void put(const Expr& line, const Expr& i, const Tuple& item) const;

  const Lines& read() const;
  void commit() const;

  /// Refuses a tile that has other lines than `source`; or other ones, or ones of another length.
  void require_lines_of(const Lines& source) const;
  void require_shape_of(const Lines& source) const;

 private:
  std::vector<Expr> indices(const Region& region, const Expr& line, const Expr& i) const;
  std::vector<int64_t> other_axes() const;
  [[noreturn]] void mismatch(const Lines& source) const;

  Script& s_;
  std::string role_;
  std::vector<int64_t> shape_;
  int axis_ = -1;
  std::vector<Region> parts_;
  std::vector<std::pair<View, View>> copies_;  ///< Each fragment, and its copy.
};

}  // namespace tw::primitives
