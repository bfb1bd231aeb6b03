#include "lower/gpu/memory/bulk_stores.h"

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/shared_layouts.h"
#include "lower/gpu/memory/box_stores.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/memory/tma.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/thread/expand_parallel.h"
#include "lower/gpu/thread/vectorize.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

bool are_apart(const Region& a, const Region& b, const Facts& facts) {
  for (int axis = 0; axis < a.buffer.rank(); ++axis) {
    const Expr gap = b.origin[axis] - a.origin[axis];
    if (can_prove(ge(gap, a.extent_on(axis)), facts) ||
        can_prove(le(gap, -b.extent_on(axis)), facts))
      return true;
  }
  return false;
}

class BulkStores final : public Mutator {
 public:
  BulkStores(const Stmt& body, Placement& placement, int64_t budget, const GpuEnv& env)
      : body_(body),
        uniformity_(body, {env.kernel.thread}),
        placement_(placement),
        budget_(budget),
        env_(env) {}

  Stmt allocations() const { return block(allocations_); }

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (const auto* loop = s.as<Parallel>()) {
      // Nothing else may use the tensor, since nothing else waits for the store.
      const auto store = as_box_store(*loop, env_);
      if (!store || uniformity_.observes_threads(s) ||
          (in_loop_ && !store->adds && !as_int(store->is_whole)) ||
          users_of(store->store.buffer, body_, env_.facts) != 1 + stores_beside(*loop, *store))
        return s;
      const Buffer staging = make_room(*store);
      if (!staging) return s;
      Code code(s.loc(), env_.facts);
      code.when(
          store->is_whole, [&] { code.add(by_tma(*loop, *store, staging, s.loc())); },
          [&] { code.add(clone(store->wanted ? by_warps(*loop, *store, staging, s.loc()) : s)); });
      return code.finish();
    }
    if (s.as<WarpRole>() || s.as<Async>()) return s;
    const bool was_in_loop = std::exchange(in_loop_, in_loop_ || s.as<For>() || s.as<While>());
    Stmt result = mutate_children(s);
    in_loop_ = was_in_loop;
    return result;
  }

 private:
  /// How many loops store to boxes of the same tensor that cannot meet this one, in any iteration.
  int stores_beside(const Parallel& loop, const BoxStore& store) const {
    const auto box_in = [](const Parallel& in, const BoxStore& of) {
      const auto box = box_of(in, of.store.buffer, of.store.indices);
      return box && std::ranges::none_of(box->origin, reads_memory) ? box : std::nullopt;
    };
    const auto box = in_loop_ ? std::nullopt : box_in(loop, store);
    int count = 0;
    for (const Stmt& s : statements(box ? body_ : Stmt())) {
      const auto other = s.as<Parallel>() ? as_box_store(*s.as<Parallel>(), env_) : std::nullopt;
      const auto its = other ? box_in(*s.as<Parallel>(), *other) : std::nullopt;
      if (its && its->buffer == box->buffer && are_apart(*box, *its, env_.facts)) ++count;
    }
    return count;
  }

  /// For each warp, as many chunks as fit: two let it fill one while TMA reads the other.
  /// Stores whose chunks are alike use the same memory.
  Buffer make_room(const BoxStore& store) {
    const Buffer& tensor = store.store.buffer;
    const std::vector<int64_t> shape = store.chunk_shape();
    Buffer& room = rooms_[{tensor->dtype, shape}];
    const int64_t most = env_.can_use_tma() ? 4 : 1;
    for (int64_t count = std::min(store.chunks(), most); count > 0 && !room; --count) {
      const Buffer staging = in_panels({tensor->name + "_staging",
                                        tensor->dtype,
                                        Scope::Shared,
                                        {env_.whole_warps(), count, shape[0], shape[1]}},
                                       0);
      if (placement_.bytes_with(staging) > budget_) continue;
      placement_.append(room = staging);
      allocations_.emplace_back(env_.loc, Allocate{room, placement_.offsets.at(room)});
    }
    return room;
  }

  /// Has each warp lay a chunk down, in the slot `chunk % count` of its staging area.
  void lay_down(Code& code, Parallel loop, const BoxStore& store, const Buffer& staging,
                const Expr& chunk, const SourceLoc& loc) {
    const int64_t count = staging.static_shape()[1];
    const std::vector<int64_t> shape = store.chunk_shape();
    const int64_t slots = product(shape) / env_.target.warp_size;
    const std::vector<Expr> place{env_.warp, chunk % count, loop.vars[0] % shape[0],
                                  loop.vars[1] % shape[1]};
    loop.body = block({block(store.names), Stmt(loc, Store{staging, place, store.store.value})});
    code.add(expand_slots(loop, chunk * slots, slots, loc, env_));
  }

  /// The row and column of the box at which the warp's chunk begins.
  std::vector<Expr> corner(const BoxStore& store, const Expr& chunk) const {
    const int64_t across = store.tiling.warp_columns() / store.chunk_columns();
    const int warps_m = store.tiling.warps_m;
    return store.in_order(
        (chunk / across * warps_m + env_.warp % warps_m) * store.tiling.atom->rows,
        (env_.warp / warps_m * across + chunk % across) * store.chunk_columns());
  }

  Stmt by_tma(const Parallel& loop, const BoxStore& store, const Buffer& staging,
              const SourceLoc& loc) {
    const int64_t count = staging.static_shape()[1];
    Code code(loc, env_.facts);
    const Var map = make_tensor_map(code, store.box, store.chunk_shape(), staging, env_.facts);
    const auto as_leader = [&](Opcode wait, int64_t pending) {
      code.when(env_.leader, [&] { code.run(wait, {}, {.count = static_cast<int>(pending)}); });
    };

    // An earlier iteration of an enclosing loop may have stored to the same elements, from any
    // warp.
    const bool overwrites = in_loop_ && !store.adds;
    as_leader(overwrites ? Opcode::TmaWait : Opcode::TmaWaitRead, 0);
    if (overwrites) code.run(Opcode::BarrierSync);

    code.unrolled("chunk", store.chunks(), [&](const Var& chunk) {
      code.when(ge(chunk, count), [&] { as_leader(Opcode::TmaWaitRead, count - 1); });
      code.run(Opcode::WarpSync);
      lay_down(code, loop, store, staging, chunk, loc);
      code.run(Opcode::FenceProxyAsync);
      code.run(Opcode::WarpSync);
      code.when(env_.leader, [&] {
        code.add(
            tma_instruction(store.adds ? Opcode::TmaAdd : Opcode::TmaStore,
                            {address(staging, {env_.warp, chunk % count, i32(0), i32(0)}), map},
                            store.box, corner(store, chunk)));
        code.run(Opcode::TmaCommit);
      });
    });
    return code.finish();
  }

  Stmt by_warps(const Parallel& loop, const BoxStore& store, const Buffer& staging,
                const SourceLoc& loc) {
    Facts& facts = env_.facts;
    const int64_t piece = kVectorBytes / bytes(staging->dtype);
    const int64_t across = store.chunk_columns() / piece;
    const int64_t rows = env_.target.warp_size / across;
    const bool was_used = !used_.insert(staging).second || in_loop_ || env_.can_use_tma();

    Code code(loc, facts);
    if (env_.can_use_tma())
      code.when(env_.leader, [&] { code.run(Opcode::TmaWaitRead, {}, {.count = 0}); });
    code.unrolled("chunk", store.chunks(), [&](const Var& chunk) {
      // Other lanes may still be reading the chunk before.
      code.when(ge(chunk, was_used ? 0 : 1), [&] { code.run(Opcode::WarpSync); });
      lay_down(code, loop, store, staging, chunk, loc);
      code.run(Opcode::WarpSync);
      code.unrolled("round", store.tiling.atom->rows / rows, [&](const Var& round) {
        const Var e("e");
        facts.define_index(e, i32(piece));
        const Expr row = round * rows + env_.lane / across;
        const Expr column = env_.lane % across * piece + e;
        const std::vector<Expr> first = corner(store, chunk);
        const Store moved{
            store.store.buffer, store.store.indices,
            load(staging, {env_.warp, chunk % staging.static_shape()[1], row, column})};
        const Stmt out =
            substitute({loc, If{store.wanted, {loc, moved}}},
                       {{loop.vars[0], first[0] + row}, {loop.vars[1], first[1] + column}});
        code.add(vectorize(e, piece, simplify(out, facts), facts));
      });
    });
    return code.finish();
  }

  Stmt body_;
  Uniformity uniformity_;
  Placement& placement_;
  int64_t budget_;
  const GpuEnv& env_;
  bool in_loop_ = false;
  std::map<std::pair<DType, std::vector<int64_t>>, Buffer> rooms_;
  std::set<Buffer> used_;
  std::vector<Stmt> allocations_;
};

