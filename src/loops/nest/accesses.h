#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// One element that each instance of a statement may touch. An index that is not affine may be
/// anything within the buffer.
struct Access {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr condition;  ///< Of the choices that it is an arm of.
  bool reads, writes;

  bool is_affine() const;
};

/// The write comes first, and is the only access of a reduction to its element. Reads that repeat
/// are left out.
std::vector<Access> accesses_of(const Statement& s);
std::vector<Access> accesses_of(const Statement& s, const Buffer& buffer);

bool reads(const Expr& root, const Buffer& buffer);

/// Where two lists of indices may name one cell.
Expr same_cell(const std::vector<Expr>& a, const std::vector<Expr>& b);

/// A variable for each axis of a buffer, and the values that make those a certain cell.
Vars cell_of(const Buffer& buffer, DType type);
Substitution as_cell(const Vars& cell, const std::vector<Expr>& indices);

/// The cells that these instances of an access may touch, with the loops' variables still in it.
Set touched(const Set& instances, const Access& access, const Vars& cell);

/// The cells that a span may touch, or only those that it may write, in each iteration of its
/// loops.
Set footprint(const Nest& nest, Span span, const Buffer& buffer, const Vars& cell,
              bool only_writes = false);

/// The least span that holds all uses of a buffer, if it has any.
std::optional<Span> uses_of(const Nest& nest, const Buffer& buffer);

}  // namespace tw::loops
