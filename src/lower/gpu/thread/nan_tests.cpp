#include "lower/gpu/thread/nan_tests.h"

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

Stmt spell_out_nan_tests(const Stmt& body) {
  return rewrite_exprs(body, [](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || op->a.dtype() == DType::F64)
      return e;
    const bool strict = op->op == BinaryOp::Lt;
    const auto* low = op->a.as<FloatImm>();
    const auto* high = op->b.as<FloatImm>();
    const double gap = low ? -low->value : high ? high->value : -1;
    if (!(gap > 0 || (gap == 0 && !strict))) return e;
    const Expr& value = low ? op->b : op->a;
    return both(negation(strict ? le(op->b, op->a) : lt(op->b, op->a)), eq(value, value));
  });
}

}  // namespace tw
