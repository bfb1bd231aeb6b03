#include "lower/gpu/layout/shared_layouts.h"

#include <algorithm>
#include <numeric>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/plan_gemms.h"

namespace tw {

bool can_have_panels(const Buffer& tile) {
  if (!tile.in(Scope::Shared) || tile.rank() < 2 || tile->escapes) return false;
  const std::vector<int64_t> shape = tile.static_shape();
  return shape[shape.size() - 2] % 8 == 0 && shape.back() * bytes(tile->dtype) % 16 == 0;
}

Buffer in_panels(const Buffer& tile, int64_t run) {
  const std::vector<int64_t> shape = tile.static_shape();
  const int element = bytes(tile->dtype);
  const int64_t width = std::gcd(std::gcd(shape.back(), run), 128 / element);
  BufferInfo info = *tile;
  info.panels = PanelLayout{.width = width,
                            .lines = shape[shape.size() - 2],
                            .panels = shape.back() / width,
                            .swizzled = width * element > 16};
  return Buffer(info);
}

Stmt choose_shared_layouts(const Stmt& body, const GpuEnv& env) {
  std::map<Buffer, int64_t> runs;  // What the panel width must divide; 0 for anything.
  const auto demand = [&](const Buffer& tile, int64_t run) {
    if (can_have_panels(tile)) runs[tile] = std::gcd(runs[tile], run);
  };
  for_each<Gemm>(body, [&](const Gemm& gemm) {
    const MmaAtom& atom = atom_of(gemm);
    // Along M or N, wgmma can start only where a panel does.
    const auto operand = [&](const Region& region, bool k_major, int64_t step) {
      const bool free = !atom.is_asynchronous || k_major;
      demand(region.buffer, free ? 0 : std::gcd(step, env.facts.multiple_of(region.origin.back())));
    };
    operand(gemm.a, a_is_k_major(gemm), int64_t{atom.rows} * atom.warps);
    operand(gemm.b, b_is_k_major(gemm), tiling_of(gemm).warp_columns());
  });
  for_each<Parallel>(body, [&](const Parallel& loop) {
    const std::set<Buffer> touched = effects_of(loop.body).touched();
    if (std::ranges::none_of(touched, [](const Buffer& b) { return b.in(Scope::Fragment); }))
      return;
    for (const Buffer& tile : touched) {
      // Narrower panels would spread a row over the same banks.
      if (can_have_panels(tile) && tile.static_shape().back() * bytes(tile->dtype) % 64 == 0)
        demand(tile, 0);
    }
  });

  for_each<Instruction>(body, [&](const Instruction& op) {
    const auto* rows = op.opcode == Opcode::LoadMatrix ? op.operands[1].as<Address>() : nullptr;
    if (rows) demand(rows->buffer, 0);
  });
  for_each<Copy>(body, [&](const Copy& copy) {
    // TMA fills whole panels.
    const Region& to = copy.destination;
    const int64_t run = std::gcd(to.shape.back(), env.facts.multiple_of(to.origin.back()));
    if (copy.barrier && runs.contains(to.buffer) && run * bytes(to.buffer->dtype) % 32 == 0)
      demand(to.buffer, run);
  });
  BufferMap laid_out;
  for (const auto& [tile, run] : runs) laid_out[tile] = in_panels(tile, run);
  return replace_buffers(body, laid_out);
}

}  // namespace tw
