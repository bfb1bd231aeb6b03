#include "lower/gpu/memory/box_stores.h"

#include <algorithm>

#include <numeric>
#include <span>
#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/corners.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/tma.h"

namespace tw {
namespace {

constexpr int64_t kMostSlotsByThreads = 8;

std::optional<WarpTiling> accumulator_tiling(const FragmentLayout& layout, const GpuEnv& env) {
  const int warps = env.whole_warps();
  if (env.target.atoms.empty() || layout.rank() != 2 || layout.overhangs()) return std::nullopt;
  for (int warps_m = 1; warps_m <= warps; ++warps_m) {
    const WarpTiling tiling{env.target.atoms.back(), layout.shape()[0], layout.shape()[1], warps_m,
                            warps / warps_m};
    if (warps % warps_m == 0 && tiling.accumulator() == layout) return tiling;
  }
  return std::nullopt;
}

/// Whether a loop may work all its values out even in the iterations that its test skips.
bool is_harmless(const Parallel& loop, const GpuEnv& env) {
  const std::vector<Expr> own(loop.vars.begin(), loop.vars.end());
  const std::set<Buffer> written = effects_of(env.kernel.body).writes;
  bool harmless = true;
  for_each_expr(loop.body, [&](const Expr& e) {
    if (const auto* op = e.as<Load>()) {
      const Buffer& from = op->buffer;
      harmless &= from.in(Scope::Global) ? has_bounds(from) && !env.facts.may_alias(written, from)
                                         : from.in(Scope::Fragment) && equal(op->indices, own) &&
                                               from.static_shape() == loop.layout.value().shape();
    } else if (const auto* pair = e.as<Binary>(); pair && !is_float(e.dtype())) {
      const bool is_partial =
          is_division(pair->op) || pair->op == BinaryOp::Shl || pair->op == BinaryOp::Shr;
      harmless &= !is_partial || as_int(pair->b) > 0;
    }
  });
  return harmless;
}

/// Sets the box, if TMA can take it. It clips a store at the far ends of a tensor, in units of 16
/// bytes.
void offer_to_tma(BoxStore& found, Expr test, const Parallel& loop, const GpuEnv& env) {
  const Buffer& tensor = found.store.buffer;
  const int64_t piece = kVectorBytes / bytes(tensor->dtype);
  const auto box = box_of(loop, tensor, found.store.indices);
  const auto is_unsettled = [](const Expr& index) { return reads_memory(index); };
  // A warp's few stores are over before TMA would have fetched its tensor map.
  const bool gains = found.adds || loop.layout.value().slots() > kMostSlotsByThreads;
  if (!env.can_use_tma() || !gains || !box || std::ranges::any_of(box->origin, is_unsettled) ||
      !tma_can_address(*box, env.facts) || !env.facts.divides(piece, tensor->shape.back()) ||
      found.chunk_shape()[1] % piece != 0)
    return;
  if (has_bounds(tensor) && is_harmless(loop, env))
    test = beyond_bounds(test, tensor, found.store.indices);
  Expr whole = always(test, true, loop);
  if (!whole || reads_memory(whole)) return;
  for (const Expr& index : box->origin) whole = both(whole, ge(index, 0));
  found.box = *box;
  found.is_whole = simplify(whole, env.facts);
}

/// That pays only where the threads would write parts of 32-byte sectors.
void offer_to_warps(BoxStore& found, const Expr& test, const Parallel& loop, const GpuEnv& env) {
  const Buffer& tensor = found.store.buffer;
  const int64_t piece = kVectorBytes / bytes(tensor->dtype);
  if (found.adds || found.is_transposed || bytes(tensor->dtype) > 2 ||
      found.chunk_columns() < 2 * piece ||
      (env.can_use_tma() && loop.layout.value().slots() <= kMostSlotsByThreads) ||
      (!is_int(test, 1) && !is_harmless(loop, env)))
    return;

  // Another lane works the place out, and must find the same.
  const std::set<Buffer> written = effects_of(env.kernel.body).writes;
  const auto is_unsettled = [&](const Expr& e) {
    return std::ranges::any_of(effects_of(e).reads, [&](const Buffer& read) {
      return !read.in(Scope::Global) || env.facts.may_alias(written, read);
    });
  };
  if (is_unsettled(test) || std::ranges::any_of(found.store.indices, is_unsettled)) return;

  const Var run("run"), lane("lane");
  Facts facts = env.facts.branch();
  facts.define_index(run, loop.extents[1] / piece);
  facts.define_index(lane, i32(piece));
  std::vector<Expr> indices = found.store.indices;
  for (Expr& index : indices)
    index = simplify(substitute(index, {{loop.vars[1], run * piece + lane}}), facts);
  if (facts.divides(piece, tensor->shape.back()) &&
      vector_width(tensor, indices, lane, piece, facts) == piece)
    found.wanted = test;
}

}  // namespace

int64_t BoxStore::chunk_columns() const {
  constexpr int64_t kLineBytes = 128, kMostLines = 64;
  const int64_t columns = tiling.warp_columns(), unit = tiling.atom->columns;
  if (!is_transposed) return std::gcd(columns, kLineBytes / bytes(store.buffer->dtype));
  int64_t lines = kMostLines;
  while (columns % lines != 0) lines -= unit;
  return lines;
}

std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuEnv& env) {
  if (env.target.is_amd || env.has_partial_warp()) return std::nullopt;
  const FragmentLayout& layout = loop.layout.value();
  auto tiling = accumulator_tiling(layout, env);
  const bool is_transposed = !tiling && layout.rank() == 2;
  if (is_transposed)
    tiling =
        accumulator_tiling(layout.project({layout.shape()[1], layout.shape()[0]}, {1, 0}), env);
  if (!tiling) return std::nullopt;

  std::vector<Stmt> names;
  Substitution values;
  Expr test = boolean(true);
  Stmt last = loop.body;
  while (last.as<Block>() || (last.as<If>() && !last.as<If>()->else_body)) {
    if (const auto* guard = last.as<If>()) {
      test = both(test, substitute(guard->condition, values));
      last = Stmt(guard->then_body);
      continue;
    }
    const std::vector<Stmt> stmts = statements(last);
    for (const Stmt& s : std::span(stmts).first(stmts.size() - 1)) {
      const auto* let = s.as<Let>();
      if (!let) return std::nullopt;
      const Expr value = substitute(let->value, values);
      // An index that is too long to spell out counts as one that other lanes cannot find.
      values[let->var] =
          is_short(value) ? value : value_of(Buffer("long", value.dtype(), Scope::Local, {1}));
      names.push_back(s);
    }
    last = stmts.back();
  }

  const auto* update = last.as<Update>();
  const bool adds = update && update->kind == UpdateKind::Combine && update->op == BinaryOp::Add &&
                    update->reach != Reach::System && !update->previous &&
                    (update->buffer->dtype == DType::F32 || update->buffer->dtype == DType::F16 ||
                     update->buffer->dtype == DType::BF16);
  if (!adds && !last.as<Store>()) return std::nullopt;
  BoxStore found{*tiling, names,
                 adds ? Store{update->buffer, update->indices, update->value} : *last.as<Store>(),
                 adds, is_transposed};
  if (!found.store.buffer.in(Scope::Global)) return std::nullopt;
  for (Expr& index : found.store.indices) index = substitute(index, values);
  offer_to_tma(found, test, loop, env);
  offer_to_warps(found, test, loop, env);
  return found.wanted || !is_int(found.is_whole, 0) ? std::optional(found) : std::nullopt;
}

int users_of(const Buffer& buffer, const Stmt& body, const Facts& facts) {
  int users = 0;
  for (const Access& access : accesses_in(body))
    users += facts.may_alias(access.buffer, buffer) ? 1 : 0;
  for_each_expr(body, [&](const Expr& e) {
    users += e.as<Address>() && facts.may_alias(e.as<Address>()->buffer, buffer) ? 1 : 0;
  });
  for_each<Instruction>(body, [&](const Instruction& op) {
    users += static_cast<int>(std::ranges::count(op.reads, buffer));
  });
  const auto count = [&](const Region& region) {
    users += facts.may_alias(region.buffer, buffer) ? 1 : 0;
  };
  for_each<Copy>(body, [&](const Copy& copy) { count(copy.source), count(copy.destination); });
  for_each<Gemm>(body, [&](const Gemm& gemm) { count(gemm.a), count(gemm.b); });
  return users;
}

}  // namespace tw
