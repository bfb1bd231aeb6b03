#include "lower/gpu/assemble.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/block_order.h"
#include "lower/gpu/conversions.h"
#include "lower/gpu/schedule/tile_scheduler.h"
#include "lower/place.h"

namespace tw {
namespace {

/// Defines the names for a thread's place that `body` uses.
void identify_thread(Code& code, const Stmt& body, const Launch& launch,
                     const GpuContext& context) {
  const int lanes = context.target.warp_size;
  if (uses(body, context.lane)) code.add(Let{context.lane, launch.thread % lanes});
  if (uses(body, context.warp)) {
    Expr warp = launch.thread / lanes;
    if (context.target.has_tma && !context.has_partial_warp()) {
      // After a shuffle the assembler knows the value to be uniform, and keeps it out of the lanes.
      warp = shuffle(code, warp, i32(0));
    }
    code.add(Let{context.warp, warp});
  }
  if (uses(body, context.leader)) {
    const Buffer elected = code.local("elected", DType::I32);
    code.run(Opcode::Elect, {address(elected, {i32(0)})});
    code.add(Let{context.leader, ne(value_of(elected), 0)});
  }
}

/// While the first warp sets the barriers up, the producer's fetches what describes the tensors.
void prefetch_maps(Code& code, const Stmt& kernel, const GpuContext& context) {
  std::set<Var> maps;
  for_each_expr(kernel, [&](const Expr& e) {
    if (e.dtype() == DType::TensorMap) maps.insert(Var::from(e));
  });
  code.when(both(eq(context.warp, context.whole_warps()), context.leader), [&] {
    for (const Var& map : maps) code.run(Opcode::TmaPrefetchMap, {map});
  });
}

/// Whether threads load an input in many iterations of a loop, or in a few between which they store
/// to a tensor. The assembler keeps such loads under way together only if it knows them to be
/// read-only, which they are not after an early start.
bool streams_through_threads(const Stmt& body) {
  constexpr int64_t kFewTurns = 4;
  constexpr int64_t kManyTurns = 64;
  const std::set<Buffer> written = effects_of(body).writes;
  const auto is_store = [](const Access& a) { return a.buffer.in(Scope::Global) && a.writes; };
  const auto is_input = [&](const Access& a) {
    return a.buffer.in(Scope::Global) && !written.contains(a.buffer);
  };
  return any_stmt(body, [&](const Stmt& s) {
    const auto* loop = s.as<For>();
    if (!loop || loop->loop_kind == LoopKind::Rolled) return false;
    const std::vector<Access> accesses = accesses_in(loop->body);
    const int64_t enough = std::ranges::any_of(accesses, is_store) ? kFewTurns : kManyTurns;
    return as_int(loop->extent).value_or(kFewTurns) >= enough &&
           std::ranges::any_of(accesses, is_input);
  });
}

bool is_cooperative(const Stmt& kernel) {
  return contains(kernel, Opcode::GridSync) || contains(kernel, Opcode::AwaitSignal);
}

/// Roles become the arms of one branch, so that the assembler sees that no thread has two. They
/// stand in the order of falling numbers.
Stmt as_branches(const Stmt& kernel, const GpuContext& context) {
  std::vector<Stmt> stmts = statements(kernel);
  for (size_t i = stmts.size(); i-- > 0;) {
    const auto* role = stmts[i].as<Team>();
    if (!role) continue;
    const Expr is_mine = ge(context.warp, role->threads.first / context.target.warp_size);
    stmts[i] = role->threads.first == 0
                   ? Stmt(role->body)
                   : Stmt(stmts[i].loc(), If{is_mine, role->body, std::exchange(stmts[i + 1], {})});
  }
  return block(stmts);
}

}  // namespace

Stmt launch_early(const Stmt& kernel, GpuContext& context) {
  if (!context.target.has_tma || !context.options.early_launch || is_cooperative(kernel))
    return kernel;
  return rewrite<TileLoop>(kernel, [&](const TileLoop& loop, const Stmt& s) {
    Code code(context.loc, context.facts);
    if (has_producer(kernel) || !streams_through_threads(loop.body))
      code.run(Opcode::AwaitEarlierKernels);
    code.run(Opcode::AdmitLaterKernels);
    return block({code.finish(), s});
  });
}

Launch assemble(const Stmt& kernel, GpuContext& context) {
  const TileLoop consumer = consumer_loop(kernel);
  const BlockOrder order(context, consumer.order);
  Launch launch{
      .name = {},
      .parameters = {},
      .grid = order.tiles() * context.splits,
      .block = Var("block"),
      .block_count = Var("blocks"),
      .thread = context.kernel.thread,
      .body = {},
      .threads = context.threads() + (has_producer(kernel) ? producer_threads(context) : 0),
      .shared_bytes = Placement::of(kernel).bytes,
      .cluster = (consumer.order.paired_axis >= 0 ? 2 : 1) * context.splits,
      .blocks_per_sm = context.kernel.blocks_per_sm,
      .persistent = consumer.scheduling != TileScheduling::OneEach,
      .cooperative = is_cooperative(kernel)};
  const Expr tiles = cast(DType::I32, order.tiles());
  context.facts.define_index(launch.block, tiles * context.splits);

  Code code(context.loc, context.facts);
  const TileScheduler scheduler(consumer.scheduling, launch, tiles, consumer.mailbox, context);
  const auto expand = [&](const TileLoop& loop, const Stmt&) {
    return code.capture([&] {
      scheduler.run(code, loop.is_producer, [&](const Expr& tile) {
        code.add(substitute(order.at(tile, loop.body),
                            {{context.split, launch.block % context.splits}}));
      });
    });
  };
  const Stmt body = code.capture([&] {
    for (const auto& [team, warp] : context.team_warps) {
      if (uses(kernel, warp))
        code.add(Let{warp, context.warp - team.first / context.target.warp_size});
    }
    if (has_producer(kernel)) prefetch_maps(code, kernel, context);
    code.add(as_branches(rewrite<TileLoop>(kernel, expand), context));
  });
  identify_thread(code, body, launch, context);
  code.add(body);
  launch.body = code.finish();
  return launch;
}

}  // namespace tw
