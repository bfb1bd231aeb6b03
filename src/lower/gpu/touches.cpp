#include "lower/gpu/touches.h"

namespace tw {
namespace {

class Toucher final : public Visitor {
 public:
  Toucher(Owners& owners, ThreadRange team, const Var& thread)
      : owners_(owners), site_{team}, thread_(thread) {}

  Touches touches;

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) touch(op->buffer, op->indices, false);
    if (e.as<Address>()) add(touches, touches_of(effects_of(e), are_dealt_));
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (s.as<Copy>() || s.as<Gemm>() || s.as<Fill>())
      return add(touches, touches_of(effects_of(s), is_dealt(s)));
    if (const auto* op = s.as<Store>()) touch(op->buffer, op->indices, true);
    if (const auto* op = s.as<Update>()) touch(op->buffer, op->indices, true);
    const Owners::Site outer = site_;
    if (const auto* team = s.as<Team>()) site_.team = team->threads;
    if (s.as<Parallel>()) site_.loop = s, are_dealt_ = is_dealt(s);
    if (const auto only = only_thread(s)) {
      site_.team = {static_cast<int>(*only), 1};
      visit(s.as<If>()->then_body);
    } else {
      visit_children(s);
    }
    site_ = outer;
    are_dealt_ &= bool(site_.loop);
  }

 private:
  void touch(const Buffer& buffer, const std::vector<Expr>& indices, bool writes) {
    if (buffer->scope <= Scope::Shared)
      touches.insert({buffer, writes, are_dealt_, owners_.of(buffer, indices, site_)});
  }

  std::optional<int64_t> only_thread(const Stmt& s) const {
    const auto* branch = s.as<If>();
    const auto* test = branch && !branch->else_body ? branch->condition.as<Binary>() : nullptr;
    if (!test || test->op != BinaryOp::Eq) return std::nullopt;
    return test->a.same_as(thread_)   ? as_int(test->b)
           : test->b.same_as(thread_) ? as_int(test->a)
                                      : std::nullopt;
  }

  Owners& owners_;
  Owners::Site site_;
  Var thread_;
  bool are_dealt_ = false;
};

}  // namespace

Touches touches_of(const Effects& effects, bool are_dealt) {
  Touches touches;
  for (const bool writes : {false, true}) {
    for (const Buffer& buffer : writes ? effects.writes : effects.reads) {
      if (buffer->scope <= Scope::Shared) touches.insert({buffer, writes, are_dealt});
    }
  }
  return touches;
}

bool is_dealt(const Stmt& s) {
  if (const auto* loop = s.as<Parallel>())
    return !loop->wish || !loop->layout || !loop->wish->same_owners(*loop->layout);
  if (const auto* copy = s.as<Copy>()) return !copy->wish && !copy->barrier;
  return s.as<Gemm>() && !s.as<Gemm>()->asynchronous;
}

Stmt without_instructions(const Stmt& body) {
  return rewrite<Instruction>(body, [](const Instruction&, const Stmt& s) {
    std::vector<Stmt> loads;
    for_each_expr(s, [&](const Expr& e) {
      if (e.as<Load>()) loads.emplace_back(s.loc(), Let{Var("operand", e.type()), e});
    });
    for (const Buffer& tile : is_matrix_instruction(s) ? effects_of(s).reads : std::set<Buffer>()) {
      const Expr any = load(tile, std::vector<Expr>(tile.rank(), i32(0)));
      loads.emplace_back(s.loc(), Let{Var("operand", any.type()), any});
    }
    return block(loads);
  });
}

Touches touches_in(const Stmt& s, ThreadRange team, const Var& thread, Owners& owners) {
  Toucher toucher(owners, team, thread);
  toucher.visit(without_instructions(s));
  return toucher.touches;
}

}  // namespace tw
