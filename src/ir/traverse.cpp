#include "ir/traverse.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ir/operators.h"

namespace tw {
namespace {

template <class Op, class T>
constexpr bool kIs = std::is_same_v<std::remove_const_t<Op>, T>;

/// Calls `f` on a field, or on each expression, statement and buffer within it.
template <class Field, class F>
void each_leaf(Field& field, F& f) {
  if constexpr (kIs<Field, Region>) {
    if (field.buffer) f(field.buffer);
    each_leaf(field.origin, f);
  } else if constexpr (requires { field.begin(); }) {
    for (auto& item : field) f(item);
  } else if (field) {
    f(field);
  }
}

/// The one list of every statement's children, for reading and for rewriting.
template <class Op, class F>
void each_child(Op& op, F f) {
  const auto fields = [&](auto&... field) { (each_leaf(field, f), ...); };
  if constexpr (kIs<Op, Block>) fields(op.stmts);
  if constexpr (kIs<Op, Let>) fields(op.value);
  if constexpr (kIs<Op, Allocate>) fields(op.buffer, op.over);
  if constexpr (kIs<Op, Store>) fields(op.indices, op.value, op.buffer);
  if constexpr (kIs<Op, Update>) fields(op.indices, op.value, op.expected, op.buffer, op.previous);
  if constexpr (kIs<Op, If>) fields(op.condition, op.then_body, op.else_body);
  if constexpr (kIs<Op, For>) fields(op.extent, op.body);
  if constexpr (kIs<Op, While>) fields(op.condition, op.body);
  if constexpr (kIs<Op, Jump>) fields();
  if constexpr (kIs<Op, Parallel>) fields(op.extents, op.body);
  if constexpr (kIs<Op, Copy>)
    fields(op.source, op.destination, op.barrier, op.multicast_rank, op.cache_policy);
  if constexpr (kIs<Op, Fill>) fields(op.value, op.destination);
  if constexpr (kIs<Op, Gemm>) fields(op.clear, op.a, op.b, op.c, op.metadata);
  if constexpr (kIs<Op, Instruction>) fields(op.operands, op.completes, op.reads);
  if constexpr (kIs<Op, Async>) fields(op.operation);
  if constexpr (kIs<Op, Await>) fields(op.operands, op.accumulators);
  if constexpr (kIs<Op, Pipe>) fields(op.barriers);
  if constexpr (kIs<Op, Handover>) fields(op.pipe, op.slot);
  if constexpr (kIs<Op, WarpRole>) fields(op.body);
  if constexpr (kIs<Op, TileLoop>) fields(op.mailbox, op.body);
  if constexpr (kIs<Op, Call>) fields(op.arguments, op.result);
  if constexpr (kIs<Op, Print>) fields(op.values);
  if constexpr (kIs<Op, Kernel>) fields(op.grid, op.share.iterations, op.body);
  if constexpr (kIs<Op, MakeTensorMap>) fields(op.tensor, op.extents, op.byte_strides);
  if constexpr (kIs<Op, Launch>) fields(op.grid, op.body);
}

template <class F>
auto dispatch(const Stmt& s, F f) {
  switch (s.kind()) {
    case StmtKind::Block: return f(*s.as<Block>());
    case StmtKind::Let: return f(*s.as<Let>());
    case StmtKind::Allocate: return f(*s.as<Allocate>());
    case StmtKind::Store: return f(*s.as<Store>());
    case StmtKind::Update: return f(*s.as<Update>());
    case StmtKind::If: return f(*s.as<If>());
    case StmtKind::For: return f(*s.as<For>());
    case StmtKind::While: return f(*s.as<While>());
    case StmtKind::Jump: return f(*s.as<Jump>());
    case StmtKind::Parallel: return f(*s.as<Parallel>());
    case StmtKind::Copy: return f(*s.as<Copy>());
    case StmtKind::Fill: return f(*s.as<Fill>());
    case StmtKind::Gemm: return f(*s.as<Gemm>());
    case StmtKind::Instruction: return f(*s.as<Instruction>());
    case StmtKind::Async: return f(*s.as<Async>());
    case StmtKind::Await: return f(*s.as<Await>());
    case StmtKind::Pipe: return f(*s.as<Pipe>());
    case StmtKind::Handover: return f(*s.as<Handover>());
    case StmtKind::WarpRole: return f(*s.as<WarpRole>());
    case StmtKind::TileLoop: return f(*s.as<TileLoop>());
    case StmtKind::Call: return f(*s.as<Call>());
    case StmtKind::Print: return f(*s.as<Print>());
    case StmtKind::Kernel: return f(*s.as<Kernel>());
    case StmtKind::MakeTensorMap: return f(*s.as<MakeTensorMap>());
    case StmtKind::Launch: return f(*s.as<Launch>());
  }
  throw InternalError("a statement of unknown kind");
}

/// `rewritten` is still only started if it is the same kind of operation, after any new names.
Stmt start_again(const Stmt& start, const Stmt& rewritten) {
  std::vector<Stmt> stmts = statements(rewritten);
  const auto is_name = [](const Stmt& s) { return s.as<Let>() != nullptr; };
  if (stmts.empty() || stmts.back().kind() != start.as<Async>()->operation.kind() ||
      !std::all_of(stmts.begin(), stmts.end() - 1, is_name))
    return rewritten;
  stmts.back() = {start.loc(), Async{stmts.back()}};
  return block(stmts);
}

/// Mutates children in place, and remembers whether any changed.
class ChildMutator {
 public:
  explicit ChildMutator(Mutator& mutator) : mutator_(mutator) {}

