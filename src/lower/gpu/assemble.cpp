#include "lower/gpu/assemble.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/conversions.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

constexpr int kRegisterStep = 8;
constexpr int kMostRegisters = 232;
constexpr int kReservedSharedBytes = 1024;

/// A thread can always be given this many registers besides those that hold its fragments.
constexpr int kSpareRegisters = 40;

struct RegisterShares {
  int producer, consumer;
};

/// Every thread starts with an equal share, and the producer's warpgroup hands most of its over.
std::optional<RegisterShares> share_registers(const Launch& launch, const GpuContext& context) {
  const int added = launch.threads - context.threads();
  const int entry = context.entry_registers;
  if (added != kWarpgroupWarps * context.target.warp_size || entry >= kMostRegisters)
    return std::nullopt;
  const auto consumer = [&](int producer) {
    const int share = (entry * launch.threads - producer * added) / context.threads();
    return std::min(share / kRegisterStep * kRegisterStep, kMostRegisters);
  };
  const int producer = consumer(40) == consumer(24) ? 40 : 24;
  if (consumer(producer) <= entry) return std::nullopt;
  return RegisterShares{producer, consumer(producer)};
}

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

}  // namespace

int blocks_per_sm(const Pipeline& pipeline, const GpuContext& context) {
  if (pipeline.streams.rings.empty()) return 0;
  int64_t held = 0;
  for_each<Allocate>(pipeline.roles.consumer.body, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Fragment)) held += op.buffer.storage_bytes() / 4;
  });
  const int64_t needed = ((held + kSpareRegisters) * context.threads() +
                          int64_t{kRegisterStep} * 3 * producer_threads(context));
  const bool two_fit =
      2 * needed <= context.target.registers_per_sm &&
      2 * (pipeline.placement.bytes + kReservedSharedBytes) <= context.target.shared_bytes_per_sm;
  return two_fit && context.threads() <= kWarpgroupWarps * context.target.warp_size ? 2 : 1;
}

int entry_registers(const Pipeline& pipeline, const GpuContext& context) {
  // Each quarter of the register file serves a quarter of the warps.
  const int threads =
      context.threads() + (pipeline.streams.rings.empty() ? 0 : producer_threads(context));
  const int64_t resident = round_up(int64_t{threads} * std::max(pipeline.blocks_per_sm, 1),
                                    int64_t{4} * context.target.warp_size);
  return static_cast<int>(context.target.registers_per_sm / resident / kRegisterStep *
                          kRegisterStep);
}

int64_t shared_budget(const Pipeline& pipeline, const GpuContext& context) {
  const int blocks = pipeline.blocks_per_sm;
  return blocks > 1 ? context.target.shared_bytes_per_sm / blocks - kReservedSharedBytes
                    : context.target.shared_bytes_per_block;
}

Launch assemble(const Pipeline& pipeline, const BlockOrder& order, GpuContext& context) {
  const Streams& streams = pipeline.streams;
  const Roles& roles = pipeline.roles;
  const bool has_producer = !streams.rings.empty();
  Launch launch{.name = {},
                .parameters = {},
                .grid = order.tiles(),
                .block = Var("block"),
                .block_count = Var("blocks"),
                .thread = context.kernel.thread,
                .body = {},
                .threads = context.threads() + (has_producer ? producer_threads(context) : 0),
                .shared_bytes = pipeline.placement.bytes,
                .cluster = streams.cluster(),
                .blocks_per_sm = pipeline.blocks_per_sm,
                .persistent = streams.persistent,
                .cooperative = contains(roles.consumer.body, Opcode::GridSync)};
  const Expr tiles = cast(DType::I32, order.tiles());
  context.facts.define_index(launch.block, tiles);

  Code code(context.loc, context.facts);
  const auto play = [&](const Role& role) {
    code.add(role.start);
    if (streams.persistent) {
      const Expr rounds =
          binary(BinaryOp::TruncDiv, tiles - 1 - launch.block, launch.block_count) + 1;
      code.loop("round", rounds, LoopKind::Rolled, [&](const Var& round) {
        const Var tile = code.let("tile", launch.block + round * launch.block_count);
        context.facts.define_index(tile, tiles);
        code.add(order.at(tile, role.body));
      });
    } else {
      code.add(order.at(launch.block, role.body));
    }
    code.add(role.end);
  };

  const Stmt body = code.capture([&] {
    for (const auto& [team, warp] : context.team_warps) {
      if (uses(roles.consumer.body, warp))
        code.add(Let{warp, context.warp - team.first / context.target.warp_size});
    }
    if (!has_producer) return play(roles.consumer);
    code.add(roles.setup);
    if (launch.cluster > 1) {
      code.run(Opcode::ClusterSync);
    } else {
      code.run(Opcode::BarrierSync, {i32(0), i32(launch.threads)});
    }
    const auto shares = share_registers(launch, context);
    code.when(
        ge(context.warp, context.whole_warps()),
        [&] {
          if (shares) code.run(Opcode::ReleaseRegisters, {}, {.count = shares->producer});
          code.when(both(eq(context.warp, context.whole_warps()), context.leader),
                    [&] { play(roles.producer); });
        },
        [&] {
          if (shares) code.run(Opcode::AcquireRegisters, {}, {.count = shares->consumer});
          play(roles.consumer);
        });
    // A block's barriers must outlive its partner's last arrival on them.
    if (launch.cluster > 1) code.run(Opcode::ClusterSync);
  });
  identify_thread(code, body, launch, context);
  code.add(body);
  launch.body = code.finish();
  return launch;
}

}  // namespace tw
