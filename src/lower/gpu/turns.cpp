#include "lower/gpu/turns.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "target/instructions.h"

namespace tw {
namespace {

bool starts_product(const Stmt& s) { return s.as<Gemm>() && s.as<Gemm>()->asynchronous; }

bool frees_slot(const Stmt& s) {
  return contains(s, Opcode::MbarrierArrive) || contains(s, Opcode::MbarrierArriveRemote);
}

/// Each warpgroup waits for its turn at a barrier of its own, at which the one before it arrives.
class Turns {
 public:
  explicit Turns(const GpuContext& context)
      : groups_(context.whole_warps() / kWarpgroupWarps),
        mine_(context.warp / kWarpgroupWarps),
        two_groups_(i32(2 * kWarpgroupWarps * context.target.warp_size)) {}

  Instruction await() const { return {Opcode::BarrierSync, {mine_ + 1, two_groups_}}; }
  Instruction pass() const {
    return {Opcode::BarrierArrive, {(mine_ + 1) % groups_ + 1, two_groups_}};
  }
  Expr is_last() const { return eq(mine_, groups_ - 1); }

 private:
  int groups_;
  Expr mine_, two_groups_;
};

}  // namespace

Role take_turns(Role consumer, GpuContext& context) {
  if (context.whole_warps() < 2 * kWarpgroupWarps || contains<Team>(consumer.body)) return consumer;
  const Turns turns(context);
  const Stmt body = rewrite<For>(consumer.body, [&](For loop, const Stmt& s) {
    std::vector<Stmt> stmts = statements(loop.body);
    const auto first = std::ranges::find_if(stmts, starts_product);
    const auto work = std::find_if(first, stmts.end(), contains<Parallel>);
    // A barrier keeps the warpgroups together anyway.
    if (work == stmts.end() || std::count_if(first, work, starts_product) < 2 ||
        contains(s, Opcode::BarrierSync))
      return s;
    const auto last = std::find_if(std::reverse_iterator(work), stmts.rend(), starts_product);
    // The producer may need every warpgroup to free a slot before one can finish its turn.
    if (std::any_of(first, last.base(), frees_slot) || std::any_of(first, last.base(), jumps_out))
      return s;
    *last = block({*last, {last->loc(), turns.pass()}});
    *first = block({{first->loc(), turns.await()}, *first});
    loop.body = block(stmts);
    return Stmt(s.loc(), loop);
  });
  if (!contains(body, Opcode::BarrierArrive)) return consumer;

  Code code(context.loc, context.facts);
  code.when(turns.is_last(), [&] { code.add(turns.pass()); });
  return {block({consumer.start, code.finish()}), body, consumer.end};
}

}  // namespace tw
