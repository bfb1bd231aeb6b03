#include "sim/effects.h"

#include <optional>
#include "sim/memory.h"

namespace tw::sim {

void warp_sync(const WarpStep& step) {
  Meeting meeting;
  step.warp.timeline.release(step.lanes, meeting);
  step.warp.timeline.adopt(step.lanes, meeting.publish());
}

void elect(const WarpStep& step) {
  // The hardware promises the same lane every time, but not which.
  const auto leader = static_cast<int>(step.machine.config.seed % std::popcount(step.lanes));
  const Registers result(step, 0, 1, Touch::Write);
  for (const int lane : Each(step.lanes)) result.set(lane, 0, lane == leader ? 1 : 0);
  result.define();
}

void shuffle(const WarpStep& step) {
  const Registers value(step, 1, 1, Touch::Read);
  const Value source = step.operand(2);
  std::array<uint32_t, kMaxLanes> offered{};
  offered.fill(~uint32_t{0});
  std::array<Origin, kMaxLanes> origins{};
  for (const int lane : Each(step.lanes)) offered[lane] = value.get(lane, 0);
  const bool tainted = !value.is_defined();
  for (const int lane : Each(tainted ? step.lanes : 0)) origins[lane] = value.origin(lane, 0, 4);
  const Registers result(step, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(step.lanes)) {
    const uint64_t from = source.bits(lane) % step.machine.target.warp_size;
    result.set(lane, 0, offered[from]);
    if (tainted) result.taint(lane, 0, 4, origins[from]);
  }
}

void reduce(const WarpStep& step) {
  const uint32_t sign = step.modifiers().dtype == DType::I32 ? uint32_t{1} << 31 : 0;
  const auto combine = [&](uint32_t a, uint32_t b) {
    switch (static_cast<BinaryOp>(step.modifiers().count)) {
      case BinaryOp::Add: return a + b;
      case BinaryOp::Min: return (a ^ sign) < (b ^ sign) ? a : b;
      case BinaryOp::Max: return (a ^ sign) < (b ^ sign) ? b : a;
      case BinaryOp::And: return a & b;
      case BinaryOp::Or: return a | b;
      default: return a ^ b;
    }
  };
  const Registers value(step, 1, 1, Touch::Read);
  std::optional<uint32_t> total;
  Origin origin = kDefined;
  for (const int lane : Each(step.lanes)) {
    total = total ? combine(*total, value.get(lane, 0)) : value.get(lane, 0);
    if (!value.is_defined()) origin = first_of(origin, value.origin(lane, 0, 4));
  }
  const Registers result(step, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(step.lanes)) {
    result.set(lane, 0, total.value());
    if (origin != kDefined) result.taint(lane, 0, 4, origin);
  }
}

void vote(const WarpStep& step) {
  const Opcode opcode = step.code.instruction().opcode;
  const uint64_t yes = 1;
  const Value value = opcode == Opcode::ActiveLanes ? Value{&yes} : step.operand(1);
  const uint64_t compared = (uint64_t{1} << step.modifiers().count) - 1;
  const auto agrees = [&](int voter, int lane) {
    if (opcode != Opcode::Match) return value.bits(voter) != 0;
    return ((value.bits(voter) ^ value.bits(lane)) & compared) == 0;
  };
  std::array<uint32_t, kMaxLanes> votes{};
  Origin origin = kDefined;
  for (const int voter : Each(step.lanes)) {
    origin = first_of(origin, value.origin(voter));
    for (const int lane : Each(step.lanes))
      votes[lane] |= uint32_t{voter / kVoters == lane / kVoters && agrees(voter, lane)}
                     << voter % kVoters;
  }
  const Registers result(step, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(step.lanes)) {
    result.set(lane, 0, votes[lane]);
    if (origin != kDefined) result.taint(lane, 0, 4, origin);
  }
}

void keep_in_step(const WarpStep& step, const std::array<uint64_t, 3>& operands) {
  const Opcode opcode = step.code.instruction().opcode;
  const size_t number = step.warp.index / kWarpsPerGroup;
  if (number >= step.block().warpgroups.size()) step.fault(opcode, " needs a whole warpgroup");
  Warpgroup& group = step.block().warpgroups[number];
  size_t& position = group.position[step.warp.index % kWarpsPerGroup];
  if (position == group.unfinished.size()) group.unfinished.push_back({&step.code, operands, 0});

  Warpgroup::Entry& entry = group.unfinished[position++];
  if (entry.step != &step.code) {
    step.fault("the warps of a warpgroup diverge: this one runs ", opcode, " where another ran ",
               entry.step->instruction().opcode, " at ", entry.step->source.loc());
  }
  if (entry.operands != operands) {
    step.fault("the warps of a warpgroup disagree on the operands of ", opcode);
  }
  if (++entry.warps == kWarpsPerGroup) {
    group.unfinished.pop_front();
    for (size_t& each : group.position) --each;
  }
}

Outcome set_register_limit(const WarpStep& step) {
  const int limit = step.modifiers().count;
  const int more = limit - step.warp.register_limit;
  const bool acquires = step.code.instruction().opcode == Opcode::AcquireRegisters;
  if (limit < 24 || limit > 256 || limit % 8 != 0) {
    step.fault("setmaxnreg takes a multiple of 8 from 24 to 256, not ", limit);
  }
  if (acquires ? more < 0 : more > 0) {
    step.fault("setmaxnreg cannot ", acquires ? "raise " : "lower ", step.warp.register_limit,
               " registers to ", limit);
  }
  if (more > step.block().free_registers) return {0};
  keep_in_step(step);
  step.block().free_registers -= more;
  step.warp.register_limit = limit;
  return {step.lanes};
}

}  // namespace tw::sim
