#include "lower/gpu/prefetch.h"

#include <algorithm>
#include <numeric>

#include "analysis/simplify.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/episodes.h"
#include "lower/gpu/gathers.h"

namespace tw {
namespace {

class Prefetcher final : public Mutator {
 public:
  Prefetcher(const Stmt& body, GpuContext& context, int most_stages)
      : context_(context), most_stages_(most_stages) {
    const Episodes all = find_episodes(
        body, context, true, [&](const Stmt& s) { return threads_can_start(s, context); });
    for (const auto& [tile, episodes] : all) {
      // Each episode must have a pipelined loop to itself.
      std::set<const void*> loops;
      const auto suits = [&](const Episode& episode) {
        return episode.loop && stages_of(*episode.loop.as<For>()) > 1 &&
               !contains(episode.loop, Opcode::Observe) && loops.insert(episode.loop.id()).second;
      };
      // An inner pipeline would take the stages that an outer one is filling.
      const auto holds_another = [&](const Episode& episode) {
        return any_stmt(episode.loop.as<For>()->body,
                        [&](const Stmt& s) { return loops.contains(s.id()); });
      };
      if (!std::ranges::all_of(episodes, suits) || std::ranges::any_of(episodes, holds_another))
        continue;
      versions_[tile] = versioned(tile, depth_of(episodes, most_stages));
      for (const Episode& episode : episodes) early_.insert(episode.copy.id());
    }
  }

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Allocate>(); op && versions_.contains(op->buffer)) return {};
    const auto* loop = s.as<For>();
    const auto is_early = [&](const Stmt& part) { return early_.contains(part.id()); };
    return loop && std::ranges::any_of(statements(loop->body), is_early) ? pipeline(*loop, s.loc())
                                                                         : mutate_children(s);
  }

  Stmt allocations() const {
    Code code(context_.loc, context_.facts);
    for (const auto& [tile, versions] : versions_) code.allocate(versions);
    return code.finish();
  }

 private:
  int stages_of(const For& loop) const { return std::min(loop.stages, most_stages_); }

  Stmt pipeline(const For& loop, const SourceLoc& loc) {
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
    Code code(loc, context_.facts);
    // Every turn closes a group, be it empty, so that a wait can count back a fixed number.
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
  BufferMap versions_;
  std::set<const void*> early_;
};

}  // namespace

Stmt prefetch_copies(const Stmt& body, GpuContext& context, int most_stages) {
  if (is_scheduled_by_hand(context.kernel.body)) return body;
  Prefetcher prefetcher(body, context, most_stages);
  return block({prefetcher.allocations(), prefetcher.mutate(body)});
}

}  // namespace tw
