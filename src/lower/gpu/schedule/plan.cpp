#include "lower/gpu/schedule/plan.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/block_order.h"
#include "lower/gpu/bulk_stores.h"
#include "lower/gpu/hand_scheduling.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/schedule/async_copies.h"
#include "lower/gpu/schedule/software_pipeline.h"
#include "lower/gpu/schedule/tile_scheduler.h"
#include "lower/gpu/schedule/waits.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

/// For alignment, and for what the compiler adds.
constexpr int64_t kSharedSlack = 2048;

/// Where the number is left to us. More than the most gained nothing on an H100.
constexpr int kUsualStages = 4, kMostStages = 8;

/// Beside its fragments, a thread needs about so many registers in a software pipeline.
constexpr int kRegistersBesideFragments = 22;

/// One way to run a kernel, written out.
struct Pipeline {
  Pipes pipes;
  Roles roles;
  Placement placement;
  AsyncCopies async_copies{};
  Buffer mailbox{};

  Demand demand() const {
    return {!pipes.empty(), pipes.gathers(), Demand::of(roles.consumer.body).fragment_registers,
            placement.bytes};
  }
};

/// Has GEMMs run on while the threads work. Only a producer keeps their operands coming then.
Stmt overlap(const Stmt& body, const LiveRanges& produced, GpuContext& context) {
  if (produced.empty() || !context.options.overlap || contains<Team>(body)) return body;
  const int registers = most_consumer_registers(context) - kRegistersBesideFragments;
  const Stmt pipelined =
      simplify(software_pipeline(body, produced, registers, context), context.facts);
  return context.after("place waits",
                       place_waits(context.after("software pipeline", pipelined), context));
}

Pipeline write_out(const Stmt& body, Pipes pipes, const std::set<Buffer>& lasting,
                   GpuContext& context, int most_stages) {
  Pipeline pipeline;
  pipeline.pipes = std::move(pipes);
  Roles& roles = pipeline.roles = split_roles(body, pipeline.pipes, context);
  if (pipeline.pipes.scheduling == TileScheduling::Dynamic)
    pipeline.mailbox = open_mailbox(roles, context);
  context.facts.learn(roles.producer.body);
  pipeline.async_copies = start_copies_early(roles.consumer.body, context, most_stages);
  roles.consumer.body = pipeline.async_copies.body;
  roles.lasting.insert(lasting.begin(), lasting.end());
  pipeline.placement =
      place_shared(block({roles.setup, roles.producer.body, roles.consumer.body}), roles.lasting);
  return pipeline;
}

bool is_pipelined(const Pipe& pipe, const Pipes& pipes) {
  return std::ranges::any_of(pipes.ranges.at(pipe.tiles.front()),
                             [](const LiveRange& range) { return range.stages > 0; });
}

int64_t slot_bytes(const Pipe& pipe) {
  int64_t total = 0;
  for (const Buffer& tile : pipe.tiles) total += versioned(tile, 1).storage_bytes();
  return total;
}

/// What is left for more slots once the results are staged, with so many blocks to an SM.
int64_t spare_bytes(const Pipeline& pipeline, int blocks, const Stmt& body,
                    const GpuContext& context) {
  return shared_budget(pipeline.demand(), blocks, context) - pipeline.placement.bytes -
         staging_bytes(body, context) - kSharedSlack;
}

/// How many more stages a producer could fill without costing any block its place. A block that has
/// an SM to itself has only those to hide the latency of memory.
int64_t spare_stages(const Pipeline& pipeline, const Stmt& body, const GpuContext& context) {
  int64_t each = 0;
  for (const Pipe& pipe : pipeline.pipes.all) {
    if (is_pipelined(pipe, pipeline.pipes)) each += slot_bytes(pipe);
  }
  if (each == 0) return 0;
  const bool is_alone = context.most_tiles() * context.splits <= context.target.typical_sms;
  return spare_bytes(pipeline, is_alone ? 1 : blocks_per_sm(pipeline.demand(), context), body,
                     context) /
         each;
}

/// In a persistent block, what a tile loads once gets a second slot, so that the next tile's can be
/// there in time. That must leave room for as many blocks as before.
std::optional<Pipes> deepened(const Pipeline& pipeline, const Stmt& body,
                              const GpuContext& context) {
  Pipes pipes = pipeline.pipes;
  int64_t more = 0;
  for (Pipe& pipe : pipes.all) {
    if (is_pipelined(pipe, pipes)) continue;
    pipe.depth = 2;
    more += slot_bytes(pipe);
  }
  if (!pipes.persistent() || more == 0 ||
      more > spare_bytes(pipeline, blocks_per_sm(pipeline.demand(), context), body, context))
    return std::nullopt;
  return pipes;
}

