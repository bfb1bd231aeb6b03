#include "lower/cpu/prefetch.h"

#include <algorithm>
#include <utility>

#include "analysis/linear.h"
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

/// A larger result would leave the cache again before it is stored.
constexpr int64_t kLargestEpilogue = 64 << 10;

/// The part of a buffer that a loop ends by filling, row by row, if it does.
std::optional<Region> matrix_stored_by(const Parallel& loop, Substitution names) {
  const Store* store = nullptr;
  for (const Stmt& s : statements(loop.body)) {
    if (const auto* let = s.as<Let>()) names[let->var] = substitute(let->value, names);
    store = s.as<Store>();
  }
  if (!store || loop.vars.size() != 2 || store->buffer.rank() < 2) return std::nullopt;
  Region matrix{store->buffer, {}, {}, {store->buffer.rank() - 2, store->buffer.rank() - 1}};
  for (const Expr& index : store->indices) matrix.origin.push_back(substitute(index, names));
  for (int axis = 0; axis < 2; ++axis) {
    Expr& first = matrix.origin[matrix.axes[axis]];
    first = without_unit_term(first, loop.vars[axis]);
    if (!first || !as_int(loop.extents[axis])) return std::nullopt;
    matrix.shape.push_back(*as_int(loop.extents[axis]));
  }
  const auto varies = [&](const Expr& e) {
    return reads_memory(e) || uses(e, loop.vars[0]) || uses(e, loop.vars[1]);
  };
  return std::ranges::any_of(matrix.origin, varies) ? std::nullopt : std::optional(matrix);
}

class Prefetcher {
 public:
  Prefetcher(const CpuTarget& target, Facts& facts) : target_(target), facts_(facts) {}

  /// `wanted` is for the first statement of `body` that has a GEMM.
  Stmt run(const Stmt& body, std::vector<Rows> wanted) {
    std::vector<Stmt> stmts = statements(body);
    for (auto at = stmts.begin(); at != stmts.end(); ++at) {
      Stmt& s = *at;
      if (const auto* let = s.as<Let>(); let && !loops_.empty()) {
        definitions_[let->var] = substitute(let->value, definitions_);
      } else if (const auto* copy = s.as<Copy>()) {
        want(copy->source, wanted);
      } else if (contains<Gemm>(s)) {
        const auto next = std::find_if(at + 1, stmts.end(),
                                       [](const Stmt& later) { return contains<Gemm>(later); });
        want_epilogue({at + 1, next}, boolean(true), {}, wanted);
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
    want(gemm->a, wanted);
    // Where memory sets the pace, the processor looks ahead best by itself.
    if (!RegisterBlock::of(target_, *gemm).waits_for_memory(*gemm)) want(gemm->b, wanted);
    // AMX leaves little time to work out addresses.
    const int lines = multiplier_of(*gemm) == Multiplier::Tiles ? 3 : 1;
    for (const Rows& rows : wanted) prefetch(code, rows, lines);
    code.add(s);
    return code.finish();
  }

  /// Adds what `region` will be next, as the loops that it depends on count on like an odometer.
  void want(Region region, std::vector<Rows>& wanted) const {
    if (!has_dense_rows(region)) return;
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

  /// Adds the small matrices that loops among `stmts` store to, which they do if `condition` holds.
  void want_epilogue(const std::vector<Stmt>& stmts, const Expr& condition, Substitution names,
                     std::vector<Rows>& wanted) const {
    for (const Stmt& s : stmts) {
      if (const auto* let = s.as<Let>()) names[let->var] = substitute(let->value, names);
      if (const auto* op = s.as<If>()) {
        want_epilogue(statements(op->then_body), both(condition, substitute(op->condition, names)),
                      names, wanted);
      }
      const auto matrix =
          s.as<Parallel>() ? matrix_stored_by(*s.as<Parallel>(), names) : std::nullopt;
      if (matrix && !reads_memory(condition) && has_dense_rows(*matrix) &&
          product(matrix->shape) * bytes(matrix->buffer->dtype) <= kLargestEpilogue)
        wanted.push_back({*matrix, i32(0), select(condition, i32(matrix->shape[0]), i32(0))});
    }
  }

  bool has_dense_rows(const Region& region) const {
    return region.buffer.in(Scope::Global) && region.rank() == 2 &&
           facts_.is_one(region.buffer->strides[region.axes[1]]);
  }

  /// A row that does not start on a line touches one more. An iteration asks for so many `lines`.
  static void prefetch(Code& code, const Rows& rows, int lines) {
    Region region = rows.matrix.part({rows.first, i32(0)}, rows.matrix.shape);
    for (Expr& index : region.origin) index = code.let("next", index);
    const int64_t elements = kCacheLine / bytes(region.buffer->dtype);
    const int64_t in_row = ceil_div(ceil_div(region.shape[1], elements) + 1, lines);
    code.loop("line", rows.count * in_row, LoopKind::Rolled, [&](const Var& i) {
      const Expr place =
          address(region.buffer, region.at({i / in_row, i % in_row * (lines * elements)}));
      call(code, intrinsic::kPrefetch, {place, i32(lines)});
    });
  }

  const CpuTarget& target_;
  Facts& facts_;
  std::vector<const For*> loops_;
  Substitution definitions_;  ///< Of the names within those loops.
};

}  // namespace

Stmt prefetch_tensors(const Stmt& body, const CpuEnv& env) {
  return Prefetcher(env.target, env.facts).run(body, {});
}

bool is_prefetch(const Stmt& s) {
  const auto* call = s.as<For>() ? s.as<For>()->body.as<Call>() : nullptr;
  return call && call->function == intrinsic::kPrefetch;
}

}  // namespace tw