Stmt finish_before_publishing(const Stmt& body, const GpuEnv& env) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    const bool tells_cluster = !env.kernel.cluster.empty() && is_cluster_barrier(s) &&
                               !is_instruction(s, Opcode::ClusterWait);
    if (!is_instruction(s, Opcode::Publish) && !tells_cluster) return s;
    Code code(s.loc(), env.facts);
    code.when(env.leader, [&] {
      code.run(Opcode::TmaWait, {}, {.count = 0});
      code.run(Opcode::FenceProxyAsync, {}, {.count = 1});
    });
    return block({code.finish(), s});
  });
}

}  // namespace

int64_t staging_bytes(const Stmt& body, const GpuEnv& env) {
  int64_t total = 0;
  for_each<Parallel>(body, [&](const Parallel& loop) {
    const auto store = as_box_store(loop, env);
    if (!store) return;
    total += std::min<int64_t>(store->chunks(), 2) * product(store->chunk_shape()) *
             bytes(store->store.buffer->dtype);
  });
  return total * env.whole_warps();
}

Stmt use_bulk_stores(const Stmt& kernel, const GpuEnv& env) {
  Placement placement = Placement::of(kernel);
  const int64_t budget = shared_budget(Demand::of(kernel), env.kernel.blocks_per_sm, env);
  return rewrite_consumer(kernel, env, [&](TileLoop loop) {
    BulkStores stores(loop.body, placement, budget, env);
    const Stmt body = stores.mutate(loop.body);
    const bool uses_tma = stores.allocations() && env.can_use_tma();
    loop.body =
        block({stores.allocations(), uses_tma ? finish_before_publishing(body, env) : body});
    Code code(env.loc, env.facts);
    code.add(loop);
    // The block's memory must outlive TMA's reading of it.
    if (uses_tma) code.when(env.leader, [&] { code.run(Opcode::TmaWaitRead, {}, {.count = 0}); });
    return code.finish();
  });
}

}  // namespace tw
