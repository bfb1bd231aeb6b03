#include "lower/cpu/prefetch.h"

#include <algorithm>
#include <utility>

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Some rows of a matrix in a tensor.
struct Rows {
  Region matrix;
  Expr first, count;
};

class Prefetcher {
 public:
  explicit Prefetcher(Facts& facts) : facts_(facts) {}

  /// `wanted` is for the first statement of `body` that has a product.
  Stmt run(const Stmt& body, std::vector<Rows> wanted) {
    std::vector<Stmt> stmts = statements(body);
    for (Stmt& s : stmts) {
      if (const auto* let = s.as<Let>(); let && !loops_.empty()) {
        definitions_[let->var] = substitute(let->value, definitions_);
      } else if (const auto* copy = s.as<Copy>()) {
        want(copy->source, wanted);
      } else if (contains<Gemm>(s)) {
        s = within(s, std::exchange(wanted, {}));
      }
    }
    return block(stmts);
  }

 private:
  Stmt within(const Stmt& s, std::vector<Rows> wanted) {
    if (const auto* op = s.as<If>())
      return {s.loc(), If{op->condition, run(op->then_body, wanted), run(op->else_body, wanted)}};
    Code code(s.loc(), facts_);
    if (const auto* op = s.as<For>()) {
      if (reads_memory(op->extent) || op->var.dtype() != DType::I32) wanted.clear();
      for (Rows& rows : wanted) {
        const Expr share = code.let("share", (rows.count - 1) / max(op->extent, 1) + 1);
        rows = {rows.matrix, rows.first + min(op->var * share, rows.count - 1), share};
      }
      For loop = *op;
      loops_.push_back(op);
      loop.body = run(op->body, wanted);
      loops_.pop_back();
      code.add(loop);
      return code.finish();
    }
    const auto* gemm = s.as<Gemm>();
    if (!gemm) return s;
    // A b that is read in place comes in long runs, which the processor itself looks ahead of best.
    want(gemm->a, wanted);
    for (const Rows& rows : wanted) prefetch(code, rows);
    code.add(s);
    return code.finish();
  }

  /// Adds what `region` will be next, as the loops that it depends on count on like an odometer.
  void want(Region region, std::vector<Rows>& wanted) const {
    if (!region.buffer.in(Scope::Global) || region.rank() != 2 ||
        !facts_.is_one(region.buffer->strides[region.axes[1]]))
      return;
    for (Expr& index : region.origin) index = substitute(index, definitions_);
    if (std::ranges::any_of(region.origin, reads_memory)) return;

    Substitution next;
    Expr carries = boolean(true);
    for (auto loop = loops_.rbegin(); loop != loops_.rend(); ++loop) {
      const Var& var = (*loop)->var;
      const Expr& extent = (*loop)->extent;
      if (std::ranges::none_of(region.origin, [&](const Expr& e) { return uses(e, var); }))
        continue;
      if (reads_memory(extent)) return;
      const Expr wraps = le(extent, var + 1);
      next[var] = select(carries, select(wraps, constant(var.type(), 0), var + 1), var);
      carries = both(carries, wraps);
    }
    if (next.empty()) return;
    for (Expr& index : region.origin) index = substitute(index, next);
    wanted.push_back({region, i32(0), i32(region.shape[0])});
  }

  /// A row that does not start on a line touches one more.
  static void prefetch(Code& code, const Rows& rows) {
    Region region = rows.matrix.part({rows.first, i32(0)}, rows.matrix.shape);
    for (Expr& index : region.origin) index = code.let("next", index);
    const int64_t elements = kCacheLine / bytes(region.buffer->dtype);
    const int64_t in_row = ceil_div(region.shape[1], elements) + 1;
    code.loop("line", rows.count * in_row, LoopKind::Rolled, [&](const Var& line) {
      const Expr place =
          address(region.buffer, region.at({line / in_row, line % in_row * elements}));
      call(code, intrinsic::kPrefetch, {place});
    });
  }

  Facts& facts_;
  std::vector<const For*> loops_;
  Substitution definitions_;  ///< Of the names within those loops.
};

}  // namespace

Stmt prefetch_tensors(const Stmt& body, Context& context) {
  return Prefetcher(context.facts).run(body, {});
}

bool is_prefetch(const Stmt& s) {
  const auto* call = s.as<For>() ? s.as<For>()->body.as<Call>() : nullptr;
  return call && call->function == intrinsic::kPrefetch;
}

}  // namespace tw
