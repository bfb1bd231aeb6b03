#include "sim/warp_step.h"

#include "sim/memory.h"
#include "sim/names.h"
#include "sim/rounding.h"
#include "sim/undefined.h"

namespace tw::sim {
namespace {

Value result_of(const Node& node, const uint64_t* data, bool uniform, bool tainted) {
  return {data, uniform ? 0 : 1, static_cast<int16_t>(node.width > 1 ? kRow : 0), tainted};
}

Value apply(const WarpStep& step, const Node& node, uint64_t* result) {
  const Value a = step.evaluate(*node.a);
  const Value b = node.b != nullptr ? step.evaluate(*node.b) : a;
  const bool uniform = a.uniform() && b.uniform();
  const bool tainted = a.tainted || b.tainted;
  const int lanes = uniform ? 1 : static_cast<int>(std::bit_width(step.lanes));
  for (int64_t i = 0; i < node.width; ++i) {
    if (node.kind == Node::Kind::Divide) {
      const Mask by_zero = step.lanes & ~b.element(i).holds(step.lanes);
      if (by_zero != 0) step.with(only(lowest(by_zero))).fault("division by zero");
    }
    uint64_t* row = result + i * kRow;
    node.operation(row, a.element(i), b.element(i), lanes);
    for (int lane = 0; tainted && lane < lanes; ++lane) {
      row[kMaxLanes + lane] = first_of(a.element(i).origin(lane), b.element(i).origin(lane));
    }
  }
  return result_of(node, result, uniform, tainted);
}

Value round(const WarpStep& step, const Node& node, uint64_t* result) {
  const Value a = step.evaluate(*node.a);
  const Value b = step.evaluate(*node.b);
  const Value c = step.evaluate(*node.c);
  for (const int lane : Each(step.lanes)) {
    result[lane] = rounded_bits(*node.rounded, {a.bits(lane), b.bits(lane), c.bits(lane)});
    result[kMaxLanes + lane] = first_of(a.origin(lane), first_of(b.origin(lane), c.origin(lane)));
  }
  return result_of(node, result, false, a.tainted || b.tainted || c.tainted);
}

Value narrow(const WarpStep& step, const Node& node, uint64_t* result) {
  const Value exact = step.evaluate(*node.a);
  const int lanes = exact.uniform() ? 1 : static_cast<int>(std::bit_width(step.lanes));
  uint64_t biased = 0;
  for (int64_t i = 0; i < node.width; ++i) {
    const uint64_t* row = exact.element(i).data;
    for (int lane = 0; lane < lanes; ++lane) biased |= row[lane] + (uint64_t{1} << 31);
  }
  if (biased >> 32 == 0) return exact;

  for (int64_t i = 0; i < node.width; ++i) {
    for (const int lane : Each(step.lanes)) {
      const int64_t wide = exact.element(i)[lane];
      const int64_t wrapped = static_cast<int32_t>(wide);
      Origin origin = exact.element(i).origin(lane);
      if (origin == kDefined && wrapped != wide) origin = origin_of_overflow(step, lane, wide);
      result[i * kRow + lane] = wrapped;
      result[i * kRow + kMaxLanes + lane] = origin;
    }
  }
  return result_of(node, result, false, true);
}

/// An undefined condition makes the result undefined, which may never matter.
Value choose(const WarpStep& step, const Node& node, uint64_t* result) {
  const Value condition = step.evaluate(*node.c);
  const Mask first = condition.holds(step.lanes);
  if (!condition.tainted) {
    if (first == step.lanes) return step.evaluate(*node.a);
    if (first == 0) return step.evaluate(*node.b);
  }
  bool tainted = condition.tainted;
  const auto take = [&](const Node& arm, Mask lanes) {
    if (lanes == 0) return;
    const Value value = step.with(lanes).evaluate(arm);
    tainted |= value.tainted;
    for (int64_t i = 0; i < node.width; ++i) {
      uint64_t* row = result + i * kRow;
      for (const int lane : Each(lanes)) {
        row[lane] = value.element(i).bits(lane);
        row[kMaxLanes + lane] = first_of(condition.origin(lane), value.element(i).origin(lane));
      }
    }
  };
  take(*node.a, first);
  take(*node.b, step.lanes & ~first);
  return result_of(node, result, false, tainted);
}

Value fetch(const WarpStep& step, const Node& node, uint64_t* result) {
  const bool tainted = load(step, *node.array, step.evaluate(*node.a), node.width, result);
  const Value value = result_of(node, result, false, tainted);
  const auto lanes = static_cast<int>(std::bit_width(step.lanes));
  for (int64_t i = 0; node.operation != nullptr && i < node.width; ++i) {
    node.operation(result + i * kRow, value.element(i), {}, lanes);
  }
  return value;
}

}  // namespace

Value WarpStep::evaluate(const Node& node) const {
  switch (node.kind) {
    case Node::Kind::Constant: return {&node.bits};
    case Node::Kind::Variable: return warp.variable(node.slot);
    case Node::Kind::Load: return fetch(*this, node, &machine.scratch[node.slot]);
    case Node::Kind::Select: return choose(*this, node, &machine.scratch[node.slot]);
    case Node::Kind::Round: return round(*this, node, &machine.scratch[node.slot]);
    case Node::Kind::Narrow: return narrow(*this, node, &machine.scratch[node.slot]);
    default: return apply(*this, node, &machine.scratch[node.slot]);
  }
}

Value WarpStep::operand(size_t index) const {
  const Operand& operand = code.operands.at(index);
  const Value value = evaluate(*operand.value);
  if (value.tainted && code.kind == Step::Kind::Instruction) {
    const bool is_address = operand.array != nullptr || operand.tile != nullptr;
    check_decider(*this, value, is_address ? "an address" : "an operand of an instruction");
  }
  return value;
}

int64_t WarpStep::uniform_operand(size_t index, std::string_view what) const {
  const Value value = operand(index);
  if (const Mask others = lanes & ~value.like_first(lanes); others != 0) {
    fault("the lanes of a warp disagree on ", what, ": ", value[lowest(lanes)], " and ",
          value[lowest(others)]);
  }
  return value[lowest(lanes)];
}

std::string WarpStep::who() const {
  return name_threads(block().index, warp.first_thread, lanes) + name_rank(machine.self);
}

}  // namespace tw::sim
