#include "lower/gpu/bulk_stores.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "analysis/contiguity.h"
#include "analysis/corners.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/gpu/expand_parallel.h"
#include "lower/gpu/shared_layouts.h"
#include "lower/gpu/tma.h"
#include "target/instructions.h"

namespace tw {
namespace {

/// A loop that ends by storing one element of a box of a tensor, in an accumulator's layout.
struct BoxStore {
  WarpTiling tiling;
  Region box;
  std::vector<Stmt> names;  ///< The Lets before the store.
  Expr value;
  bool adds;      ///< It is an atomic addition instead.
  Expr is_whole;  ///< If not, the loop skips some of the box, or the box starts before its tensor.

  /// A warp stores its part in chunks of 16 rows.
  int64_t chunk_width() const {
    return std::gcd(tiling.warp_columns(), 128 / bytes(box.buffer->dtype));
  }
  int64_t chunks() const { return tiling.row_tiles() * tiling.warp_columns() / chunk_width(); }
};

std::optional<WarpTiling> accumulator_tiling(const FragmentLayout& layout, int warps) {
  if (layout.rank() != 2 || layout.overhangs()) return std::nullopt;
  for (int warps_m = 1; warps_m <= warps; ++warps_m) {
    const WarpTiling tiling{layout.shape()[0], layout.shape()[1], warps_m, warps / warps_m};
    if (warps % warps_m == 0 && tiling.accumulator() == layout) return tiling;
  }
  return std::nullopt;
}

/// The box that a store goes through as the loop's variables do.
std::optional<Region> box_of(const Parallel& loop, const Store& store) {
  Region box{store.buffer, store.indices, loop.layout.value().shape(), {}};
  for (const Var& var : loop.vars) {
    const auto index =
        std::ranges::find_if(box.origin, [&](const Expr& e) { return uses(e, var); });
    if (index == box.origin.end() || !(*index = without_unit_term(*index, var)))
      return std::nullopt;
    box.axes.push_back(static_cast<int>(index - box.origin.begin()));
  }
  std::set<const void*> inner;
  for (const Var& var : loop.vars) inner.insert(var.id());
  for_each<Let>(loop.body, [&](const Let& let) { inner.insert(let.var.id()); });
  const auto varies = [&](const Expr& index) {
    return any_expr(index, [&](const Expr& e) { return e.as<Load>() || inner.contains(e.id()); });
  };
  if (box.axes[0] >= box.axes[1] || std::ranges::any_of(box.origin, varies)) return std::nullopt;
  return box;
}

std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuContext& context) {
  if (!context.can_use_tma()) return std::nullopt;
  const auto* guard = loop.body.as<If>();
  Expr whole = !guard             ? boolean(true)
               : guard->else_body ? Expr()
                                  : always(guard->condition, true, loop);
  if (!whole || reads_memory(whole)) return std::nullopt;
  std::vector<Stmt> names = statements(guard ? guard->then_body : loop.body);
  const Stmt last = names.back();
  names.pop_back();
  const auto* update = last.as<Update>();
  const bool adds = update && update->kind == UpdateKind::Combine && update->op == BinaryOp::Add &&
                    !update->previous && update->buffer->dtype == DType::F32;
  const Store sum = adds ? Store{update->buffer, update->indices, update->value} : Store();
  const Store* store = adds ? &sum : last.as<Store>();
  const auto tiling = accumulator_tiling(loop.layout.value(), context.whole_warps());
  if (!store || !tiling ||
      !std::ranges::all_of(names, [](const Stmt& s) { return s.as<Let>() != nullptr; }))
    return std::nullopt;

  // The engine clips a store at the far ends of a tensor, in units of 16 bytes.
  const Facts& facts = context.facts;
  const int64_t piece = kVectorBytes / bytes(store->buffer->dtype);
  const auto box = box_of(loop, *store);
  if (!box || !tma_can_address(*box, facts) || !facts.divides(piece, box->buffer->shape.back()) ||
      tiling->warp_columns() % piece != 0) {
    return std::nullopt;
  }
  for (const Expr& index : box->origin) whole = both(whole, ge(index, 0));
  return BoxStore{*tiling, *box, names, store->value, adds, simplify(whole, facts)};
}

bool is_always_bulk(const Parallel& loop, const GpuContext& context) {
  const auto store = as_box_store(loop, context);
  return store && is_int(store->is_whole, 1);
}

/// How many statements of a body may use a buffer's memory.
int users_of(const Buffer& buffer, const Stmt& body, const Facts& facts) {
  int users = 0;
  for (const Access& access : accesses_in(body))
    users += facts.may_alias(access.buffer, buffer) ? 1 : 0;
  const auto count = [&](const Region& region) {
    users += facts.may_alias(region.buffer, buffer) ? 1 : 0;
  };
  for_each<Copy>(body, [&](const Copy& copy) { count(copy.source), count(copy.destination); });
  for_each<Gemm>(body, [&](const Gemm& gemm) { count(gemm.a), count(gemm.b); });
  return users;
}

bool are_apart(const Region& a, const Region& b, const Facts& facts) {
  for (int axis = 0; axis < a.buffer.rank(); ++axis) {
    const Expr gap = b.origin[axis] - a.origin[axis];
    if (can_prove(ge(gap, a.extent_on(axis)), facts) ||
        can_prove(le(gap, -b.extent_on(axis)), facts))
      return true;
  }
  return false;
}

/// The loop with the copy's work folded in, if it fills the copy's source and nothing else.
std::optional<Parallel> fuse(Parallel loop, const Copy& copy) {
  std::vector<Stmt> body = statements(loop.body);
  const Stmt last = body.back();
  const auto* store = last.as<Store>();
  const std::vector<Expr> point(loop.vars.begin(), loop.vars.end());
  if (!store || store->buffer != copy.source.buffer || !copy.source.is_whole() ||
      !equal(store->indices, point) || !equal(loop.extents, store->buffer->shape) ||
      copy.source.rank() != store->buffer.rank()) {
    return std::nullopt;
  }
  const Buffer& tensor = copy.destination.buffer;
  body.back() = {last.loc(),
                 Store{tensor, copy.destination.at(point), cast(tensor->dtype, store->value)}};
  loop.body = block(body);
  return loop;
}

class BulkStores final : public Mutator {
 public:
  BulkStores(const Stmt& body, Placement& placement, int64_t budget, GpuContext& context)
      : body_(body),
        uniformity_(body, {context.kernel.thread}),
        placement_(placement),
        budget_(budget),
        context_(context) {}

