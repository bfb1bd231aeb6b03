#include "lower/gpu/fit.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/bulk_stores.h"
#include "lower/gpu/dealing.h"
#include "lower/gpu/defer_waits.h"
#include "lower/gpu/hand_scheduling.h"
#include "lower/gpu/prefetch.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/rotate.h"
#include "support/integer.h"

namespace tw {
namespace {

/// For alignment, and for what the compiler adds.
constexpr int64_t kSharedSlack = 2048;

/// Where the number is left to us. More than the most gained nothing on an H100.
constexpr int kUsualStages = 4, kMostStages = 8;

/// Beside its fragments, a thread needs about so many registers in a rotated loop.
constexpr int kRegistersBesideFragments = 22;

/// Has products run on while the threads work. Only a producer keeps their operands coming then.
Stmt overlap(const Stmt& body, GpuContext& context) {
  const Streams streams = find_streams(body, context, 1, false);
  if (streams.rings.empty() || !context.options.overlap || contains<Team>(body)) return body;
  const int registers = most_consumer_registers(context) - kRegistersBesideFragments;
  const Stmt rotated =
      context.after("rotate loops", rotate_loops(body, streams.episodes, registers, context));
  return context.after("defer waits", defer_waits(simplify(rotated, context.facts), context));
}

Pipeline schedule(const Stmt& body, Streams streams, const std::set<Buffer>& lasting,
                  GpuContext& context, int most_stages) {
  Pipeline pipeline;
  pipeline.streams = std::move(streams);
  Roles& roles = pipeline.roles = split_roles(body, pipeline.streams, context);
  if (pipeline.streams.dealing == Dealing::OnDemand)
    pipeline.mailbox = open_mailbox(roles, context);
  context.facts.learn(roles.producer.body);
  roles.consumer.body = prefetch_copies(roles.consumer.body, context, most_stages);
  for_each<Allocate>(roles.consumer.body, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Fragment)) pipeline.fragment_registers += op.buffer.storage_bytes() / 4;
  });
  roles.lasting.insert(lasting.begin(), lasting.end());
  pipeline.placement =
      place_shared(block({roles.setup, roles.producer.body, roles.consumer.body}), roles.lasting);
  return pipeline;
}

bool is_pipelined(const Ring& ring, const Streams& streams) {
  return std::ranges::any_of(streams.episodes.at(ring.tiles.front()),
                             [](const Episode& episode) { return episode.stages > 0; });
}

int64_t slot_bytes(const Ring& ring) {
  int64_t total = 0;
  for (const Buffer& tile : ring.tiles) total += versioned(tile, 1).storage_bytes();
  return total;
}

/// What is left for more slots once the results are staged, with so many blocks to a processor.
int64_t spare_bytes(Pipeline pipeline, int blocks, const Stmt& body, const GpuContext& context) {
  pipeline.blocks_per_sm = blocks;
  return shared_budget(pipeline, context) - pipeline.placement.bytes -
         staging_bytes(body, context) - kSharedSlack;
}

/// How many more stages a producer could fill without costing any block its place. A block that has
/// a processor to itself has only those to hide the latency of memory.
int64_t spare_stages(const Pipeline& pipeline, const Stmt& body, const GpuContext& context) {
  int64_t each = 0;
  for (const Ring& ring : pipeline.streams.rings) {
    if (is_pipelined(ring, pipeline.streams)) each += slot_bytes(ring);
  }
  if (each == 0) return 0;
  const bool is_alone = context.most_tiles() * context.splits <= context.target.typical_sms;
  return spare_bytes(pipeline, is_alone ? 1 : blocks_per_sm(pipeline, context), body, context) /
         each;
}

/// In a block that lasts, what a tile loads once gets a second slot, so that the next tile's can be
/// there in time. That must leave room for as many blocks as before.
std::optional<Streams> deepened(const Pipeline& pipeline, const Stmt& body,
                                const GpuContext& context) {
  Streams streams = pipeline.streams;
  int64_t more = 0;
  for (Ring& ring : streams.rings) {
    if (is_pipelined(ring, streams)) continue;
    ring.depth = 2;
    more += slot_bytes(ring);
  }
  if (!streams.persistent() || more == 0 ||
      more > spare_bytes(pipeline, blocks_per_sm(pipeline, context), body, context))
    return std::nullopt;
  return streams;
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

}  // namespace

Pipeline fit_pipeline(const Stmt& body, GpuContext& context) {
  int wanted = 1;
  for_each<For>(body, [&](const For& loop) { wanted = std::max(wanted, loop.stages); });
  const int64_t limit = context.target.shared_bytes_per_block;

  const bool streamed = may_have_producer(body, context);
  const Stmt overlapped = streamed ? overlap(body, context) : body;
  Pipeline pipeline;
  const auto fits = [&](int stages, bool may_persist) {
    const size_t host_size = context.host.size();
    pipeline = schedule(
        overlapped, streamed ? find_streams(overlapped, context, stages, may_persist) : Streams(),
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
    if (!fits(stages, true) && !(pipeline.streams.persistent() && fits(stages, false))) continue;
    if (const auto deeper = deepened(pipeline, body, context))
      pipeline = schedule(overlapped, *deeper, tiles_in_unknown_use(body), context, stages);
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

}  // namespace tw
