#include "primitives/device/algorithms.h"

namespace tw::primitives {

const Algorithms& algorithms(const Program& p) {
  static constexpr Algorithms kGpu{gpu::reduce,  gpu::reduce_segments, gpu::scan,
                                   gpu::compact, gpu::histogram,       gpu::radix_sort};
  static constexpr Algorithms kCpu{cpu::reduce,  cpu::reduce_segments, cpu::scan,
                                   cpu::compact, cpu::histogram,       cpu::radix_sort};
  return p.on_gpu ? kGpu : kCpu;
}

Tuple fold_serially(Program& p, const Fold& fold, const Tuple& total, const Expr& begin,
                    const Expr& end) {
  const Cell running = p.cell("total", total);
  p.loop("step", end - begin, [&](const Expr& step) {
    const Expr i = begin + step;
    p.set(running, p.combine(fold.op, running.get(), fold.term(i, fold.items.at(i))));
  });
  return running.get();
}

Fold counting(const Items& items, const std::function<Expr(const Tuple&)>& passes) {
  return {items,
          {DType::I64},
          [passes](const Expr&, const Tuple& item) { return Tuple{wide(passes(item))}; },
          [](const Tuple& a, const Tuple& b) { return Tuple{a[0] + b[0]}; },
          {i64(0)},
          true};
}

}  // namespace tw::primitives
