#include "graph/cost.h"

namespace tilewright::graph {

Rates Rates::of(const ops::Processor& processor) {
  const double units = processor.units;
  if (processor.gpu) return {2e10 * units, 2e11 * units, 2e-6, 5e12 * units, 8e11 * units};
  const double lanes = 3e9 * processor.cpu.vector_bytes / sizeof(float) * units;
  return {2e10 * units, lanes, 2e-6, 4 * lanes, 3 * lanes};
}

double instructions_for(const Terms& roots) {
  constexpr double kFunction = 12, kDivision = 6;
  double count = 0;
  for (const Term& term : terms_in(roots)) {
    if (term.is(Kind::Unary)) {
      count += static_cast<tw::UnaryOp>(term->number) >= tw::UnaryOp::Sqrt ? kFunction : 1;
    } else if (term.is(Kind::Binary)) {
      const auto op = static_cast<tw::BinaryOp>(term->number);
      count += takes_floats(op) ? 2 * kFunction : is_division(op) ? kDivision : 1;
    } else if (term->kind >= Kind::IsNegative) {
      ++count;
    }
  }
  return count;
}

}  // namespace tilewright::graph
