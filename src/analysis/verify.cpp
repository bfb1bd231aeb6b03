#include "analysis/verify.h"

#include <algorithm>
#include <set>

#include "analysis/linear.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

/// Warp roles share no thread, and go through their tiles alike.
bool roles_agree(const std::vector<Stmt>& stmts) {
  std::vector<ThreadRange> roles;
  std::set<TileScheduling> schedulings;
  for (const Stmt& s : stmts) {
    const auto* role = s.as<WarpRole>();
    if (!role || !contains<TileLoop>(s)) continue;
    if (std::ranges::any_of(roles, [&](ThreadRange other) { return other.meets(role->threads); }))
      return false;
    roles.push_back(role->threads);
    for_each<TileLoop>(s, [&](const TileLoop& loop) { schedulings.insert(loop.scheduling); });
  }
  return schedulings.size() <= 1;
}

/// Of each pipe that a block opens, one role takes the writer's steps and another the reader's.
bool pipes_pair_up(const std::vector<Stmt>& stmts) {
  using enum Handover::Step;
  const auto roles_that = [&](const Pipe& pipe, Handover::Step step) {
    std::vector<ThreadRange> roles;
    for (const Stmt& s : stmts) {
      const auto takes = [&](const Stmt& part) {
        return (is_step(part, step) || (step == Release && is_step(part, ReleasePrevious))) &&
               part.as<Handover>()->pipe == pipe.barriers;
      };
      if (s.as<WarpRole>() && any_stmt(s, takes)) roles.push_back(s.as<WarpRole>()->threads);
    }
    return roles;
  };
  return std::ranges::all_of(stmts, [&](const Stmt& s) {
    const auto* pipe = s.as<Pipe>();
    if (!pipe) return true;
    const auto writers = roles_that(*pipe, Acquire);
    const auto readers = roles_that(*pipe, Wait);
    return writers.size() == 1 && readers.size() == 1 && writers != readers &&
           writers == roles_that(*pipe, Commit) && readers == roles_that(*pipe, Release);
  });
}

class Verifier final : public Visitor {
 public:
  explicit Verifier(bool closed, Indexing indexing = Indexing::ByAxis)
      : closed_(closed), indexing_(indexing) {}

  void define(const Parameter& parameter) {
    std::visit([&](const auto& thing) { define(thing.id(), name_of(thing)); }, parameter);
  }

  void visit(const Buffer& buffer) override { use(buffer.id(), buffer->name); }

  void visit(const Expr& e) override {
    if (const auto* op = e.as<Variable>()) use(e.id(), op->name);
    if (const auto* op = e.as<Load>()) check_indices(op->buffer, op->indices);
    if (const auto* op = e.as<Address>()) check_indices(op->buffer, op->indices);
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (!s) return;
    check(s);
    if (const auto* op = s.as<Allocate>()) return define(op->buffer);
    if (const auto* op = s.as<Launch>()) return launch(*op);
    if (const auto* op = s.as<If>()) {
      visit(op->condition);
      scoped([&] { visit(op->then_body); });
      return scoped([&] { visit(op->else_body); });
    }
    scoped([&] {
      for (const Var& var : indices_of(s)) define(var);
      visit_children(s);
    });
    if (const auto* op = s.as<Let>()) define(op->var);
    if (const auto* op = s.as<MakeTensorMap>()) define(op->map);
  }

 private:
  static std::string name_of(const Var& var) { return var.name(); }
  static std::string name_of(const Buffer& buffer) { return buffer->name; }

  static std::vector<Var> indices_of(const Stmt& s) {
    if (const auto* op = s.as<For>()) return {op->var};
    if (const auto* op = s.as<Parallel>()) return op->vars;
    const auto* op = s.as<Kernel>();
    if (!op) return {};
    std::vector<Var> vars = op->blocks;
    for (const Var& var : {op->thread, op->warp, op->lane, op->leader, op->split, op->share.first,
                           op->share.end, op->share.slot}) {
      if (var) vars.push_back(var);
    }
    return vars;
  }

  void define(const void* id, const std::string& name) {
    ensure(seen_.insert(id).second, name, " is defined twice, or used before its definition");
    visible_.insert(id);
    stack_.push_back(id);
  }

  void use(const void* id, const std::string& name) {
    if (!closed_ && seen_.insert(id).second) visible_.insert(id);
    ensure(visible_.contains(id), name, " is used outside its scope");
  }

  template <class F>
  void scoped(F f) {
    const size_t depth = stack_.size();
    f();
    for (; stack_.size() > depth; stack_.pop_back()) visible_.erase(stack_.back());
  }

  void launch(const Launch& op) {
    visit(op.grid);
    Verifier inner(true, Indexing::Flat);
    inner.thread_level_ = true;
    for (const Parameter& parameter : op.parameters) {
      std::visit([&](const auto& thing) { visit(thing); }, parameter);
      inner.define(parameter);
    }
    for (const Var& var : {op.block, op.block_count, op.thread}) inner.define(var);
    inner.visit(op.body);
  }

  void check_indices(const Buffer& buffer, const std::vector<Expr>& indices) const {
    ensure(static_cast<int>(indices.size()) == (indexing_ == Indexing::Flat ? 1 : buffer.rank()),
           buffer->name, " has the wrong number of indices");
    for (const Expr& index : indices) ensure(is_index_type(index.type()), index, " is no index");
  }

  void check(const Stmt& s) const {
    const auto require = [&](bool holds) { ensure(holds, "a malformed statement:\n", s); };
    if (const auto* op = s.as<Let>()) require(op->var.type() == op->value.type());
    if (const auto* op = s.as<If>()) require(op->condition.type() == DType::Bool);
    if (const auto* op = s.as<While>()) require(op->condition.type() == DType::Bool);
    if (const auto* op = s.as<For>()) require(op->var.type() == op->extent.type());
    if (const auto* op = s.as<Store>()) {
      require(op->value.dtype() == op->buffer->dtype);
      check_indices(op->buffer, op->indices);
    }
    if (const auto* op = s.as<Update>()) {
      require(op->value.dtype() == op->buffer->dtype);
      check_indices(op->buffer, op->indices);
    }
    if (const auto* op = s.as<Fill>()) require(op->value.type() == op->destination.buffer->dtype);
    if (const auto* op = s.as<Copy>()) require(op->source.shape == op->destination.shape);
    if (const auto* op = s.as<Gemm>())
      require(op->a.rank() == 2 && op->b.rank() == 2 && op->c.rank() == 2);
    if (s.as<Async>()) require(starts_filling(s) || started<Gemm>(s));
    if (thread_level_) require(s.kind() < StmtKind::Parallel || s.kind() > StmtKind::Handover);
    if (const auto* op = s.as<TileLoop>())
      require(!contains<TileLoop>(op->body) &&
              bool(op->mailbox) == (op->scheduling == TileScheduling::Dynamic));
    if (const auto* op = s.as<Block>()) require(roles_agree(op->stmts) && pipes_pair_up(op->stmts));
  }

  bool closed_;
  Indexing indexing_;
  bool thread_level_ = false;
  std::set<const void*> seen_, visible_;
  std::vector<const void*> stack_;
};

}  // namespace

void verify(const Stmt& root, Indexing indexing) { Verifier(false, indexing).visit(root); }

void verify(const Function& function) {
  Verifier verifier(true);
  for (const Parameter& parameter : function.parameters) verifier.define(parameter);
  for (const Var& size : dynamic_sizes(function)) verifier.define(size);
  for (const Var& var : world().all()) verifier.define(var);
  verifier.visit(function.body);
}

}  // namespace tw
