#pragma once

#include <functional>
#include <set>

#include "ir/stmt.h"

namespace tw {

/// The buffers that a piece of a program may read and may write.
struct Effects {
  std::set<Buffer> reads, writes;

  bool touches(const Buffer& buffer) const {
    return reads.contains(buffer) || writes.contains(buffer);
  }
  std::set<Buffer> touched() const;
  void add(const Effects& other);
};

/// Taking an element's address counts as reading and writing it; allocating and prefetching count
/// as neither.
Effects effects_of(const Stmt& s);
Effects effects_of(const Expr& e);

/// One load, store or update of an element, or the passing of its address to foreign code.
struct Access {
  Buffer buffer;
  std::vector<Expr> indices;
  bool writes;
  std::optional<BinaryOp> update{};
};

std::vector<Access> accesses_in(const Stmt& s);

/// Whether a statement itself could tell another block or rank, or learn from it, that some memory
/// is ready.
bool may_talk_to_other_blocks(const Stmt& s);

/// Whether a loop body has a `break` or `continue` of its own loop.
bool jumps_out(const Stmt& body);

/// The values in a tree that flow from some sources, directly or through names.
class Taint {
 public:
  Taint(const Stmt& root, std::function<bool(const Expr&)> is_source);
  Taint(const Stmt& root, const Var& source);

  bool reaches(const Expr& e) const;
  bool reaches(const std::vector<Expr>& any) const;

 private:
  std::function<bool(const Expr&)> is_source_;
  std::set<const void*> names_;
};

}  // namespace tw
