#include "layout/algebra.h"

#include <algorithm>

#include "layout/notation.h"
#include "support/integer.h"

namespace tw::algebra {
namespace {

Layout pair(const Layout& a, const Layout& b) { return Layout::tuple({a, b}); }

/// No mode is 1:0, and one is itself.
Layout flat(const std::vector<Mode>& modes) {
  if (modes.size() <= 1) return modes.empty() ? Mode(1, 0) : modes[0];
  return Layout::tuple({modes.begin(), modes.end()});
}

int64_t end_of(const Mode& mode) { return checked_product(mode.extent(), mode.stride()); }

/// Applies `f` to the subtrees of `a` that stand at the leaves of `guide`.
template <class Leaf, class F>
Layout by_mode(const Layout& a, const Tree<Leaf>& guide, F f) {
  if (guide.leaf() != nullptr) return f(a, *guide.leaf());
  if (guide.rank() > a.rank()) refuse(guide, " has more modes than ", a);
  std::vector<Layout> modes = a.modes();
  auto mode = modes.begin();
  for (const Tree<Leaf>& part : guide.modes()) {
    *mode = by_mode(*mode, part, f);
    ++mode;
  }
  return Layout::tuple(std::move(modes));
}

template <class F>
Layout tiled(const Layout& a, const Tiler& tiler, F f) {
  return by_mode(a, tiler, [&](const Layout& mode, const std::optional<Layout>& tile) {
    return tile ? f(mode, *tile) : mode;
  });
}

/// A mode of a layout, and the step in the layout's domain that advances it.
struct Placed {
  Mode mode;
  int64_t weight;
};

std::vector<Placed> by_stride(const Layout& a) {
  std::vector<Placed> result;
  int64_t weight = 1;
  for (const Mode& mode : coalesce(a).leaves()) {
    if (mode.extent() > 1) result.push_back({mode, weight});
    weight = checked_product(weight, mode.extent());
  }
  std::ranges::stable_sort(result, {}, [](const Placed& p) { return p.mode.stride(); });
  return result;
}

/// Composes A with one mode of B after another. A is linear on numbers that add without a carry in
/// the mixed radix of its shape, so this keeps count of how much room each digit has left.
class Composer {
 public:
  Composer(const Layout& a, const Layout& b) : a_(a), b_(b), coalesced_(coalesce(a)) {
    for (const Mode& mode : coalesced_.leaves())
      digits_.push_back({mode.extent(), mode.extent() - 1});
    digits_.pop_back();  // The last does not wrap.
  }

  Layout operator()(const Mode& mode) {
    if (mode.stride() < 0) fail("the stride of ", mode, " is negative");
    std::vector<Mode> runs;
    for (Mode rest = mode;;) {
      const int64_t run = std::min(rest.extent(), steps_to_carry(rest.stride()));
      if (rest.extent() % run != 0) {
        fail(mode, " wraps around a mode of the first after ", run, " steps of ", rest.stride(),
             ", which does not divide the ", rest.extent(), " that it takes");
      }
      use_room(Mode(run, rest.stride()));
      runs.emplace_back(run, evaluate(coalesced_, rest.stride()));
      if (run == rest.extent()) return flat(runs);
      rest = Mode(rest.extent() / run, checked_product(rest.stride(), run));
    }
  }

 private:
  struct Digit {
    int64_t radix, room;
  };

  /// At least 2.
  int64_t steps_to_carry(int64_t step) const {
    int64_t steps = INT64_MAX;
    for (const Digit& digit : digits_) {
      if (step % digit.radix != 0)
        steps = std::min(steps, ceil_div(digit.radix, step % digit.radix));
      step /= digit.radix;
    }
    return steps;
  }

  void use_room(const Mode& run) {
    int64_t step = run.stride();
    for (Digit& digit : digits_) {
      digit.room -= (run.extent() - 1) * (step % digit.radix);
      if (digit.room < 0) fail("the steps of the second carry out of an extent of ", digit.radix);
      step /= digit.radix;
    }
  }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... reason) const {
    refuse("cannot compose ", a_, " with ", b_, ": ", reason...);
  }

  const Layout& a_;
  const Layout& b_;
  Layout coalesced_;
  std::vector<Digit> digits_;
};

/// Regroups the pairs that stand at the leaves of `tiler` into one pair.
Layout zip(const Layout& pairs, const Tiler& tiler) {
  if (tiler.leaf() != nullptr && !*tiler.leaf())
    refuse("the mode ", pairs, " is kept whole, so it has no two halves to regroup");
  if (tiler.leaf() != nullptr) return pairs;
  const std::vector<Tiler> parts = tiler.modes();
  std::vector<Layout> firsts;
  std::vector<Layout> seconds = pairs.modes();
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::vector<Layout> halves = zip(seconds[i], parts[i]).modes();
    firsts.push_back(halves[0]);
    seconds[i] = halves[1];
  }
  return pair(Layout::tuple(firsts), Layout::tuple(seconds));
}

/// Splices the modes of a pair's second half into it, and those of the first if `both`.
Layout unpack(const Layout& zipped, bool both) {
  const std::vector<Layout> halves = zipped.modes();
  std::vector<Layout> modes = both ? halves[0].modes() : std::vector<Layout>(1, halves[0]);
  for (const Layout& mode : halves[1].modes()) modes.push_back(mode);
  return Layout::tuple(modes);
}

