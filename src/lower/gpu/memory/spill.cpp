#include "lower/gpu/memory/spill.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/gpu/schedule/hand_scheduling.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Gives each block a slice of a global buffer in place of every shared tile that only loops use.
Stmt move_to_scratch(Stmt body, const GpuEnv& env, Report& report) {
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
  Expr number = i64(0);
  for (size_t axis = 0; axis < env.kernel.grid.size(); ++axis) {
    number = number + cast(DType::I64, env.kernel.blocks[axis]) * blocks;
    blocks = blocks * cast(DType::I64, max(env.kernel.grid[axis], 0));
  }
  for (const Buffer& tile : movable) {
    BufferInfo info{.name = tile->name,
                    .dtype = tile->dtype,
                    .scope = Scope::Global,
                    .shape = tile->shape,
                    .stands_in = true,
                    .made_from = std::make_shared<const BufferInfo>(*tile)};
    info.shape.insert(info.shape.begin(), simplify(blocks, env.facts));
    const Buffer scratch(info);
    report.remark(env.loc, "the fragment '", tile->name,
                  "' goes through global memory, because shared memory is full");
    body = block({{env.loc, Allocate{scratch}}, add_leading_index(body, tile, scratch, number)});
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

Placement place_plainly(const Stmt& body, const GpuEnv& env) {
  return place_shared(lifetimes_in(body, tiles_in_unknown_use(body, env)));
}

Stmt spill_stand_ins(const Stmt& body, const GpuEnv& env, Report& report) {
  const int64_t limit = env.target.shared_bytes_per_block;
  if (place_plainly(body, env).bytes <= limit) return body;
  Stmt spilled = move_to_scratch(body, env, report);
  const Placement placement = place_plainly(spilled, env);
  if (placement.bytes <= limit) return spilled;
  throw CompileError(env.loc, "this kernel needs ", placement.bytes,
                     " bytes of shared memory even with one stage (", sizes(placement), "), but ",
                     env.target.arch, " has ", limit, "; use smaller tiles, such as ",
                     smaller_tiles(placement, limit - kSharedSlack));
}

}  // namespace tw