  template <class Child>
  void operator()(Child& child) {
    Child result = mutator_.mutate(child);
    changed_ |= result.id() != child.id();
    child = std::move(result);
  }

  template <class Child>
  Child of(Child child) {
    (*this)(child);
    return child;
  }

  bool changed() const { return changed_; }

 private:
  Mutator& mutator_;
  bool changed_ = false;
};

class ExprRewriter final : public Mutator {
 public:
  explicit ExprRewriter(const std::function<Expr(const Expr&)>& f) : f_(f) {}
  using Mutator::mutate;
  Expr mutate(const Expr& e) override { return f_(mutate_children(e)); }

 private:
  const std::function<Expr(const Expr&)>& f_;
};

class ExprWalker final : public Visitor {
 public:
  explicit ExprWalker(const std::function<void(const Expr&)>& f) : f_(f) {}
  using Visitor::visit;
  void visit(const Expr& e) override {
    f_(e);
    visit_children(e);
  }

 private:
  const std::function<void(const Expr&)>& f_;
};

std::function<Expr(const Expr&)> lookup(const Substitution& values) {
  return [&values](const Expr& e) {
    if (!e.as<Variable>()) return e;
    const auto found = values.find(Var::from(e));
    return found == values.end() ? e : found->second;
  };
}

}  // namespace

void Visitor::visit_children(const Expr& e) {
  const auto access = [&](const auto& op) {
    for (const Expr& index : op.indices) visit(index);
    visit(op.buffer);
  };
  switch (e.kind()) {
    case ExprKind::IntImm:
    case ExprKind::FloatImm:
    case ExprKind::Variable: return;
    case ExprKind::Cast: return visit(e.as<Cast>()->value);
    case ExprKind::Bitcast: return visit(e.as<Bitcast>()->value);
    case ExprKind::Unary: return visit(e.as<Unary>()->value);
    case ExprKind::Broadcast: return visit(e.as<Broadcast>()->value);
    case ExprKind::Binary: visit(e.as<Binary>()->a); return visit(e.as<Binary>()->b);
    case ExprKind::Rounded:
      for (const Expr& operand : e.as<Rounded>()->operands) visit(operand);
      return;
    case ExprKind::Select:
      visit(e.as<Select>()->condition);
      visit(e.as<Select>()->if_true);
      return visit(e.as<Select>()->if_false);
    case ExprKind::Load: return access(*e.as<Load>());
    case ExprKind::Address: return access(*e.as<Address>());
  }
}

void Visitor::visit_children(const Stmt& s) {
  if (!s) return;
  dispatch(s, [&](const auto& op) { each_child(op, [&](const auto& child) { visit(child); }); });
}

Expr Mutator::mutate_children(const Expr& e) {
  ChildMutator child(*this);
  const auto access = [&](auto op) {
    each_leaf(op.indices, child);
    child(op.buffer);
    return op;
  };
  switch (e.kind()) {
    case ExprKind::IntImm:
    case ExprKind::FloatImm:
    case ExprKind::Variable: return e;
    case ExprKind::Cast: {
      const Expr value = child.of(e.as<Cast>()->value);
      return child.changed() ? cast(e.dtype(), value) : e;
    }
    case ExprKind::Bitcast: {
      const Expr value = child.of(e.as<Bitcast>()->value);
      return child.changed() ? bitcast(e.dtype(), value) : e;
    }
    case ExprKind::Unary: {
      const Expr value = child.of(e.as<Unary>()->value);
      return child.changed() ? unary(e.as<Unary>()->op, value) : e;
    }
    case ExprKind::Broadcast: {
      const Expr value = child.of(e.as<Broadcast>()->value);
      return child.changed() ? broadcast(value, e.type().lanes) : e;
    }
    case ExprKind::Binary: {
      const Expr a = child.of(e.as<Binary>()->a);
      const Expr b = child.of(e.as<Binary>()->b);
      return child.changed() ? binary(e.as<Binary>()->op, a, b) : e;
    }
    case ExprKind::Rounded: {
      Rounded op = *e.as<Rounded>();
      each_leaf(op.operands, child);
      return child.changed() ? rounded(op.op, op.rounding, std::move(op.operands)) : e;
    }
    case ExprKind::Select: {
      const Expr condition = child.of(e.as<Select>()->condition);
      const Expr if_true = child.of(e.as<Select>()->if_true);
      const Expr if_false = child.of(e.as<Select>()->if_false);
      return child.changed() ? select(condition, if_true, if_false) : e;
    }
    case ExprKind::Load: {
      Load op = access(*e.as<Load>());
      return child.changed() ? load(op.buffer, std::move(op.indices), e.type().lanes) : e;
    }
    case ExprKind::Address: {
      Address op = access(*e.as<Address>());
      return child.changed() ? address(op.buffer, std::move(op.indices)) : e;
    }
  }
  throw InternalError("an expression of unknown kind");
}

Stmt Mutator::mutate_children(const Stmt& s) {
  if (!s) return s;
  return dispatch(s, [&]<class Op>(Op op) -> Stmt {
    ChildMutator child(*this);
    each_child(op, std::ref(child));
    if (!child.changed()) return s;
    if constexpr (kIs<Op, Block>) {
      return block(op.stmts);
    } else if constexpr (kIs<Op, Async>) {
      return start_again(s, op.operation);
    } else {
      return {s.loc(), std::move(op)};
    }
  });
}

void for_each_stmt(const Stmt& root, const std::function<void(const Stmt&)>& f) {
  struct Walker final : Visitor {
    const std::function<void(const Stmt&)>* f = nullptr;
    void visit(const Expr& /*e*/) override {}
    void visit(const Stmt& s) override {
      if (s) (*f)(s);
      visit_children(s);
    }
  } walker;
  walker.f = &f;
  walker.visit(root);
}

void for_each_expr(const Stmt& root, const std::function<void(const Expr&)>& f) {
  ExprWalker(f).visit(root);
}

void for_each_expr(const Expr& root, const std::function<void(const Expr&)>& f) {
  ExprWalker(f).visit(root);
}

bool any_stmt(const Stmt& root, const std::function<bool(const Stmt&)>& test) {
  bool found = false;
  for_each_stmt(root, [&](const Stmt& s) { found = found || test(s); });
  return found;
}

bool any_expr(const Expr& root, const std::function<bool(const Expr&)>& test) {
  struct Finder final : Visitor {
    const std::function<bool(const Expr&)>* test = nullptr;
    bool found = false;

    using Visitor::visit;
    void visit(const Expr& e) override {
      found = found || (*test)(e);
      if (!found) visit_children(e);
    }
  } finder;
  finder.test = &test;
  finder.visit(root);
  return finder.found;
}

bool uses(const Stmt& s, const Var& var) {
  bool found = false;
  for_each_expr(s, [&](const Expr& e) { found = found || e.same_as(var); });
  return found;
}

bool uses(const Expr& e, const Var& var) {
  return any_expr(e, [&](const Expr& part) { return part.same_as(var); });
}

bool reads_memory(const Expr& e) {
  return any_expr(e, [](const Expr& part) { return part.as<Load>() != nullptr; });
}

Stmt rewrite_stmts(const Stmt& root, const std::function<Stmt(const Stmt&)>& f) {
  struct Rewriter final : Mutator {
    const std::function<Stmt(const Stmt&)>* f = nullptr;
    Expr mutate(const Expr& e) override { return e; }
    Stmt mutate(const Stmt& s) override {
      Stmt result = mutate_children(s);
      // A block that shrank to one statement gives a statement that has had its turn.
      if (!result || result.kind() != s.kind()) return result;
      return (*f)(result);
    }
  } rewriter;
  rewriter.f = &f;
  return rewriter.mutate(root);
}

Stmt rewrite_exprs(const Stmt& root, const std::function<Expr(const Expr&)>& f) {
  return ExprRewriter(f).mutate(root);
}

Expr rewrite_exprs(const Expr& root, const std::function<Expr(const Expr&)>& f) {
  return ExprRewriter(f).mutate(root);
}

Expr substitute(const Expr& root, const Substitution& values) {
  return rewrite_exprs(root, lookup(values));
}

Stmt substitute(const Stmt& root, const Substitution& values) {
  return rewrite_exprs(root, lookup(values));
}

Stmt replace_buffers(const Stmt& root, const BufferMap& replacements) {
  struct Replacer final : Mutator {
    const BufferMap* replacements = nullptr;
    using Mutator::mutate;
    Buffer mutate(const Buffer& buffer) override {
      const auto found = replacements->find(buffer);
      return found == replacements->end() ? buffer : found->second;
    }
  } replacer;
  replacer.replacements = &replacements;
  return replacer.mutate(root);
}

Stmt clone(const Stmt& root) {
  Substitution vars;
  BufferMap buffers;
  const auto renew = [&](Var& var) {
    const Var old = std::exchange(var, Var(var.name(), var.type()));
    vars[old] = var;
  };
  const Stmt redefined = rewrite_stmts(root, [&](const Stmt& s) -> Stmt {
    if (const auto* op = s.as<Allocate>()) {
      const Buffer& twin = buffers[op->buffer] = Buffer(*op->buffer);
      if (twin->fragment) buffers[op->buffer.registers()] = twin.registers();
    }
    if (const auto* op = s.as<Let>()) {
      Let let = *op;
      renew(let.var);
      return {s.loc(), let};
    }
    if (const auto* op = s.as<For>()) {
      For loop = *op;
      renew(loop.var);
      return {s.loc(), loop};
    }
    if (const auto* op = s.as<Parallel>()) {
      Parallel loop = *op;
      for (Var& var : loop.vars) renew(var);
      return {s.loc(), loop};
    }
    // Passes tell statements apart by identity.
    return dispatch(s, [&](const auto& op) { return Stmt(s.loc(), op); });
  });
  return replace_buffers(substitute(redefined, vars), buffers);
}

}  // namespace tw
