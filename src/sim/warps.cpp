#include "sim/effects.h"
#include "sim/memory.h"

namespace tw::sim {

void warp_sync(const Turn& turn) {
  Meeting meeting;
  turn.warp.timeline.release(turn.lanes, meeting);
  turn.warp.timeline.adopt(turn.lanes, meeting.publish());
}

void elect(const Turn& turn) {
  // The hardware promises the same lane every time, but not which.
  const auto leader = static_cast<int>(turn.machine.config.seed % std::popcount(turn.lanes));
  const Registers result(turn, 0, 1, Touch::Write);
  for (const int lane : Each(turn.lanes)) result.set(lane, 0, lane == leader ? 1 : 0);
  result.define();
}

void shuffle(const Turn& turn) {
  const Registers value(turn, 1, 1, Touch::Read);
  const Value source = turn.operand(2);
  std::array<uint32_t, kMaxLanes> offered{};
  offered.fill(~uint32_t{0});
  std::array<Origin, kMaxLanes> origins{};
  for (const int lane : Each(turn.lanes)) offered[lane] = value.get(lane, 0);
  const bool tainted = !value.is_defined();
  for (const int lane : Each(tainted ? turn.lanes : 0)) origins[lane] = value.origin(lane, 0, 4);
  const Registers result(turn, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(turn.lanes)) {
    const uint64_t from = source.bits(lane) % turn.machine.target.warp_size;
    result.set(lane, 0, offered[from]);
    if (tainted) result.taint(lane, 0, 4, origins[from]);
  }
}

void vote(const Turn& turn) {
  const Opcode opcode = turn.step.instruction().opcode;
  const uint64_t yes = 1;
  const Value value = opcode == Opcode::ActiveLanes ? Value{&yes} : turn.operand(1);
  const uint64_t compared = (uint64_t{1} << turn.modifiers().count) - 1;
  const auto agrees = [&](int voter, int lane) {
    if (opcode != Opcode::Match) return value.bits(voter) != 0;
    return ((value.bits(voter) ^ value.bits(lane)) & compared) == 0;
  };
  std::array<uint32_t, kMaxLanes> votes{};
  Origin origin = kDefined;
  for (const int voter : Each(turn.lanes)) {
    origin = first_of(origin, value.origin(voter));
    for (const int lane : Each(turn.lanes))
      votes[lane] |= uint32_t{voter / kVoters == lane / kVoters && agrees(voter, lane)}
                     << voter % kVoters;
  }
  const Registers result(turn, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(turn.lanes)) {
    result.set(lane, 0, votes[lane]);
    if (origin != kDefined) result.taint(lane, 0, 4, origin);
  }
}

void keep_in_step(const Turn& turn, const std::array<uint64_t, 3>& operands) {
  const Opcode opcode = turn.step.instruction().opcode;
  const size_t number = turn.warp.index / kWarpsPerGroup;
  if (number >= turn.block().warpgroups.size()) turn.fault(opcode, " needs a whole warpgroup");
  Warpgroup& group = turn.block().warpgroups[number];
  size_t& position = group.position[turn.warp.index % kWarpsPerGroup];
  if (position == group.unfinished.size()) group.unfinished.push_back({&turn.step, operands, 0});

  Warpgroup::Entry& entry = group.unfinished[position++];
  if (entry.step != &turn.step) {
    turn.fault("the warps of a warpgroup diverge: this one runs ", opcode, " where another ran ",
               entry.step->instruction().opcode, " at ", entry.step->source.loc());
  }
  if (entry.operands != operands) {
    turn.fault("the warps of a warpgroup disagree on the operands of ", opcode);
  }
  if (++entry.warps == kWarpsPerGroup) {
    group.unfinished.pop_front();
    for (size_t& each : group.position) --each;
  }
}

Outcome set_register_limit(const Turn& turn) {
  const int limit = turn.modifiers().count;
  const int more = limit - turn.warp.register_limit;
  const bool acquires = turn.step.instruction().opcode == Opcode::AcquireRegisters;
  if (limit < 24 || limit > 256 || limit % 8 != 0) {
    turn.fault("setmaxnreg takes a multiple of 8 from 24 to 256, not ", limit);
  }
  if (acquires ? more < 0 : more > 0) {
    turn.fault("setmaxnreg cannot ", acquires ? "raise " : "lower ", turn.warp.register_limit,
               " registers to ", limit);
  }
  if (more > turn.block().free_registers) return {0};
  keep_in_step(turn);
  turn.block().free_registers -= more;
  turn.warp.register_limit = limit;
  return {turn.lanes};
}

}  // namespace tw::sim
