#include "layout/fragment_layout.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Drops digits of extent 1 and joins neighbours that count on from each other, so that equal
/// functions have equal digits.
std::vector<Digit> coalesce(const std::vector<Digit>& digits) {
  std::vector<Digit> result;
  for (const Digit& digit : digits) {
    if (digit.extent == 1) continue;
    if (!result.empty() && result.back().axis == digit.axis &&
        result.back().stride * result.back().extent == digit.stride) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

int64_t count(const std::vector<Digit>& digits) {
  int64_t result = 1;
  for (const Digit& digit : digits) result *= digit.extent;
  return result;
}

void advance(std::vector<int64_t>& coordinates, const std::vector<Digit>& digits, int64_t number) {
  for (const Digit& digit : digits) {
    if (!digit.replicates()) coordinates[digit.axis] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
}

int64_t number_of(const std::vector<int64_t>& coordinates, const std::vector<Digit>& digits) {
  int64_t number = 0;
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (!digit.replicates())
      number += coordinates[digit.axis] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return number;
}

/// A way to deal threads to axes, and the slots that each thread then needs.
struct Deal {
  std::vector<int64_t> threads;
  int64_t slots = 1;
};

/// The deal of `threads` to `extents[first...]` with the fewest slots. Among equals, earlier axes
/// get more threads, though none that would have nothing to hold.
Deal deal(const std::vector<int64_t>& extents, size_t first, int64_t threads) {
  if (first == extents.size()) return {};
  Deal best{{}, std::numeric_limits<int64_t>::max()};
  for (const int64_t share : divisors(threads)) {
    Deal rest = deal(extents, first + 1, threads / share);
    rest.slots *= ceil_div(extents[first], share);
    rest.threads.insert(rest.threads.begin(), share);
    if (rest.slots <= best.slots) best = rest;
    if (share >= extents[first]) break;
  }
  return best;
}

}  // namespace

FragmentLayout::FragmentLayout(std::vector<int64_t> shape, std::vector<Digit> thread,
                               std::vector<Digit> slot)
    : shape_(std::move(shape)), thread_(coalesce(thread)), slot_(coalesce(slot)) {
  std::vector<Digit> digits = std::move(thread);
  digits.insert(digits.end(), slot.begin(), slot.end());
  std::ranges::sort(digits, {}, &Digit::stride);
  std::vector<int64_t> reach(shape_.size(), 1);
  for (const Digit& digit : digits) {
    if (digit.replicates() || digit.extent == 1) continue;
    ensure(digit.stride == reach.at(digit.axis), "a gap or an overlap in the layout ", *this);
    reach[digit.axis] *= digit.extent;
  }
  for (int axis = 0; axis < rank(); ++axis) {
    ensure(reach[axis] >= shape_[axis], "the layout ", *this, " does not cover its shape");
  }
}

FragmentLayout FragmentLayout::replicated(const std::vector<int64_t>& shape, int64_t threads) {
  return FragmentLayout({}, {{threads}}, {}).project(shape, std::vector<int>(shape.size(), -1));
}

FragmentLayout FragmentLayout::coalesced(const std::vector<int64_t>& shape, int64_t threads,
                                         int axis, int64_t run) {
  // A run is worth having only if it leaves work for every thread.
  while (run > 1 && (shape[axis] % run != 0 || product(shape) < threads * run)) run /= 2;

  std::vector<int> order{axis};
  std::vector<int64_t> extents{shape[axis] / run};
  for (int a = static_cast<int>(shape.size()) - 1; a >= 0; --a) {
    if (a == axis) continue;
    order.push_back(a);
    extents.push_back(shape[a]);
  }

  const Deal best = deal(extents, 0, threads);
  std::vector<Digit> thread;
  std::vector<Digit> slot{{run, axis, 1}};
  for (size_t i = 0; i < order.size(); ++i) {
    const int64_t unit = i == 0 ? run : 1;
    thread.push_back({best.threads[i], order[i], unit});
    slot.push_back({ceil_div(extents[i], best.threads[i]), order[i], unit * best.threads[i]});
  }
  thread.push_back({threads / product(best.threads)});
  return {shape, thread, slot};
}

int64_t FragmentLayout::threads() const { return count(thread_); }
int64_t FragmentLayout::slots() const { return count(slot_); }

bool FragmentLayout::is_replicated() const {
  return std::ranges::any_of(thread_, &Digit::replicates);
}

int64_t FragmentLayout::padded_extent(int axis) const {
  int64_t extent = 1;
  for (const auto* digits : {&thread_, &slot_}) {
    for (const Digit& digit : *digits) extent *= digit.axis == axis ? digit.extent : 1;
  }
  return extent;
}

bool FragmentLayout::overhangs() const {
  for (int axis = 0; axis < rank(); ++axis) {
    if (overhangs(axis)) return true;
  }
  return false;
}

std::vector<int64_t> FragmentLayout::coordinates(int64_t thread, int64_t slot) const {
  std::vector<int64_t> result(shape_.size());
  advance(result, thread_, thread);
  advance(result, slot_, slot);
  return result;
}

int64_t FragmentLayout::slot_of(const std::vector<int64_t>& coordinates) const {
  return number_of(coordinates, slot_);
}

int64_t FragmentLayout::thread_of(const std::vector<int64_t>& coordinates) const {
  return number_of(coordinates, thread_);
}

FragmentLayout FragmentLayout::project(std::vector<int64_t> shape,
                                       const std::vector<int>& source) const {
  const auto moved = [&](const Digit& digit) {
    const auto found = std::ranges::find(source, digit.axis);
    if (digit.replicates() || found == source.end()) return Digit{digit.extent};
    return Digit{digit.extent, static_cast<int>(found - source.begin()), digit.stride};
  };
  std::vector<Digit> thread;
  std::vector<Digit> slot;
  thread.reserve(thread_.size());
  for (const Digit& digit : thread_) thread.push_back(moved(digit));
  for (const Digit& digit : slot_) {
    if (!moved(digit).replicates()) slot.push_back(moved(digit));
  }
  // Further slots take whatever the inherited digits do not reach.
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    const int64_t reach = source[axis] < 0 ? 1 : padded_extent(source[axis]);
    // A run along the last axis stays in neighbouring slots.
    const bool is_run = source[axis] < 0 && axis + 1 == std::ssize(shape);
    slot.insert(is_run ? slot.begin() : slot.end(), {ceil_div(shape[axis], reach), axis, reach});
  }
  return {std::move(shape), thread, slot};
}

std::string to_string(const FragmentLayout& layout) {
  const auto mode = [](const std::vector<Digit>& digits) {
    const auto stride = [](const Digit& d) {
      return d.replicates() ? "0" : cat(d.stride, '@', d.axis);
    };
    return cat('(', join(digits, ",", [](const Digit& d) { return d.extent; }), "):(",
               join(digits, ",", stride), ')');
  };
  return cat("threads ", mode(layout.thread_digits()), " slots ", mode(layout.slot_digits()));
}

}  // namespace tw
