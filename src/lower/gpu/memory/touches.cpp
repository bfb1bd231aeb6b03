#include "lower/gpu/memory/touches.h"

#include "analysis/uniformity.h"

namespace tw {
namespace {

class Toucher final : public Visitor {
 public:
  Toucher(Owners& owners, ThreadRange role, const Env& env)
      : owners_(owners), site_{role}, thread_(env.kernel.thread), facts_(env.facts) {}

  Touches touches;

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) touch(op->buffer, op->indices, false);
    if (e.as<Address>()) add(touches, touches_of(effects_of(e), are_dealt_));
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (s.as<Await>() || started<Parallel>(s))
      return add(touches, touches_of(effects_of(s), is_dealt(s)));
    if (s.as<Copy>() || s.as<Gemm>() || s.as<Async>()) return tile_operation(s);
    if (const auto* op = s.as<Store>()) touch(op->buffer, op->indices, true);
    if (const auto* op = s.as<Update>()) touch(op->buffer, op->indices, true);
    const Owners::Site outer = site_;
    if (const auto* role = s.as<WarpRole>()) site_.role = role->threads;
    if (s.as<Parallel>()) site_.loop = s, are_dealt_ = is_dealt(s);
    if (const auto only = only_thread(s, thread_)) {
      site_.role = {static_cast<int>(*only), 1};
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
      touches.insert({buffer, writes, are_dealt_, owners_.of({buffer, indices, writes}, site_),
                      Footprint(buffer, indices, facts_)});
  }

  void tile_operation(const Stmt& s) {
    const auto reach = [&](const Region& region, bool writes) {
      if (region.buffer->scope <= Scope::Shared)
        touches.insert({region.buffer, writes, is_dealt(s), Owners::kAnyThread, {region, facts_}});
    };
    for_each<Copy>(s,
                   [&](const Copy& op) { reach(op.source, false), reach(op.destination, true); });
    for_each<Gemm>(s, [&](const Gemm& op) { reach(op.a, false), reach(op.b, false); });
    for_each_expr(s, [&](const Expr& e) {
      if (e.as<Load>() || e.as<Address>()) add(touches, touches_of(effects_of(e), is_dealt(s)));
    });
  }

  Owners& owners_;
  Owners::Site site_;
  Var thread_;
  const Facts& facts_;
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
  return starts_filling(s)
             ? is_dealt(s.as<Async>()->operation)
             : s.as<Gemm>() || (s.as<Await>() && !s.as<Await>()->accumulators.empty());
}

Stmt without_instructions(const Stmt& body) {
  return rewrite<Instruction>(body, [](const Instruction&, const Stmt& s) {
    std::vector<Stmt> loads;
    for_each_expr(s, [&](const Expr& e) {
      if (e.as<Load>()) loads.emplace_back(s.loc(), Let{Var("operand", e.type()), e});
    });
    if (is_matrix_instruction(s)) {
      const std::set<Buffer> tiles = effects_of(s).reads;
      loads.emplace_back(s.loc(), Await{.operands = {tiles.begin(), tiles.end()}});
    }
    return block(loads);
  });
}

Touches touches_in(const Stmt& s, ThreadRange role, const Env& env, Owners& owners) {
  Toucher toucher(owners, role, env);
  toucher.visit(without_instructions(s));
  return toucher.touches;
}

}  // namespace tw
