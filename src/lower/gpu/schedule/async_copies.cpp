#include "lower/gpu/schedule/async_copies.h"

#include <algorithm>
#include <numeric>

#include "analysis/simplify.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/schedule/live_ranges.h"

namespace tw {
namespace {

class Prefetcher final : public Mutator {
 public:
  Prefetcher(const Stmt& body, GpuContext& context, int most_stages)
      : context_(context), most_stages_(most_stages) {
    const EarlyLoads loads = find_live_ranges(body, context, Issuer::Threads, [&](const Stmt& s) {
      return obstacle_to_cp_async(s, context);
    });
    result_.declined = loads.declined;
    for (const auto& [tile, ranges] : loads.ranges) {
      if (const auto why = obstacle(tile, ranges)) {
        result_.declined[tile] = *why;
        continue;
      }
      versions_[tile] = versioned(tile, result_.depths[tile] = depth_of(ranges, most_stages));
      for (const LiveRange& range : ranges) early_.insert(range.copy.id());
    }
  }

  AsyncCopies run(const Stmt& body) {
    Code code(context_.loc, context_.facts);
    for (const auto& [tile, versions] : versions_) code.allocate(versions);
    code.add(mutate(body));
    result_.body = code.finish();
    return result_;
  }

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Allocate>(); op && versions_.contains(op->buffer)) return {};
    const auto* loop = s.as<For>();
    const auto is_early = [&](const Stmt& part) { return early_.contains(part.id()); };
    return loop && std::ranges::any_of(statements(loop->body), is_early) ? pipeline(*loop, s.loc())
                                                                         : mutate_children(s);
  }

 private:
  std::optional<Declined> obstacle(const Buffer& tile, const std::vector<LiveRange>& ranges) const {
    if (is_scheduled_by_hand(context_.kernel.body))
      return because("the kernel schedules itself; use T.tma_copy or T.async_copy");
    std::set<const void*> loops;
    for (const LiveRange& range : ranges) {
      const auto* loop = range.loop.as<For>();
      if (!loop && range.stages > 1) return because("it is under a condition");
      if (!loop || loop->stages < 2)
        return because("its loop has too few stages; use T.Pipelined(n, num_stages=3)");
      if (stages_of(*loop) < 2) return because("shared memory has no room for a second stage");
      if (jumps_out(loop->body)) return because("its loop may end early");
      if (contains(range.loop, Opcode::Observe)) return because("its loop waits for other ranks");
      if (!loops.insert(range.loop.id()).second)
        return because("its loop fills '", tile->name, "' twice");
    }
    // An inner pipeline would take the stages that an outer one is filling.
    for (const LiveRange& range : ranges) {
      if (any_stmt(range.loop.as<For>()->body,
                   [&](const Stmt& s) { return loops.contains(s.id()); }))
        return because("an inner loop fills '", tile->name, "' too");
    }
    return std::nullopt;
  }

  int stages_of(const For& loop) const { return std::min(loop.stages, most_stages_); }

  Stmt pipeline(For loop, const SourceLoc& loc) {
    Code code(loc, context_.facts);
    // The extent is needed in every iteration, but must be what it was before the first.
    if (reads_memory(loop.extent)) loop.extent = code.let("count", loop.extent);
    std::vector<Stmt> early;
    std::vector<Stmt> late;
    std::vector<Buffer> tiles;
    for (const Stmt& s : statements(loop.body)) {
      if (early_.contains(s.id())) {
        const auto started = [&](auto op) {
          op.asynchronous = true;
          return Stmt(s.loc(), op);
        };
        early.push_back(s.as<Copy>() ? started(*s.as<Copy>()) : started(*s.as<Parallel>()));
        tiles.push_back(tile_filled_by(s));
      } else {
        if (s.as<Let>()) early.push_back(s);
        late.push_back(mutate(s));
      }
    }

    const int stages = stages_of(loop);
    const auto in_turn = [&](Stmt s, const Expr& iteration) {
      for (const Buffer& tile : tiles)
        s = add_leading_index(s, tile, versions_.at(tile), cast(DType::I32, iteration % stages));
      return s;
    };
    // Every iteration closes a group, be it empty, so that a wait can count back a fixed number.
    const auto start = [&](const Expr& iteration) {
      code.when(lt(iteration, loop.extent), [&] {
        code.add(
            simplify(in_turn(substitute(clone(block(early)), {{loop.var, iteration}}), iteration),
                     context_.facts));
      });
      code.run(Opcode::CopyAsyncCommit);
    };

    code.loop("ahead", constant(loop.var.type(), stages - 1), LoopKind::Rolled, start);
    const Stmt body = code.capture([&] {
      Instruction wait{Opcode::CopyAsyncWait, {}, {.count = stages - 2}};
      for (const Buffer& tile : tiles) wait.completes.push_back(versions_.at(tile));
      code.add(wait);
      start(loop.var + (stages - 1));
      code.add(in_turn(block(late), loop.var));
    });
    code.add(For{loop.var, loop.extent, body, LoopKind::Rolled});
    return code.finish();
  }

  GpuContext& context_;
  int most_stages_;
  AsyncCopies result_;
  BufferMap versions_;
  std::set<const void*> early_;
};

}  // namespace

AsyncCopies start_copies_early(const Stmt& body, GpuContext& context, int most_stages) {
  return Prefetcher(body, context, most_stages).run(body);
}

}  // namespace tw
