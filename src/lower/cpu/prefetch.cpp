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

/// A part of the last two axes that a region has.
struct Rows {
  Region matrix;  ///< Only its corner counts.
  Expr count, length;

  explicit Rows(const Region& whole) : Rows(whole, i32(whole.shape[0]), i32(whole.shape.back())) {}
  Rows(Region matrix, Expr count, Expr length)
      : matrix(std::move(matrix)), count(std::move(count)), length(std::move(length)) {}
};

/// A larger result would leave the cache again before it is stored.
constexpr int64_t kLargestEpilogue = 64 << 10;

/// The rows of a buffer that a loop goes through, if its first axis counts them and the others
/// their elements.
std::optional<Rows> rows_walked(const Parallel& loop, const Buffer& buffer,
                                const std::vector<Expr>& indices) {
  const int rank = buffer.rank();
  if (loop.vars.size() < 2 || rank < 2 || !without_unit_term(indices[rank - 2], loop.vars[0]) ||
      !without_unit_term(indices.back(), loop.vars.back()) || uses(indices.back(), loop.vars[0]) ||
      std::ranges::any_of(indices, reads_memory) || std::ranges::any_of(loop.extents, reads_memory))
    return std::nullopt;
  Substitution corner;
  for (const Var& var : loop.vars) corner[var] = constant(var.type(), 0);
  Rows rows({buffer, {}, {1, 1}, {rank - 2, rank - 1}}, cast(DType::I32, loop.extents[0]), i32(1));
  for (const Expr& index : indices) rows.matrix.origin.push_back(substitute(index, corner));
  for (size_t axis = 1; axis < loop.vars.size(); ++axis)
    rows.length = rows.length * cast(DType::I32, loop.extents[axis]);
  return rows;
}

/// The store with which a Parallel ends, without the `names` or those that the loop defines.
std::optional<Store> last_store(const Stmt& s, Substitution names = {}) {
  if (!s.as<Parallel>()) return std::nullopt;
  const std::vector<Stmt> stmts = statements(s.as<Parallel>()->body);
  if (stmts.empty() || !stmts.back().as<Store>()) return std::nullopt;
  for (const Stmt& part : stmts) {
    if (const auto* let = part.as<Let>()) names[let->var] = substitute(let->value, names);
  }
  return *substitute(stmts.back(), names).as<Store>();
}

/// What a copy reads, or a loop that does the same for a GEMM's operand.
std::optional<Rows> rows_loaded(const Stmt& s) {
  if (const auto* copy = s.as<Copy>())
    return copy->source.rank() == 2 ? std::optional(Rows(copy->source)) : std::nullopt;
  const auto store = last_store(s);
  if (!store || !store->buffer->panels) return std::nullopt;
  const auto* converted = store->value.as<Cast>();
  const auto* op = (converted ? converted->value : store->value).as<Load>();
  return op ? rows_walked(*s.as<Parallel>(), op->buffer, op->indices) : std::nullopt;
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
      } else if (const auto loaded = rows_loaded(s)) {
        want(*loaded, wanted);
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
    if (const auto* op = s.as<For>(); op && !DeepGemm::of(s, facts_)) {
      if (reads_memory(op->extent) || op->var.dtype() != DType::I32) wanted.clear();
      for (Rows& rows : wanted) {
        const Expr share = code.let("share", (rows.count - 1) / max(op->extent, 1) + 1);
        rows.matrix = rows.matrix.part({min(op->var * share, rows.count - 1), i32(0)}, {1, 1});
        rows.count = share;
      }
      For loop = *op;
      loops_.push_back(op);
      loop.body = run(op->body, wanted);
      loops_.pop_back();
      code.add(loop);
      return code.finish();
    }
    const auto* gemm = (s.as<For>() ? s.as<For>()->body : s).as<Gemm>();
    if (!gemm) return s;
    want(Rows(gemm->a), wanted);
    // Where memory sets the pace, the processor looks ahead best by itself.
    if (!RegisterBlock::of(target_, *gemm).waits_for_memory(*gemm)) want(Rows(gemm->b), wanted);
    // AMX leaves little time to work out addresses, and rows of any length take a division.
    const int lines = multiplier_of(*gemm) == Multiplier::Tiles ? 3 : s.as<For>() ? 4 : 1;
    for (const Rows& rows : wanted) prefetch(code, rows, lines);
    code.add(s);
    return code.finish();
  }

  /// Adds what `rows` will be next, as the loops that they depend on count on like an odometer.
  void want(Rows rows, std::vector<Rows>& wanted) const {
    Region& region = rows.matrix;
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
    for (Expr* extent : {&rows.count, &rows.length})
      *extent = substitute(substitute(*extent, definitions_), next);
    // After the last turn there is nothing to come, which is worth a test where those may be few.
    if (!as_int(rows.length)) rows.count = select(carries, i32(0), rows.count);
    if (!reads_memory(rows.count) && !reads_memory(rows.length)) wanted.push_back(rows);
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
      const auto store = last_store(s, names);
      const auto rows =
          store ? rows_walked(*s.as<Parallel>(), store->buffer, store->indices) : std::nullopt;
      if (rows && !reads_memory(condition) && has_dense_rows(rows->matrix) &&
          as_int(rows->count * rows->length * bytes(store->buffer->dtype)).value_or(INT64_MAX) <=
              kLargestEpilogue)
        wanted.emplace_back(rows->matrix, select(condition, rows->count, i32(0)), rows->length);
    }
  }

  bool has_dense_rows(const Region& region) const {
    return region.buffer.in(Scope::Global) && region.rank() == 2 &&
           facts_.is_one(region.buffer->strides[region.axes[1]]);
  }

  /// A row that does not start on a line touches one more. An iteration asks for so many `lines`.
  static void prefetch(Code& code, const Rows& rows, int lines) {
    Region region = rows.matrix;
    for (Expr& index : region.origin) index = code.let("next", index);
    const int64_t elements = kCacheLine / bytes(region.buffer->dtype);
    const Expr pieces = ceil_div(ceil_div(max(rows.length, 0), elements) + 1, lines);
    const Expr in_row = as_int(pieces) ? pieces : code.let("in_row", pieces);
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
