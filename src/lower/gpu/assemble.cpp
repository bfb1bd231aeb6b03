#include "lower/gpu/assemble.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/gpu/conversions.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/schedule/tile_scheduler.h"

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
void prefetch_maps(Code& code, const Roles& roles, const GpuContext& context) {
  std::set<Var> maps;
  for_each_expr(block({roles.producer.body, roles.consumer.body}), [&](const Expr& e) {
    if (e.dtype() == DType::TensorMap) maps.insert(Var::from(e));
  });
  code.when(both(eq(context.warp, context.whole_warps()), context.leader), [&] {
    for (const Var& map : maps) code.run(Opcode::TmaPrefetchMap, {map});
  });
}

/// Whether threads load an input in many turns of a loop, or in a few between which they store to a
/// tensor. The assembler keeps such loads under way together only if it knows them to be read-only,
/// which they are not after an early start.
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

}  // namespace

Launch assemble(const Pipeline& pipeline, const BlockOrder& order, GpuContext& context) {
  const Pipes& pipes = pipeline.pipes;
  const Roles& roles = pipeline.roles;
  const bool has_producer = !pipes.empty();
  Launch launch{.name = {},
                .parameters = {},
                .grid = order.tiles() * context.splits,
                .block = Var("block"),
                .block_count = Var("blocks"),
                .thread = context.kernel.thread,
                .body = {},
                .threads = context.threads() + (has_producer ? producer_threads(context) : 0),
                .shared_bytes = pipeline.placement.bytes,
                .cluster = pipes.cluster() * context.splits,
                .blocks_per_sm = pipeline.blocks_per_sm,
                .persistent = pipes.persistent(),
                .cooperative = contains(roles.consumer.body, Opcode::GridSync) ||
                               contains(roles.consumer.body, Opcode::AwaitSignal)};
  const Expr tiles = cast(DType::I32, order.tiles());
  context.facts.define_index(launch.block, tiles * context.splits);

  Code code(context.loc, context.facts);
  const TileScheduler scheduler(pipes.scheduling, launch, tiles, pipeline.mailbox, context);
  const auto play = [&](const Role& role) {
    code.add(role.start);
    if (context.target.has_tma && context.options.early_launch && !launch.cooperative) {
      if (has_producer || !streams_through_threads(role.body))
        code.run(Opcode::AwaitEarlierKernels);
      code.run(Opcode::AdmitLaterKernels);
    }
    scheduler.run(code, &role == &roles.producer, [&](const Expr& tile) {
      code.add(
          substitute(order.at(tile, role.body), {{context.split, launch.block % context.splits}}));
    });
    code.add(role.end);
  };

  const Stmt body = code.capture([&] {
    for (const auto& [team, warp] : context.team_warps) {
      if (uses(roles.consumer.body, warp) || uses(roles.producer.body, warp))
        code.add(Let{warp, context.warp - team.first / context.target.warp_size});
    }
    if (has_producer) prefetch_maps(code, roles, context);
    code.add(roles.setup);
    if (launch.cluster > 1) {
      code.run(Opcode::ClusterSync);
    } else if (has_producer) {
      code.run(Opcode::BarrierSync, {i32(0), i32(launch.threads)});
    }
    if (!has_producer) return play(roles.consumer);
    const auto shares = share_registers(pipeline, context);
    code.when(
        ge(context.warp, context.whole_warps()),
        [&] {
          if (shares) code.run(Opcode::ReleaseRegisters, {}, {.count = shares->producer});
          const Expr drives_tma = both(eq(context.warp, context.whole_warps()), context.leader);
          code.when(pipes.gathers() ? boolean(true) : drives_tma, [&] { play(roles.producer); });
        },
        [&] {
          if (shares) code.run(Opcode::AcquireRegisters, {}, {.count = shares->consumer});
          play(roles.consumer);
        });
    // A block's barriers must outlive its partner's last arrival on them.
    if (pipes.paired_axis) code.run(Opcode::ClusterSync);
  });
  identify_thread(code, body, launch, context);
  code.add(body);
  launch.body = code.finish();
  return launch;
}

}  // namespace tw
