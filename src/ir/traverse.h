#pragma once

#include <functional>
#include <map>

#include "ir/stmt.h"

namespace tw {

/// Walks a tree. An override handles the nodes that it cares about and leaves the others to
/// `visit_children`. Children come in the order of evaluation; the variable that a statement
/// defines is not among them, nor is a buffer's shape.
class Visitor {
 public:
  virtual ~Visitor() = default;

  virtual void visit(const Expr& e) { visit_children(e); }
  virtual void visit(const Stmt& s) { visit_children(s); }
  virtual void visit(const Buffer& /*buffer*/) {}

  void visit_children(const Expr& e);
  void visit_children(const Stmt& s);
};

/// Rewrites a tree, in the manner of Visitor. A node whose children are unchanged is kept.
class Mutator {
 public:
  virtual ~Mutator() = default;

  virtual Expr mutate(const Expr& e) { return mutate_children(e); }
  virtual Stmt mutate(const Stmt& s) { return mutate_children(s); }
  virtual Buffer mutate(const Buffer& buffer) { return buffer; }

  Expr mutate_children(const Expr& e);
  Stmt mutate_children(const Stmt& s);
};

/// Calls `f` on every statement or expression in a tree, parents first.
void for_each_stmt(const Stmt& root, const std::function<void(const Stmt&)>& f);
void for_each_expr(const Stmt& root, const std::function<void(const Expr&)>& f);
void for_each_expr(const Expr& root, const std::function<void(const Expr&)>& f);

/// Calls `f` on every statement that is an `Op`.
template <class Op, class F>
void for_each(const Stmt& root, F f) {
  for_each_stmt(root, [&](const Stmt& s) {
    if (const auto* op = s.as<Op>()) f(*op);
  });
}

/// Whether `test` holds anywhere in a tree.
bool any_stmt(const Stmt& root, const std::function<bool(const Stmt&)>& test);
bool any_expr(const Expr& root, const std::function<bool(const Expr&)>& test);

template <class Op>
bool contains(const Stmt& root) {
  return any_stmt(root, [](const Stmt& s) { return s.as<Op>() != nullptr; });
}

inline bool contains(const Stmt& root, Opcode opcode) {
  return any_stmt(root, [&](const Stmt& s) { return is_instruction(s, opcode); });
}
bool uses(const Stmt& s, const Var& var);
bool uses(const Expr& e, const Var& var);
bool reads_memory(const Expr& e);

/// Replaces every statement or expression in a tree by what `f` makes of it, children first.
Stmt rewrite_stmts(const Stmt& root, const std::function<Stmt(const Stmt&)>& f);
Stmt rewrite_exprs(const Stmt& root, const std::function<Expr(const Expr&)>& f);
Expr rewrite_exprs(const Expr& root, const std::function<Expr(const Expr&)>& f);

/// Replaces every statement that is an `Op` by `f(op, statement)`.
template <class Op, class F>
Stmt rewrite(const Stmt& root, F f) {
  return rewrite_stmts(root, [&](const Stmt& s) -> Stmt {
    const auto* op = s.as<Op>();
    return op ? f(*op, s) : s;
  });
}

using Substitution = std::map<Var, Expr>;
Expr substitute(const Expr& root, const Substitution& values);
Stmt substitute(const Stmt& root, const Substitution& values);

using BufferMap = std::map<Buffer, Buffer>;
Stmt replace_buffers(const Stmt& root, const BufferMap& replacements);

/// A copy of a tree in which everything that it defines is new, so that both can be in one program.
Stmt clone(const Stmt& root);

}  // namespace tw
