#include "lower/gpu/memory/box_stores.h"

#include <algorithm>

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

/// The box that a store goes through, if its place is known before the loop.
std::optional<Region> settled_box(const Parallel& loop, const Store& store) {
  std::set<const void*> inner;
  for_each<Let>(loop.body, [&](const Let& let) { inner.insert(let.var.id()); });
  const auto varies = [&](const Expr& index) {
    return any_expr(index, [&](const Expr& e) { return e.as<Load>() || inner.contains(e.id()); });
  };
  const auto box = box_of(loop, store.buffer, store.indices);
  return box && std::ranges::none_of(box->origin, varies) ? box : std::nullopt;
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

}  // namespace

std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuEnv& env) {
  if (env.target.is_amd || env.has_partial_warp()) return std::nullopt;
  const auto* guard = loop.body.as<If>();
  if (guard && guard->else_body) return std::nullopt;
  std::vector<Stmt> names = statements(guard ? guard->then_body : loop.body);
  const Stmt last = names.back();
  names.pop_back();
  const auto* update = last.as<Update>();
  const bool adds = update && update->kind == UpdateKind::Combine && update->op == BinaryOp::Add &&
                    update->reach != Reach::System && !update->previous &&
                    update->buffer->dtype == DType::F32;
  const Store sum = adds ? Store{update->buffer, update->indices, update->value} : Store();
  const Store* store = adds ? &sum : last.as<Store>();
  const auto tiling = accumulator_tiling(loop.layout.value(), env);
  if (!store || !tiling ||
      !std::ranges::all_of(names, [](const Stmt& s) { return s.as<Let>() != nullptr; }))
    return std::nullopt;

  // TMA clips a store at the far ends of a tensor, in units of 16 bytes.
  const Facts& facts = env.facts;
  const int64_t piece = kVectorBytes / bytes(store->buffer->dtype);
  const auto box = settled_box(loop, *store);
  if (!box || !tma_can_address(*box, facts) || !facts.divides(piece, box->buffer->shape.back()) ||
      tiling->warp_columns() % piece != 0) {
    return std::nullopt;
  }
  Expr test = guard ? guard->condition : boolean(true);
  if (guard && has_bounds(store->buffer) && is_harmless(loop, env))
    test = beyond_bounds(test, store->buffer, store->indices);
  Expr whole = always(test, true, loop);
  if (!whole || reads_memory(whole)) return std::nullopt;
  for (const Expr& index : box->origin) whole = both(whole, ge(index, 0));
  BoxStore result{*tiling, *box, names, store->value, adds, simplify(whole, facts)};
  // Without TMA, that pays only where the threads would write parts of 32-byte sectors.
  const bool warps_gain = bytes(store->buffer->dtype) <= 2 && result.chunk_width() >= 2 * piece;
  // A warp's few stores are over before TMA would have fetched its tensor map.
  const bool tma_gains = adds || loop.layout->slots() > kMostSlotsByThreads;
  return (env.can_use_tma() ? tma_gains : warps_gain) ? std::optional(result) : std::nullopt;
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
