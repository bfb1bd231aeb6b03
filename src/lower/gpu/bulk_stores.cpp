#include "lower/gpu/bulk_stores.h"

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/gpu/box_stores.h"
#include "lower/gpu/expand_parallel.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/shared_layouts.h"
#include "lower/gpu/tma.h"
#include "lower/gpu/vectorize.h"
#include "lower/place.h"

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
      const Stmt bulk = context_.can_use_tma() ? by_engine(*loop, *store, staging, s.loc())
                                               : by_warps(*loop, *store, staging, s.loc());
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
    const int64_t most = context_.can_use_tma() ? 4 : 1;
    for (int64_t count = std::min(store.chunks(), most); count > 0 && !room; --count) {
      const Buffer staging =
          in_panels({tensor->name + "_staging",
                     tensor->dtype,
                     Scope::Shared,
                     {context_.whole_warps(), count, kMmaRows, store.chunk_width()}},
                    0);
      if (placement_.bytes_with(staging) > budget_) continue;
      placement_.append(room = staging);
      allocations_.emplace_back(context_.loc, Allocate{room, placement_.offsets.at(room)});
    }
    return room;
  }

  /// Has each warp lay a chunk down, in the slot `chunk % count` of its staging area.
  void lay_down(Code& code, Parallel loop, const BoxStore& store, const Buffer& staging,
                const Expr& chunk, const SourceLoc& loc) {
    const int64_t count = staging.static_shape()[1];
    const int64_t width = store.chunk_width();
    const int64_t slots = kMmaRows * width / context_.target.warp_size;
    const std::vector<Expr> place{context_.warp, chunk % count, loop.vars[0] % kMmaRows,
                                  loop.vars[1] % width};
    loop.body = block({block(store.names), Stmt(loc, Store{staging, place, store.value})});
    code.add(expand_slots(loop, chunk * slots, slots, loc, context_));
  }

  /// The row and column of the box at which the warp's chunk begins.
  std::vector<Expr> corner(const BoxStore& store, const Expr& chunk) const {
    const int64_t across = store.tiling.warp_columns() / store.chunk_width();
    const int warps_m = store.tiling.warps_m;
    return {(chunk / across * warps_m + context_.warp % warps_m) * kMmaRows,
            (context_.warp / warps_m * across + chunk % across) * store.chunk_width()};
  }

  Stmt by_engine(const Parallel& loop, const BoxStore& store, const Buffer& staging,
                 const SourceLoc& loc) {
    const int64_t count = staging.static_shape()[1];
    const Var map = make_tensor_map(store.box, {kMmaRows, store.chunk_width()}, staging, context_);

    Code code(loc, context_.facts);
    const auto as_leader = [&](Opcode wait, int64_t pending) {
      code.when(context_.leader, [&] { code.run(wait, {}, {.count = static_cast<int>(pending)}); });
    };

    // An earlier turn of an enclosing loop may have stored to the same elements, from any warp.
    const bool overwrites = in_loop_ && !store.adds;
    as_leader(overwrites ? Opcode::TmaWait : Opcode::TmaWaitRead, 0);
    if (overwrites) code.run(Opcode::BarrierSync);

    code.unrolled("chunk", store.chunks(), [&](const Var& chunk) {
      code.when(ge(chunk, count), [&] { as_leader(Opcode::TmaWaitRead, count - 1); });
      code.run(Opcode::WarpSync);
      lay_down(code, loop, store, staging, chunk, loc);
      code.run(Opcode::FenceProxyAsync);
      code.run(Opcode::WarpSync);
      code.when(context_.leader, [&] {
        code.add(
            tma_instruction(store.adds ? Opcode::TmaAdd : Opcode::TmaStore,
                            {address(staging, {context_.warp, chunk % count, i32(0), i32(0)}), map},
                            store.box, corner(store, chunk)));
        code.run(Opcode::TmaCommit);
      });
    });
    return code.finish();
  }

  Stmt by_warps(const Parallel& loop, const BoxStore& store, const Buffer& staging,
                const SourceLoc& loc) {
    Facts& facts = context_.facts;
    const int64_t piece = kVectorBytes / bytes(staging->dtype);
    const int64_t across = store.chunk_width() / piece;
    const int64_t rows = context_.target.warp_size / across;
    const bool was_used = !used_.insert(staging).second || in_loop_;

    Code code(loc, facts);
    code.unrolled("chunk", store.chunks(), [&](const Var& chunk) {
      // Other lanes may still be reading the chunk before.
      code.when(ge(chunk, was_used ? 0 : 1), [&] { code.run(Opcode::WarpSync); });
      lay_down(code, loop, store, staging, chunk, loc);
      code.run(Opcode::WarpSync);
      code.unrolled("turn", kMmaRows / rows, [&](const Var& turn) {
        const Var e("e");
        facts.define_index(e, i32(piece));
        const Expr row = turn * rows + context_.lane / across;
        const Expr column = context_.lane % across * piece + e;
        const std::vector<Expr> first = corner(store, chunk);
        const Store out{store.box.buffer, store.box.at({first[0] + row, first[1] + column}),
                        load(staging, {context_.warp, i32(0), row, column})};
        code.add(vectorize(e, piece, simplify(Stmt(loc, out), facts), facts));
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
  std::set<Buffer> used_;
  std::vector<Stmt> allocations_;
};

Stmt finish_before_publishing(const Stmt& body, GpuContext& context) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    if (!is_instruction(s, Opcode::Publish)) return s;
    Code code(s.loc(), context.facts);
    code.when(context.leader, [&] {
      code.run(Opcode::TmaWait, {}, {.count = 0});
      code.run(Opcode::FenceProxyAsync, {}, {.count = 1});
    });
    return block({code.finish(), s});
  });
}

}  // namespace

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

Stmt use_bulk_stores(const Stmt& kernel, GpuContext& context) {
  Placement placement = Placement::of(kernel);
  const int64_t budget = shared_budget(Demand::of(kernel), context.kernel.blocks_per_sm, context);
  return rewrite_consumer(kernel, [&](TileLoop loop) {
    BulkStores stores(loop.body, placement, budget, context);
    const Stmt body = stores.mutate(loop.body);
    const bool uses_tma = stores.allocations() && context.can_use_tma();
    loop.body =
        block({stores.allocations(), uses_tma ? finish_before_publishing(body, context) : body});
    Code code(context.loc, context.facts);
    code.add(loop);
    // The block's memory must outlive TMA's reading of it.
    if (uses_tma)
      code.when(context.leader, [&] { code.run(Opcode::TmaWaitRead, {}, {.count = 0}); });
    return code.finish();
  });
}

}  // namespace tw
