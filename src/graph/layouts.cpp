#include "graph/layouts.h"

#include <algorithm>
#include <numeric>

namespace tilewright::graph {

std::vector<int> order_along(const Term& offset, const Terms& shape, const Sizes& sizes) {
  std::vector<int64_t> paces;
  for (const Term& axis : axes_of(shape))
    paces.push_back(axis == 0 ? -1 : pace(offset, axis, sizes));
  if (std::ranges::count(paces, 0) != 0) return {};
  // An axis of extent 1 stays behind the one before it.
  for (size_t i = 0; i < paces.size(); ++i) {
    if (paces[i] < 0) paces[i] = i == 0 ? INT64_MAX : paces[i - 1];
  }
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return paces[axis]; });
  return order;
}

Terms strides_for(const Terms& shape, const std::vector<int>& usual,
                  const std::vector<Demand::AsOperand>& operands, bool has_dense_rows) {
  constexpr size_t kMostPermuted = 5;
  Terms best;
  int64_t most = -1;
  const auto is_ideal = [&](const std::vector<int>& order) {
    const Terms strides = dense_strides(shape, order);
    if (has_dense_rows && shape.back() != 1 && strides.back() != 1) return false;
    const int64_t served = std::ranges::count_if(
        operands, [&](const auto& operand) { return view_for(operand, 0, strides).has_value(); });
    if (served > most) most = served, best = strides;
    return served == std::ssize(operands);
  };
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_ideal(usual)) return best;
  while (!is_ideal(order) && order.size() <= kMostPermuted) {
    if (!std::ranges::next_permutation(order).found) break;
  }
  return best;
}

std::optional<View> view_for(const Demand::AsOperand& operand, BufferId buffer,
                             const Terms& strides) {
  const auto affine = Affine::of(offset_of(operand.indices, strides));
  if (!affine) return std::nullopt;
  View view{buffer, affine->start, operand.shape, {}};
  for (const Term& axis : axes_of(operand.shape)) {
    view.strides.push_back(affine->stride(axis));
    if (is_less(view.strides.back(), 0) != number(tw::DType::Bool, 0)) return std::nullopt;
  }
  const int rank = static_cast<int>(view.shape.size());
  bool has_choice = false;
  for (int axis = rank - 1; axis >= std::max(rank - operand.dense_among, 0); --axis) {
    if (view.strides[axis] == 1) return view;
    has_choice |= view.shape[axis] != 1;
  }
  return has_choice ? std::nullopt : std::optional(view);
}

}  // namespace tilewright::graph
