#include "analysis/roles.h"

#include "ir/traverse.h"

namespace tw {

void for_each_with_role(const Stmt& body, ThreadRange block,
                        const std::function<void(const Stmt&, ThreadRange)>& f) {
  struct Walker final : Visitor {
    const std::function<void(const Stmt&, ThreadRange)>* f = nullptr;
    ThreadRange threads;

    void visit(const Expr& /*e*/) override {}
    void visit(const Stmt& s) override {
      if (!s) return;
      (*f)(s, threads);
      const ThreadRange outer = threads;
      if (const auto* role = s.as<WarpRole>()) threads = role->threads;
      visit_children(s);
      threads = outer;
    }
  } walker;
  walker.f = &f;
  walker.threads = block;
  walker.visit(body);
}

std::map<ThreadRange, Effects> effects_by_role(const Stmt& body, ThreadRange block) {
  std::map<ThreadRange, Effects> result;
  for_each_with_role(body, block, [&](const Stmt& s, ThreadRange threads) {
    if (s.as<Block>() || s.as<WarpRole>()) return;
    const Expr control = s.as<If>()      ? s.as<If>()->condition
                         : s.as<For>()   ? s.as<For>()->extent
                         : s.as<While>() ? s.as<While>()->condition
                                         : Expr();
    result[threads].add(control ? effects_of(control) : effects_of(s));
  });
  return result;
}

bool has_own_barriers(const Stmt& body) {
  return any_stmt(body, [](const Stmt& s) {
    return is_instruction(s, Opcode::MbarrierWait) ||
           (is_instruction(s, Opcode::BarrierSync) && !is_plain_barrier(s));
  });
}

bool is_scheduled_by_hand(const Stmt& body) {
  return has_own_barriers(body) || any_stmt(body, [](const Stmt& s) {
           return s.as<Async>() || is_wgmma(s) || is_instruction(s, Opcode::CopyAsync) ||
                  is_instruction(s, Opcode::CopyAsyncCommit);
         });
}

}  // namespace tw
