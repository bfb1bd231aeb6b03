#include "builder/ownership.h"

#include <algorithm>

#include "analysis/uniformity.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

int64_t thread_at(const Ownership& wish, const std::vector<int64_t>& point) {
  Substitution values;
  for (size_t axis = 0; axis < point.size(); ++axis) values[wish.indices[axis]] = i32(point[axis]);
  return as_int(substitute(wish.thread, values)).value_or(-1);
}

/// Reads the digits off the steps that the thread's number takes along each axis, and then tries
/// them on every element.
FragmentLayout fit(const Ownership& wish, int threads) {
  const auto refuse = [&] {
    throw CompileError(wish.loc, "this kernel depends on which thread holds what, and its layout ",
                       wish.thread, " cannot be kept: threads must be numbered from 0 to at most ",
                       threads - 1, " without gaps, by the digits of the indices");
  };
  std::vector<int64_t> extents = wish.shape;
  extents.push_back(wish.replicas);
  const int rank = static_cast<int>(wish.shape.size());
  std::vector<std::pair<int64_t, Digit>> weighted;
  std::vector<Digit> slot;
  for (int axis = rank; axis >= 0; --axis) {
    const auto along = [&](int64_t index) {
      std::vector<int64_t> point(extents.size());
      point[axis] = index;
      return thread_at(wish, point);
    };
    for (int64_t stride = 1, count = 2; stride < extents[axis]; stride *= count) {
      const int64_t weight = along(stride);
      for (count = 2; count * stride < extents[axis] && along(count * stride) == count * weight;)
        ++count;
      if (weight != 0)
        weighted.emplace_back(weight, axis == rank ? Digit{count} : Digit{count, axis, stride});
      if (weight == 0 && axis < rank) slot.push_back({count, axis, stride});
    }
  }
  std::ranges::sort(weighted, {}, &std::pair<int64_t, Digit>::first);
  std::vector<Digit> thread;
  int64_t reach = 1;
  for (const auto& [weight, digit] : weighted) {
    if (weight != reach || (reach *= digit.extent) > threads) refuse();
    thread.push_back(digit);
  }
  FragmentLayout layout(wish.shape, thread, slot);
  for (int64_t number = 0; number < product(wish.shape); ++number) {
    std::vector<int64_t> point(extents.size());
    int64_t rest = number;
    for (int axis = 0; axis < rank; rest /= extents[axis++]) point[axis] = rest % extents[axis];
    if (thread_at(wish, point) != layout.thread_of(point)) refuse();
  }
  return layout;
}

}  // namespace

Stmt honour_layouts(const Kernel& kernel, const std::map<Buffer, Ownership>& fragments,
                    const std::map<Var, Ownership>& loops) {
  if (fragments.empty() && loops.empty()) return kernel.body;
  const Uniformity uniformity(kernel.body, {kernel.thread});
  if (!any_stmt(kernel.body,
                [&](const Stmt& s) { return s.as<Parallel>() && uniformity.observes_threads(s); }))
    return kernel.body;
  BufferMap laid_out;
  for (const auto& [fragment, wish] : fragments) {
    if (fragment.static_shape() != wish.shape) {
      throw CompileError(
          wish.loc, "this kernel depends on which thread holds what, but the layout of '",
          fragment->name, "' is no function of indices up to (", join(fragment->shape), ")");
    }
    BufferInfo info = *fragment;
    info.fragment = fit(wish, kernel.threads);
    laid_out[fragment] = Buffer(info);
  }
  return rewrite<Parallel>(
      replace_buffers(kernel.body, laid_out), [&](Parallel loop, const Stmt& s) {
        const auto wish = loops.find(loop.vars.front());
        if (wish == loops.end()) return s;
        if (!equal(loop.extents, i32s(wish->second.shape))) {
          throw CompileError(s.loc(), "this loop has the extents (", join(loop.extents),
                             "), but its layout has the shape (", join(wish->second.shape), ")");
        }
        loop.layout = fit(wish->second, kernel.threads);
        return Stmt(s.loc(), loop);
      });
}

}  // namespace tw
