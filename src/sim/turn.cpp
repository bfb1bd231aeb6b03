#include "sim/turn.h"

#include "sim/memory.h"
#include "sim/names.h"

namespace tw::sim {
namespace {

Value result_of(const Node& node, const uint64_t* data, bool uniform) {
  return {data, uniform ? 0 : 1, node.width > 1 ? kMaxLanes : 0};
}

Value apply(const Turn& turn, const Node& node, uint64_t* result) {
  const Value a = turn.evaluate(*node.a);
  const Value b = node.b != nullptr ? turn.evaluate(*node.b) : a;
  const bool uniform = a.uniform() && b.uniform();
  const int lanes = uniform ? 1 : static_cast<int>(std::bit_width(turn.lanes));
  for (int64_t i = 0; i < node.width; ++i) {
    if (node.kind == Node::Kind::Divide) {
      const Mask by_zero = turn.lanes & ~b.element(i).holds(turn.lanes);
      if (by_zero != 0) turn.with(only(lowest(by_zero))).fault("division by zero");
    }
    node.operation(result + i * kMaxLanes, a.element(i), b.element(i), lanes);
  }
  return result_of(node, result, uniform);
}

Value choose(const Turn& turn, const Node& node, uint64_t* result) {
  const Mask first = turn.evaluate(*node.condition).holds(turn.lanes);
  if (first == turn.lanes) return turn.evaluate(*node.a);
  if (first == 0) return turn.evaluate(*node.b);
  const auto take = [&](const Node& arm, Mask lanes) {
    const Value value = turn.with(lanes).evaluate(arm);
    for (int64_t i = 0; i < node.width; ++i) {
      for (const int lane : Each(lanes)) result[i * kMaxLanes + lane] = value.element(i).bits(lane);
    }
  };
  take(*node.a, first);
  take(*node.b, turn.lanes & ~first);
  return result_of(node, result, false);
}

Value fetch(const Turn& turn, const Node& node, uint64_t* result) {
  load(turn, *node.array, turn.evaluate(*node.a), node.width, result);
  const Value value = result_of(node, result, false);
  const auto lanes = static_cast<int>(std::bit_width(turn.lanes));
  for (int64_t i = 0; node.operation != nullptr && i < node.width; ++i) {
    node.operation(result + i * kMaxLanes, value.element(i), {}, lanes);
  }
  return value;
}

}  // namespace

Value Turn::evaluate(const Node& node) const {
  switch (node.kind) {
    case Node::Kind::Constant: return {&node.bits};
    case Node::Kind::Variable: return warp.variable(node.slot);
    case Node::Kind::Load: return fetch(*this, node, &machine.scratch[node.slot]);
    case Node::Kind::Select: return choose(*this, node, &machine.scratch[node.slot]);
    default: return apply(*this, node, &machine.scratch[node.slot]);
  }
}

int64_t Turn::uniform_operand(size_t index, std::string_view what) const {
  const Value value = operand(index);
  if (const Mask others = lanes & ~value.like_first(lanes); others != 0) {
    fault("the lanes of a warp disagree on ", what, ": ", value[lowest(lanes)], " and ",
          value[lowest(others)]);
  }
  return value[lowest(lanes)];
}

std::string Turn::who() const { return name_threads(block().index, warp.first_thread, lanes); }

}  // namespace tw::sim
