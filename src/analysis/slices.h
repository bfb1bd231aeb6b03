#pragma once

#include <functional>
#include <set>

#include "analysis/facts.h"

/// Program slices, which follow values through names, variables and control flow.
namespace tw {

/// Whether a buffer is one of a thread's own variables or arrays, and not its part of a fragment.
inline bool is_variable(const Buffer& buffer) {
  return buffer.in(Scope::Local) && !buffer->made_from;
}

/// The values in a tree that may depend on some sources. A variable that is set other than by plain
/// stores of the whole block counts as one of them.
class ForwardSlice {
 public:
  ForwardSlice(const Stmt& root, std::function<bool(const Expr&)> is_source);

  /// The part of `e` that is a source, or the source that it follows from; else nothing.
  Expr source_of(const Expr& e) const;
  bool reaches(const Expr& e) const { return bool(source_of(e)); }
  bool reaches(const std::vector<Expr>& any) const;

 private:
  void spread(const Stmt& s, Expr control, const void* loop);
  void mark(const void* id, const Expr& source);

  std::function<bool(const Expr&)> is_source_;
  std::map<const void*, Expr> sources_;  ///< Of names, of variables, and of loops by their jumps.
};

/// The statements that `wanted` picks, as they are, with the control flow around them, the names in
/// their scope, and all that sets the variables which they need.
Stmt backward_slice(const Stmt& body, const std::function<bool(const Stmt&)>& wanted,
                    const Facts& facts);

}  // namespace tw
