#include "lower/gpu/thread/unrolling.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/constants.h"
#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The assembler makes shorter batches by itself.
constexpr int64_t kShortestBatch = 8, kLongestBatch = 16;
constexpr int64_t kMostOperations = 6000, kMostBytesUnderWay = 256;
constexpr int kFewThreadsOfSm = 256;
constexpr int64_t kMostChoices = 16;
constexpr int kLongestChoosingIndex = 40;  ///< It is repeated for each choice.

bool picks_registers(const For& loop) {
  std::vector<Access> accesses = accesses_in(loop.body);
  for_each_expr(loop.body, [&](const Expr& e) {
    if (const auto* op = e.as<Address>()) accesses.push_back({op->buffer, op->indices, true});
  });
  return std::ranges::any_of(accesses, [&](const Access& access) {
    return access.buffer.in(Scope::Local) &&
           std::ranges::any_of(access.indices,
                               [&](const Expr& index) { return uses(index, loop.var); });
  });
}

/// What an iteration comes to once its own loops are unrolled.
struct Weight final : Visitor {
  int64_t operations = 0, loaded_bytes = 0;
  bool is_straight = true;

  using Visitor::visit;
  void visit(const Expr& e) override {
    operations += times_;
    if (const auto* op = e.as<Load>(); op && op->buffer.in(Scope::Global))
      loaded_bytes += times_ * std::max(e.type().lanes * bytes(e.dtype()), 4);
    visit_children(e);
  }
  void visit(const Stmt& s) override {
    const auto* loop = s.as<For>();
    is_straight &=
        loop ? loop->loop_kind == LoopKind::Unrolled
             : s.as<Block>() || s.as<Let>() || s.as<Allocate>() || s.as<Store>() || s.as<If>();
    const int64_t outer =
        std::exchange(times_, times_ * (loop ? as_int(loop->extent).value_or(1) : 1));
    visit_children(s);
    times_ = outer;
  }

 private:
  int64_t times_ = 1;
};

/// So many iterations may have their loads under way together.
int64_t batch_of(const For& loop, bool has_few_threads) {
  Weight weight;
  weight.visit(loop.body);
  if (!weight.is_straight || weight.loaded_bytes == 0) return 1;
  return std::min({kMostOperations / weight.operations,
                   has_few_threads ? 2 * kLongestBatch : kLongestBatch,
                   kMostBytesUnderWay / weight.loaded_bytes});
}

/// As the stages of a butterfly or a tree do. Dividing by a constant is many times cheaper.
bool divides_by_its_index(const For& loop, int64_t extent) {
  Weight weight;
  weight.visit(loop.body);
  if (extent > kLongestBatch || weight.operations * extent > kMostOperations) return false;
  const Constants constants(loop.body, loop.var);
  bool divides = false;
  for_each_expr(loop.body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    divides |= op && is_division(op->op) && is_integer(e.dtype()) && !as_int(op->b) &&
               constants.has(op->b);
  });
  return divides;
}

}  // namespace

Stmt unroll_loops(const Stmt& body, const GpuEnv& env) {
  const bool has_few_threads =
      env.most_tiles() * env.threads() <= kFewThreadsOfSm * env.target.typical_sms;
  return rewrite<For>(body, [&](For loop, const Stmt& s) -> Stmt {
    const int64_t extent = as_int(loop.extent).value_or(0);
    if ((loop.loop_kind != LoopKind::Serial && loop.loop_kind != LoopKind::Vectorized) ||
        extent == 0)
      return s;
    int64_t batch = batch_of(loop, has_few_threads);
    const bool is_whole = extent <= batch ||
                          (extent <= kLongestUnrolled && picks_registers(loop)) ||
                          divides_by_its_index(loop, extent);
    loop.loop_kind = is_whole ? LoopKind::Unrolled : LoopKind::Serial;
    while (batch > 1 && extent % batch != 0) --batch;
    if (is_whole || !has_few_threads || batch < kShortestBatch) return {s.loc(), loop};
    Code code(s.loc(), env.facts);
    code.loop(loop.var.name(), i32(extent / batch), LoopKind::Rolled, [&](const Var& outer) {
      code.unrolled(loop.var.name(), batch, [&](const Var& inner) {
        code.add(
            substitute(loop.body, {{loop.var, cast(loop.var.dtype(), outer * batch + inner)}}));
      });
    });
    return code.finish();
  });
}

Stmt keep_arrays_in_registers(const Stmt& body) {
  const Constants constants(body);
  const auto is_known = [&](const Expr& index) { return constants.has(index); };
  std::set<Buffer> in_memory;
  for_each<Store>(body, [&](const Store& store) {
    if (!std::ranges::all_of(store.indices, is_known)) in_memory.insert(store.buffer);
  });
  return rewrite_exprs(body, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !op->buffer.in(Scope::Local) || in_memory.contains(op->buffer) ||
        std::ranges::count_if(op->indices, std::not_fn(is_known)) != 1)
      return e;
    std::vector<Expr> indices = op->indices;
    const auto unknown = std::ranges::find_if_not(indices, is_known);
    const Expr index = *unknown;
    const int64_t extent = op->buffer.static_shape()[unknown - indices.begin()];
    const int64_t step = unknown + 1 == indices.end() ? e.type().lanes : 1;
    if (extent > kMostChoices * step || !is_short(index, kLongestChoosingIndex)) return e;
    Expr chosen;
    for (int64_t i = 0; i + step <= extent; i += step) {
      *unknown = constant(index.type(), i);
      const Expr element = load(op->buffer, indices, e.type().lanes);
      chosen = chosen ? select(eq(index, i), element, chosen) : element;
    }
    return chosen;
  });
}

}  // namespace tw
