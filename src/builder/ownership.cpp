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
std::optional<FragmentLayout> fit(const Ownership& wish, int threads) {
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
    if (weight != reach || (reach *= digit.extent) > threads) return std::nullopt;
    thread.push_back(digit);
  }
  FragmentLayout layout(wish.shape, thread, slot);
  for (int64_t number = 0; number < product(wish.shape); ++number) {
    std::vector<int64_t> point(extents.size());
    int64_t rest = number;
    for (int axis = 0; axis < rank; rest /= extents[axis++]) point[axis] = rest % extents[axis];
    if (thread_at(wish, point) != layout.thread_of(point)) return std::nullopt;
  }
  return layout;
}

FragmentLayout required(const Ownership& wish, int threads) {
  if (const auto layout = fit(wish, threads)) return *layout;
  throw CompileError(wish.loc, "this kernel depends on which thread holds what, and its layout ",
                     wish.thread, " cannot be kept: threads must be numbered from 0 to at most ",
                     threads - 1, " without gaps, by the digits of the indices");
}

}  // namespace

std::optional<FragmentLayout> layout_for(const Ownership& wish, const std::vector<int64_t>& shape,
                                         int threads) {
  std::vector<int> source(shape.size(), -1);
  size_t next = 0;
  for (int axis = 0; axis < std::ssize(wish.shape); ++axis) {
    if (wish.shape[axis] == 1) continue;
    while (next < shape.size() && shape[next] == 1) ++next;
    if (next == shape.size() || shape[next] != wish.shape[axis]) return std::nullopt;
    source[next++] = axis;
  }
  const auto layout = product(shape) == product(wish.shape) ? fit(wish, threads) : std::nullopt;
  return layout ? std::optional(layout->project(shape, source)) : std::nullopt;
}

Stmt honour_layouts(const Kernel& kernel, const std::map<Buffer, Ownership>& fragments,
                    const std::map<Var, Ownership>& loops) {
  if (fragments.empty() && loops.empty()) return kernel.body;
  const bool can_tell = tells_threads_apart(kernel);
  BufferMap laid_out;
  for (const auto& [fragment, wish] : fragments) {
    if (can_tell && fragment.static_shape() != wish.shape) {
      throw CompileError(
          wish.loc, "this kernel depends on which thread holds what, but the layout of '",
          fragment->name, "' is no function of indices up to (", join(fragment->shape), ")");
    }
    BufferInfo info = *fragment;
    if (can_tell) info.fragment = required(wish, kernel.threads);
    info.wish =
        can_tell ? info.fragment : layout_for(wish, fragment.static_shape(), kernel.threads);
    laid_out[fragment] = Buffer(info);
  }
  return rewrite<Parallel>(
      replace_buffers(kernel.body, laid_out), [&](Parallel loop, const Stmt& s) {
        const auto found = loops.find(loop.vars.front());
        if (found == loops.end()) return s;
        const Ownership& wish = found->second;
        if (!equal(loop.extents, i32s(wish.shape))) {
          if (!can_tell) return s;
          throw CompileError(s.loc(), "this loop has the extents (", join(loop.extents),
                             "), but its layout has the shape (", join(wish.shape), ")");
        }
        if (can_tell) loop.layout = required(wish, kernel.threads);
        loop.wish = can_tell ? loop.layout : fit(wish, kernel.threads);
        return Stmt(s.loc(), loop);
      });
}

}  // namespace tw