  Stmt allocations() const { return block(allocations_); }

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (const auto* loop = s.as<Parallel>()) {
      // Nothing else may use the tensor, since nothing else waits for the store.
      const auto store = as_box_store(*loop, context_);
      if (!store || uniformity_.observes_threads(s) ||
          (in_loop_ && !store->adds && !is_int(store->is_whole, 1)) ||
          users_of(store->box.buffer, body_, context_.facts) != 1 + stores_beside(store->box))
        return s;
      const Buffer staging = make_room(*store);
      if (!staging) return s;
      const Stmt bulk = expand(*loop, *store, staging, s.loc());
      return is_int(store->is_whole, 1) ? bulk : Stmt(s.loc(), If{store->is_whole, bulk, clone(s)});
    }
    if (s.as<Team>()) return s;
    const bool was_in_loop = std::exchange(in_loop_, in_loop_ || s.as<For>() || s.as<While>());
    Stmt result = mutate_children(s);
    in_loop_ = was_in_loop;
    return result;
  }

 private:
  /// How many loops store to boxes of the same tensor that cannot meet this one, in any turn.
  int stores_beside(const Region& box) const {
    int count = 0;
    for (const Stmt& s : statements(body_)) {
      const auto other =
          s.as<Parallel>() ? as_box_store(*s.as<Parallel>(), context_) : std::nullopt;
      if (!in_loop_ && other && other->box.buffer == box.buffer &&
          are_apart(box, other->box, context_.facts))
        ++count;
    }
    return count;
  }

  /// For each warp, as many chunks as fit: two let it fill one while the engine reads the other.
  /// Stores whose chunks are alike use the same memory.
  Buffer make_room(const BoxStore& store) {
    const Buffer& tensor = store.box.buffer;
    Buffer& room = rooms_[{tensor->dtype, store.chunk_width()}];
    for (int64_t count = std::min<int64_t>(store.chunks(), 4); count > 0 && !room; --count) {
      const Buffer staging =
          in_panels({tensor->name + "_staging",
                     tensor->dtype,
                     Scope::Shared,
                     {context_.whole_warps(), count, kMmaRows, store.chunk_width()}},
                    0);
      if (placement_.bytes_with(staging) > budget_) continue;
      placement_.append(room = staging);
      allocations_.emplace_back(context_.loc, Allocate{room});
    }
    return room;
  }

