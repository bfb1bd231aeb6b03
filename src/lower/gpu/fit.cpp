#include "lower/gpu/fit.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/hand_scheduling.h"
#include "lower/gpu/prefetch.h"
#include "support/integer.h"

namespace tw {
namespace {

/// For alignment, and for what the compiler adds.
constexpr int64_t kSharedSlack = 2048;

Pipeline schedule(const Stmt& body, GpuContext& context, int most_stages, bool may_persist) {
  Pipeline pipeline;
  pipeline.streams = find_streams(body, context, most_stages, may_persist);
  Roles& roles = pipeline.roles = split_roles(body, pipeline.streams, context);
  context.facts.learn(roles.producer.body);
  roles.consumer.body = prefetch_copies(roles.consumer.body, context, most_stages);
  roles.lasting.merge(tiles_in_unknown_use(body));
  pipeline.placement =
      place_shared(block({roles.setup, roles.producer.body, roles.consumer.body}), roles.lasting);
  return pipeline;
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

  Pipeline pipeline;
  const auto fits = [&](const Stmt& s, int stages, bool may_persist) {
    const size_t host_size = context.host.size();
    pipeline = schedule(s, context, stages, may_persist);
    if (pipeline.placement.bytes <= limit) return true;
    context.host.resize(host_size);
    return false;
  };
  for (int stages = wanted; stages > 0; --stages) {
    if (!fits(body, stages, true) && !(pipeline.streams.persistent && fits(body, stages, false)))
      continue;
    if (stages < wanted) {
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
