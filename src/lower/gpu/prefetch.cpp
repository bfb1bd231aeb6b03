#include "lower/gpu/prefetch.h"

#include <algorithm>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/episodes.h"
#include "lower/indexing.h"

namespace tw {
namespace {

constexpr int kLeastAsyncBytes = 4;

/// The elements that one instruction can move, all of them in bounds or none.
int64_t async_width(const Copy& copy, const Facts& facts) {
  int64_t width = copy.source.shape.back();
  for (const Region* side : {&copy.source, &copy.destination}) {
    if (side->axes.back() != side->buffer.rank() - 1) return 1;
    width = std::gcd(std::gcd(width, vector_limit(side->buffer, facts)),
                     facts.multiple_of(side->origin.back()));
  }
  return std::gcd(width, facts.multiple_of(copy.source.buffer->shape.back()));
}

class Prefetcher final : public Mutator {
 public:
  Prefetcher(const Stmt& body, GpuContext& context, int most_stages)
      : context_(context), most_stages_(most_stages) {
    const Episodes all = find_episodes(body, context, [&](const Copy& copy) {
      return async_width(copy, context.facts) * bytes(copy.source.buffer->dtype) >=
             kLeastAsyncBytes;
    });
    for (const auto& [tile, episodes] : all) {
      // Each episode must have a pipelined loop to itself.
      std::set<const void*> loops;
      const auto suits = [&](const Episode& episode) {
        return episode.loop && stages_of(*episode.loop.as<For>()) > 1 &&
               loops.insert(episode.loop.id()).second;
      };
      if (!std::ranges::all_of(episodes, suits)) continue;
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
        const Copy& copy = *s.as<Copy>();
        early.emplace_back(s.loc(), Copy{copy.source, copy.destination, true});
        tiles.push_back(copy.destination.buffer);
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
  Prefetcher prefetcher(body, context, most_stages);
  return block({prefetcher.allocations(), prefetcher.mutate(body)});
}

Stmt expand_async_copy(const Copy& copy, const SourceLoc& loc, GpuContext& context) {
  const Region& from = copy.source;
  const Region& to = copy.destination;
  const int64_t width = async_width(copy, context.facts);
  const int size = static_cast<int>(width) * bytes(to.buffer->dtype);
  std::vector<int64_t> vectors = to.shape;
  vectors.back() /= width;
  const auto layout = FragmentLayout::coalesced(vectors, context.threads(), to.rank() - 1, 1);

  Code code(loc, context.facts);
  code.unrolled("piece", layout.slots(), [&](const Var& slot) {
    std::vector<Expr> point = coordinates(layout, context.thread, slot);
    Expr mine = is_first_replica(layout, context.thread);
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.overhangs(axis)) mine = both(mine, lt(point[axis], vectors[axis]));
    }
    point.back() = point.back() * width;
    code.when(mine, [&] {
      code.run(Opcode::CopyAsync,
               {address(to.buffer, to.at(point)), address(from.buffer, from.at(point)),
                select(in_bounds(from.buffer, from.at(point)), i32(size), i32(0))},
               {.count = size});
    });
  });
  return code.finish();
}

}  // namespace tw