template <class Join>
Layout product_by_mode(const Layout& a, const Layout& b, Join join) {
  const auto padded = [&](const Layout& layout) {
    std::vector<Layout> modes = layout.modes();
    modes.resize(std::max(a.rank(), b.rank()), Mode(1, 0));
    return Layout::tuple(modes);
  };
  const std::vector<Layout> halves = logical_product(padded(a), padded(b)).modes();
  std::vector<Layout> modes = halves[0].modes();
  std::ranges::transform(modes, halves[1].modes(), modes.begin(), join);
  return Layout::tuple(modes);
}

}  // namespace

Layout coalesce(const Layout& a) {
  std::vector<Mode> modes;
  for (const Mode& mode : a.leaves()) {
    if (mode.extent() == 1) continue;
    if (!modes.empty() && end_of(modes.back()) == mode.stride()) {
      modes.back() = {checked_product(modes.back().extent(), mode.extent()), modes.back().stride()};
    } else {
      modes.push_back(mode);
    }
  }
  return flat(modes);
}

Layout coalesce(const Layout& a, const IntTree& profile) {
  return by_mode(a, profile, [](const Layout& part, int64_t) { return coalesce(part); });
}

Layout filter(const Layout& a) {
  return coalesce(a.map([](const Mode& mode) { return mode.stride() == 0 ? Mode(1, 0) : mode; }));
}

Layout composition(const Layout& a, const Tiler& b) {
  return tiled(a, b, [](const Layout& outer, const Layout& inner) {
    return inner.map(Composer(outer, inner));
  });
}

Layout complement(const Layout& a, int64_t extent) {
  if (extent < 1) refuse("a complement must cover a positive extent, not ", extent);
  std::vector<Mode> modes;
  int64_t covered = 1;
  for (const auto& [mode, weight] : by_stride(filter(a))) {
    if (mode.stride() < 0) refuse(a, " has no complement: the stride of ", mode, " is negative");
    if (mode.stride() % covered != 0) {
      refuse(a, " has no complement: the stride of ", mode, " is not a multiple of ", covered,
             ", which the modes of smaller stride span");
    }
    modes.emplace_back(mode.stride() / covered, covered);
    covered = end_of(mode);
  }
  modes.emplace_back(ceil_div(extent, covered), covered);
  return coalesce(flat(modes));
}

Layout logical_divide(const Layout& a, const Tiler& tile) {
  return tiled(a, tile, [](const Layout& whole, const Layout& part) {
    return composition(whole, pair(part, complement(part, size(whole))));
  });
}

Layout zipped_divide(const Layout& a, const Tiler& tile) {
  return zip(logical_divide(a, tile), tile);
}
Layout tiled_divide(const Layout& a, const Tiler& tile) {
  return unpack(zipped_divide(a, tile), false);
}
Layout flat_divide(const Layout& a, const Tiler& tile) {
  return unpack(zipped_divide(a, tile), true);
}

Layout logical_product(const Layout& a, const Tiler& b) {
  return tiled(a, b, [](const Layout& one, const Layout& copies) {
    const Layout places = complement(one, checked_product(size(one), cosize(copies)));
    return pair(one, composition(places, copies));
  });
}

Layout zipped_product(const Layout& a, const Tiler& b) { return zip(logical_product(a, b), b); }
Layout tiled_product(const Layout& a, const Tiler& b) {
  return unpack(zipped_product(a, b), false);
}
Layout flat_product(const Layout& a, const Tiler& b) { return unpack(zipped_product(a, b), true); }

Layout blocked_product(const Layout& a, const Layout& b) { return product_by_mode(a, b, pair); }

Layout raked_product(const Layout& a, const Layout& b) {
  return product_by_mode(a, b,
                         [](const Layout& one, const Layout& copies) { return pair(copies, one); });
}

Layout right_inverse(const Layout& a) {
  std::vector<Mode> modes;
  int64_t covered = 1;
  for (const auto& [mode, weight] : by_stride(a)) {
    if (mode.stride() != covered) continue;
    modes.emplace_back(mode.extent(), weight);
    covered = end_of(mode);
  }
  return coalesce(flat(modes));
}

Layout left_inverse(const Layout& a) {
  // Each mode's digit reaches up to the next stride; the offsets below the first are never taken.
  std::vector<Mode> modes;
  Placed last{Mode(1, 1), 0};
  for (const Placed& next : by_stride(a)) {
    const int64_t step = next.mode.stride();
    if (step < 0) refuse("cannot invert ", a, ": the stride of ", next.mode, " is negative");
    if (step % last.mode.stride() != 0) {
      refuse("cannot invert ", a, ": ", last.mode.stride(), " does not divide the stride ", step);
    }
    if (step < end_of(last.mode))
      refuse("cannot invert ", a, ": it takes the offset ", step, " twice");
    modes.emplace_back(step / last.mode.stride(), last.weight);
    last = next;
  }
  modes.emplace_back(last.mode.extent(), last.weight);
  return coalesce(flat(modes));
}

}  // namespace tw::algebra
