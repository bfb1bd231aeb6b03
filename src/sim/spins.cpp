#include "sim/spins.h"

#include <utility>

namespace tw::sim {
namespace {

/// All that the lanes of a turn keep to themselves.
std::vector<std::byte> private_state(const Turn& turn) {
  std::vector<std::byte> state;
  for (const int lane : Each(turn.lanes)) {
    const std::byte* locals = turn.warp.locals_of(lane);
    state.insert(state.end(), locals, locals + turn.warp.local_bytes);
    for (int slot = 0; slot < turn.machine.program.variables; ++slot) {
      const auto bits =
          std::bit_cast<std::array<std::byte, 8>>(turn.warp.variable(slot).bits(lane));
      state.insert(state.end(), bits.begin(), bits.end());
    }
  }
  return state;
}

}  // namespace

bool is_spinning(const Turn& turn) {
  constexpr uint64_t kFirstLook = 16;
  IdleLoop& loop = turn.warp.idle_loops[{&turn.step, turn.lanes}];
  if (loop.changes != turn.machine.changes) loop = {turn.machine.changes};
  if (loop.spins) return true;

  // Looking ever more rarely costs a long, honest loop next to nothing.
  if (!loop.state.empty()) loop.spins = std::exchange(loop.state, {}) == private_state(turn);
  if (++loop.turns >= kFirstLook && std::has_single_bit(loop.turns))
    loop.state = private_state(turn);
  return loop.spins;
}

}  // namespace tw::sim