/// Gives each block a slice of a global buffer in place of every shared tile that only loops use.
Stmt move_to_scratch(Stmt body, GpuContext& context) {
  std::set<Buffer> movable;
  for_each<Allocate>(body, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Shared) && op.buffer->stands_in) movable.insert(op.buffer);
  });
  for_each<Gemm>(
      body, [&](const Gemm& gemm) { movable.erase(gemm.a.buffer), movable.erase(gemm.b.buffer); });
  for_each<Copy>(body, [&](const Copy& copy) {
    movable.erase(copy.source.buffer), movable.erase(copy.destination.buffer);
  });

  Expr blocks = i64(1);
  Expr block = i64(0);
  for (size_t axis = 0; axis < context.kernel.grid.size(); ++axis) {
    block = block + cast(DType::I64, context.kernel.blocks[axis]) * blocks;
    blocks = blocks * cast(DType::I64, max(context.kernel.grid[axis], 0));
  }
  for (const Buffer& tile : movable) {
    BufferInfo info{.name = tile->name,
                    .dtype = tile->dtype,
                    .scope = Scope::Global,
                    .shape = tile->shape,
                    .stands_in = true,
                    .made_from = std::make_shared<const BufferInfo>(*tile)};
    info.shape.insert(info.shape.begin(), simplify(blocks, context.facts));
    const Buffer scratch(info);
    context.host.emplace_back(context.loc, Allocate{scratch});
    context.remark(context.loc, "the fragment '", tile->name,
                   "' goes through global memory, because shared memory is full");
    body = add_leading_index(body, tile, scratch, block);
  }
  return drop_allocations(body, [&](const Buffer& buffer) { return movable.contains(buffer); });
}

std::string sizes(const Placement& placement) {
  std::vector<std::string> parts;
  for (const auto& [buffer, offset] : placement.offsets) {
    if (buffer.storage_bytes() >= 1024)
      parts.push_back(cat('\'', buffer->name, "' ", buffer.storage_bytes()));
  }
  return join(parts);
}

/// The largest tiles with their longest axes halved, until all would fit.
std::string smaller_tiles(const Placement& placement, int64_t limit) {
  std::map<Buffer, std::vector<int64_t>> shapes;
  for (const auto& [buffer, offset] : placement.offsets) shapes[buffer] = buffer.static_shape();
  const auto size = [](const auto& tile) {
    return product(tile.second) * bytes(tile.first->dtype);
  };
  int64_t total = 0;
  for (const auto& tile : shapes) total += size(tile);
  while (total > limit) {
    auto& largest = *std::ranges::max_element(shapes, {}, size);
    int64_t& longest = *std::ranges::max_element(largest.second);
    total -= size(largest);
    longest /= 2;
    total += size(largest);
  }
  std::erase_if(shapes, [](const auto& tile) { return tile.second == tile.first.static_shape(); });
  return join(shapes, " and ", [](const auto& tile) {
    return cat('\'', tile.first->name, "' as (", join(tile.second), ")");
  });
}

Pipeline fit(const Stmt& body, const Choice<EarlyLoads>& offered, GpuContext& context) {
  int wanted = 1;
  for_each<For>(body, [&](const For& loop) { wanted = std::max(wanted, loop.stages); });
  const int64_t limit = context.target.shared_bytes_per_block;

  const Stmt overlapped = offered ? overlap(body, offered->ranges, context) : body;
  const Choice<EarlyLoads> loads =
      overlapped.same_as(body) ? offered : loads_for_producer(overlapped, context);
  Pipeline pipeline;
  const auto fits = [&](int stages, bool may_persist) {
    const size_t host_size = context.host.size();
    pipeline = write_out(
        overlapped, loads ? plan_pipes(overlapped, *loads, context, stages, may_persist) : Pipes(),
        tiles_in_unknown_use(body), context, stages);
    if (pipeline.placement.bytes <= limit) return true;
    context.host.resize(host_size);
    return false;
  };
  const bool is_free = wanted == For::kAnyStages;
  if (is_free) {
    const size_t host_size = context.host.size();
    const int64_t more = fits(kUsualStages, true) ? spare_stages(pipeline, body, context) : 0;
    wanted = static_cast<int>(std::clamp<int64_t>(kUsualStages + more, kUsualStages, kMostStages));
    context.host.resize(host_size);
  }
  for (int stages = wanted; stages > 0; --stages) {
    if (!fits(stages, true) && !(pipeline.pipes.persistent() && fits(stages, false))) continue;
    if (const auto deeper = deepened(pipeline, body, context))
      pipeline = write_out(overlapped, *deeper, tiles_in_unknown_use(body), context, stages);
    if (stages < wanted && !is_free) {
      context.remark(context.loc, "the pipeline has ", stages, " of the ", wanted,
                     " stages asked for, because more do not fit in ", limit,
                     " bytes of shared memory");
    }
    return pipeline;
  }

  // Without a producer there are no barriers to store, and no tile is alive before its copy.
  const auto fits_plainly = [&](const Stmt& s) {
    pipeline = {{}, split_roles(s, {}, context), place_shared(s, tiles_in_unknown_use(s))};
    return pipeline.placement.bytes <= limit;
  };
  if (fits_plainly(body)) {
    context.remark(context.loc, "copies do not run ahead, because shared memory is full");
  } else if (!fits_plainly(move_to_scratch(body, context))) {
    throw CompileError(context.loc, "this kernel needs ", pipeline.placement.bytes,
                       " bytes of shared memory even with one stage (", sizes(pipeline.placement),
                       "), but ", context.target.arch, " has ", limit,
                       "; use smaller tiles, such as ",
                       smaller_tiles(pipeline.placement, limit - kSharedSlack));
  }
  return pipeline;
}

