#include "sim/spins.h"

#include <utility>

namespace tw::sim {
namespace {

/// All that the lanes of a step keep to themselves.
std::vector<std::byte> private_state(const WarpStep& step) {
  std::vector<std::byte> state;
  for (const int lane : Each(step.lanes)) {
    const std::byte* locals = step.warp.locals_of(lane);
    state.insert(state.end(), locals, locals + step.warp.local_bytes);
    for (int slot = 0; slot < step.machine.program.variables; ++slot) {
      const auto bits =
          std::bit_cast<std::array<std::byte, 8>>(step.warp.variable(slot).bits(lane));
      state.insert(state.end(), bits.begin(), bits.end());
    }
  }
  return state;
}

}  // namespace

bool is_spinning(const WarpStep& step) {
  constexpr uint64_t kFirstLook = 16;
  IdleLoop& loop = step.warp.idle_loops[{&step.code, step.lanes}];
  if (loop.changes != step.machine.changes) loop = {step.machine.changes};
  if (loop.spins) return true;

  // Looking ever more rarely costs a long, honest loop next to nothing.
  if (!loop.state.empty()) loop.spins = std::exchange(loop.state, {}) == private_state(step);
  if (++loop.iterations >= kFirstLook && std::has_single_bit(loop.iterations))
    loop.state = private_state(step);
  return loop.spins;
}

}  // namespace tw::sim