  Stmt expand(Parallel loop, const BoxStore& store, const Buffer& staging, const SourceLoc& loc) {
    const int64_t count = staging.static_shape()[1];
    const int64_t width = staging.static_shape()[3];
    const int64_t across = store.tiling.warp_columns() / width;
    const int64_t slots = kMmaRows * width / context_.target.warp_size;
    const Var map = make_tensor_map(store.box, {kMmaRows, width}, staging, context_);
    const Expr& warp = context_.warp;

    Code code(loc, context_.facts);
    const auto as_leader = [&](Opcode wait, int64_t pending) {
      code.when(context_.leader, [&] { code.run(wait, {}, {.count = static_cast<int>(pending)}); });
    };

    // An earlier turn of an enclosing loop may have stored to the same elements, from any warp.
    const bool overwrites = in_loop_ && !store.adds;
    as_leader(overwrites ? Opcode::TmaWait : Opcode::TmaWaitRead, 0);
    if (overwrites) code.run(Opcode::BarrierSync);

    code.unrolled("chunk", store.tiling.row_tiles() * across, [&](const Var& chunk) {
      code.when(ge(chunk, count), [&] { as_leader(Opcode::TmaWaitRead, count - 1); });
      code.run(Opcode::WarpSync);
      std::vector<Stmt> body = store.names;
      body.emplace_back(loc,
                        Store{staging,
                              {warp, chunk % count, loop.vars[0] % kMmaRows, loop.vars[1] % width},
                              store.value});
      loop.body = block(body);
      code.add(expand_slots(loop, chunk * slots, slots, loc, context_));
      code.run(Opcode::FenceProxyAsync);
      code.run(Opcode::WarpSync);
      code.when(context_.leader, [&] {
        const int warps_m = store.tiling.warps_m;
        const Expr row = (chunk / across * warps_m + warp % warps_m) * kMmaRows;
        const Expr column = (warp / warps_m * across + chunk % across) * width;
        code.add(tma_instruction(store.adds ? Opcode::TmaAdd : Opcode::TmaStore,
                                 {address(staging, {warp, chunk % count, i32(0), i32(0)}), map},
                                 store.box, {row, column}));
        code.run(Opcode::TmaCommit);
      });
    });
    return code.finish();
  }

  Stmt body_;
  Uniformity uniformity_;
  Placement& placement_;
  int64_t budget_;
  GpuContext& context_;
  bool in_loop_ = false;
  std::map<std::pair<DType, int64_t>, Buffer> rooms_;
  std::vector<Stmt> allocations_;
};

}  // namespace

Stmt skip_staging_tiles(const Stmt& body, GpuContext& context) {
  const Facts& facts = context.facts;
  return rewrite<Block>(body, [&](const Block& op, const Stmt&) {
    std::vector<Stmt> stmts = op.stmts;
    for (size_t i = 0; i + 1 < stmts.size(); ++i) {
      const auto* loop = stmts[i].as<Parallel>();
      const auto* copy = stmts[i + 1].as<Copy>();
      const auto fused = loop && copy ? fuse(*loop, *copy) : std::nullopt;
      if (!fused || contains<Team>(body) || !is_always_bulk(*fused, context) ||
          users_of(copy->source.buffer, body, facts) != 2 ||
          users_of(copy->destination.buffer, body, facts) != 1) {
        continue;
      }
      stmts[i] = {stmts[i + 1].loc(), *fused};
      stmts[i + 1] = {};
    }
    return block(stmts);
  });
}

int64_t staging_bytes(const Stmt& body, const GpuContext& context) {
  int64_t total = 0;
  for_each<Parallel>(body, [&](const Parallel& loop) {
    const auto store = as_box_store(loop, context);
    if (!store) return;
    total += std::min<int64_t>(store->chunks(), 2) * kMmaRows * store->chunk_width() *
             bytes(store->box.buffer->dtype);
  });
  return total * context.whole_warps();
}

Role use_bulk_stores(Role role, Placement& placement, int64_t budget, GpuContext& context) {
  BulkStores stores(role.body, placement, budget, context);
  role.body = stores.mutate(role.body);
  if (stores.allocations()) {
    role.body = block({stores.allocations(), role.body});
    // The block's memory must outlive the engine's reading of it.
    Code code(context.loc, context.facts);
    code.when(context.leader, [&] { code.run(Opcode::TmaWaitRead, {}, {.count = 0}); });
    role.end = block({role.end, code.finish()});
  }
  return role;
}

}  // namespace tw
