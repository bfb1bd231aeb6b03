#include "driver/limits.h"

#include "ir/traverse.h"

namespace tw {

void check_code_size(const Function& lowered, int64_t longest_unrolled) {
  constexpr int64_t kMostStatements = 100'000;
  struct Counter final : Visitor {
    int64_t longest = 0;
    double copies = 1, total = 0, most = 0;
    SourceLoc worst;

    void visit(const Expr& /*e*/) override {}
    void visit(const Stmt& s) override {
      const double outer = copies;
      if (const auto* loop = s.as<For>(); loop && loop->loop_kind == LoopKind::Unrolled) {
        const int64_t turns = as_int(loop->extent).value_or(1);
        if (turns <= longest) copies *= static_cast<double>(turns);
      } else if (s && !s.as<Block>() && !s.as<Allocate>()) {
        total += copies;
        if (copies > most) most = copies, worst = s.loc();
      }
      visit_children(s);
      copies = outer;
    }
  } counter;
  counter.longest = longest_unrolled;
  for_each<Launch>(lowered.body, [&](const Launch& launch) {
    counter.total = counter.most = 0;
    counter.visit(launch.body);
    if (counter.total <= kMostStatements) return;
    const auto shown = [](double count) { return static_cast<int64_t>(std::min(count, 1e18)); };
    throw CompileError(counter.worst, "unrolled, this line is repeated ", shown(counter.most),
                       " times, and the kernel has ", shown(counter.total),
                       " statements, where the limit is ", kMostStatements,
                       "; use T.serial for T.unroll, or smaller fragments, or more threads");
  });
}

}  // namespace tw