void explain_load(const Stmt& s, const Pipeline& pipeline, const Choice<EarlyLoads>& offered,
                  GpuContext& context) {
  const Buffer tile = tile_loaded_by(s);
  const std::string_view bulk = s.as<Copy>() ? "TMA" : "gather by the producer";
  for (const Pipe& pipe : pipeline.pipes.all) {
    if (std::ranges::count(pipe.tiles, tile) > 0)
      return context.take(s.loc(), bulk, "'", tile->name, "' has ", pipe.depth,
                          pipe.depth == 1 ? " stage" : " stages");
  }
  const auto why = [&](const std::map<Buffer, Declined>& declined) {
    return declined.contains(tile) ? declined.at(tile) : because("shared memory is full");
  };
  if (offered) context.decline(s.loc(), bulk, why(offered->declined));
  const AsyncCopies& copies = pipeline.async_copies;
  if (!copies.depths.contains(tile))
    return context.decline(s.loc(), "cp.async", why(copies.declined));
  context.take(s.loc(), "cp.async", "'", tile->name, "' has ", copies.depths.at(tile), " stages");
}

void explain(const Stmt& body, const Pipeline& pipeline, const Choice<EarlyLoads>& offered,
             GpuContext& context) {
  std::set<const void*> seen;
  for_each<For>(body, [&](const For& loop) {
    for_each_stmt(loop.body, [&](const Stmt& s) {
      if (tile_loaded_by(s) && !starts_filling(s) && seen.insert(s.id()).second)
        explain_load(s, pipeline, offered, context);
    });
  });
  const Pipes& pipes = pipeline.pipes;
  const SourceLoc& loc = context.loc;
  if (seen.empty()) return;
  if (pipes.empty())
    return context.decline(
        loc, "warp specialization",
        offered ? because("a producer could make no copy of a pipelined loop") : offered.why());
  context.take(loc, "warp specialization", "a producer loads the tiles");
  if (!pipes.persistent()) return context.decline(loc, "persistent blocks", pipes.why_one_each);
  context.take(loc, "persistent blocks", "the tile scheduler is ",
               pipes.scheduling == TileScheduling::Static ? "static" : "dynamic");
  if (!pipes.paired_axis) return context.decline(loc, "multicast", pipes.why_unpaired);
  context.take(loc, "multicast", "clusters of two along axis ", *pipes.paired_axis, " of the grid");
}

Stmt as_roles(const Pipeline& pipeline, const TileOrder& order, GpuContext& context) {
  const Pipes& pipes = pipeline.pipes;
  const Roles& roles = pipeline.roles;
  const int threads = context.threads();
  Code code(context.loc, context.facts);
  const auto play = [&](const Role& role, bool is_producer) {
    code.add(role.start);
    code.add(TileLoop{pipes.scheduling, order, role.body, is_producer, pipeline.mailbox});
    code.add(role.end);
  };
  code.add(roles.setup);
  if (pipes.cluster() * context.splits > 1) {
    code.run(Opcode::ClusterSync);
  } else if (!pipes.empty()) {
    code.run(Opcode::BarrierSync, {i32(0), i32(threads + producer_threads(context))});
  }
  if (!pipes.empty()) {
    const Expr drives_tma = both(eq(context.warp, context.whole_warps()), context.leader);
    code.add(Team{{threads, producer_threads(context)}, code.capture([&] {
                    code.when(pipes.gathers() ? boolean(true) : drives_tma,
                              [&] { play(roles.producer, true); });
                  })});
  }
  code.add(Team{{0, threads}, code.capture([&] { play(roles.consumer, false); })});
  // A block's barriers must outlive its partner's last arrival on them.
  if (pipes.paired_axis) code.run(Opcode::ClusterSync);
  return pipeline.placement.apply(code.finish());
}

}  // namespace

Stmt schedule(const Stmt& body, GpuContext& context) {
  const std::optional<Declined> obstacle = obstacle_to_producer(body, context);
  const Choice<EarlyLoads> offered = obstacle ? *obstacle : loads_for_producer(body, context);
  const Pipeline pipeline = fit(body, offered, context);
  if (context.options.explains) explain(body, pipeline, offered, context);

  const Demand demand = pipeline.demand();
  const int blocks = context.kernel.blocks_per_sm = blocks_per_sm(demand, context);
  context.entry_registers = entry_registers(demand, context);
  const int concurrent = context.target.typical_sms * std::max(blocks, 1);
  return as_roles(
      pipeline,
      choose_tile_order(context.kernel, body, concurrent, pipeline.pipes.paired_axis.value_or(-1)),
      context);
}

}  // namespace tw
