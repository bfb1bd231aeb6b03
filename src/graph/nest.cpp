#include "graph/nest.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "support/integer.h"

namespace tilewright::graph {
namespace {

bool is_reduced(const Term& axis) { return axis->number >= kFirstReduced; }

Term points_of(const Terms& axes) {
  Term points = 1;
  for (const Term& axis : axes) points = points * axis[0];
  return points;
}

/// Makes the loops of a new nest, one by one.
struct Loops {
  Terms kept{}, reduced{};

  Term add(const Term& extent, bool is_reduced) {
    if (extent == 1) return 0;
    Terms& among = is_reduced ? reduced : kept;
    among.push_back(extent);
    return axis(static_cast<int>(among.size()) - 1 + (is_reduced ? kFirstReduced : 0), extent);
  }
};

/// A nest in which each axis is what `image` makes of it and of the new loops, in this order.
template <class Image>
Nest relooped(const Nest& nest, const Terms& order, Image image) {
  Loops loops;
  TermMap<Term> images{{0, 0}};
  for (const Term& axis : order) {
    if (axis.is(Kind::Axis)) images[axis] = image(axis, loops);
  }
  Terms all;
  for (const Term& axis : nest.axes()) all.push_back(images.at(axis));
  return nest.within(loops.kept, loops.reduced, all);
}

Term same_loop(const Term& axis, Loops& loops) { return loops.add(axis[0], is_reduced(axis)); }

/// The offset that moves along the most points. Among equals, that of a store.
Term largest_access(const Nest& nest, const Sizes& sizes) {
  Terms offsets;
  for (const Store& store : nest.stores) offsets.push_back(store.offset);
  for (const Term& load : nest.loads()) offsets.push_back(load[0]);
  const Terms axes = nest.axes();
  return std::ranges::max(offsets, {}, [&](const Term& offset) {
    int64_t points = 1;
    for (const Term& axis : axes) {
      if (pace(offset, axis, sizes) != 0) points *= evaluate(axis[0], sizes);
    }
    return points;
  });
}

Terms by_pace(Terms axes, const Term& offset, const Sizes& sizes) {
  std::ranges::stable_sort(axes, std::greater(), [&](const Term& axis) {
    return static_cast<uint64_t>(pace(offset, axis, sizes) - 1);
  });
  return axes;
}

/// An offset that takes each value of a range once: its axes are its digits.
struct Radix {
  Term start;
  Terms axes;

  static std::optional<Radix> of(const Term& offset, const Sizes& sizes) {
    const auto affine = Affine::of(offset);
    if (!affine) return std::nullopt;
    const Radix radix{affine->start, by_pace(terms_in({offset}, Kind::Axis), offset, sizes)};
    return radix.start + radix.flat() == offset ? std::optional(radix) : std::nullopt;
  }

  Terms extents() const {
    Terms all;
    for (const Term& axis : axes) all.push_back(axis[0]);
    return all;
  }

  Term flat() const { return offset_of(axes, dense_strides(extents())); }

  /// The digits of a nest's other axes.
  Radix rest_of(const Nest& nest) const {
    Radix rest{0, nest.axes()};
    std::erase_if(rest.axes, [&](const Term& axis) {
      return !axis.is(Kind::Axis) || std::ranges::count(axes, axis) != 0;
    });
    return rest;
  }
};

/// The guest in the loops of the host, such that two offsets of theirs are the same.
std::optional<Nest> lodged(const Nest& guest, const Term& own, const Nest& host, const Term& other,
                           const Sizes& sizes) {
  const auto from = Radix::of(own, sizes), to = Radix::of(other, sizes);
  if (!from || !to || from->start != to->start || points_of(from->axes) != points_of(to->axes))
    return std::nullopt;
  const Radix from_rest = from->rest_of(guest), to_rest = to->rest_of(host);
  const bool takes_rows = from_rest.axes.empty() && guest.reduced.empty() &&
                          to_rest.axes == axes_of(host.reduced, kFirstReduced);
  if (!takes_rows && points_of(from_rest.axes) != points_of(to_rest.axes)) return std::nullopt;

  TermMap<Term> images;
  for (const auto& [digits, whole] : {std::pair(*from, *to), std::pair(from_rest, to_rest)}) {
    const Terms values = digits_of(whole.flat(), digits.extents());
    for (size_t i = 0; i < values.size(); ++i) images[digits.axes[i]] = values[i];
  }
  Terms all;
  for (const Term& axis : guest.axes()) {
    const AxisSet foreign = is_reduced(axis) ? kKeptAxes : ~kKeptAxes;
    if (!guest.reduced.empty() && (images.at(axis)->axes & foreign) != 0) return std::nullopt;
    all.push_back(images.at(axis));
  }
  return guest.within(host.kept, host.reduced, all);
}

/// Of two nests that have the same loops.
std::optional<Nest> forwarded(Nest first, Nest second) {
  Rewriter forward;
  for (const Term& load : second.loads()) {
    for (const Store& store : first.stores) {
      if (store.buffer != load->number) continue;
      if (store.offset != load[0]) return std::nullopt;
      forward.replace(load, cast(load->dtype, store.value));
      forward.replace(cast(computed(load->dtype), load), store.value);
    }
  }
  second.rewrite(forward);
  first.stores.insert(first.stores.end(), second.stores.begin(), second.stores.end());
  return first;
}

/// Pairs of offsets at which two nests use a buffer, those with the most axes first. A load that
/// they share counts only if it runs through all the points of both.
std::vector<std::pair<Term, Term>> links_between(const Nest& first, const Nest& second) {
  std::vector<std::pair<Term, Term>> links;
  const auto is_whole = [](const Term& load, const Nest& nest) {
    return std::popcount(load->axes) == std::ssize(nest.axes());
  };
  const Terms earlier = first.loads();
  for (const Term& load : second.loads()) {
    for (const Store& store : first.stores) {
      if (store.buffer == load->number) links.emplace_back(store.offset, load[0]);
    }
    for (const Term& other : earlier) {
      if (other->number == load->number && is_whole(other, first) && is_whole(load, second))
        links.emplace_back(other[0], load[0]);
    }
  }
  std::ranges::stable_sort(links, std::greater(),
                           [](const auto& link) { return std::popcount(link.second->axes); });
  return links;
}

}  // namespace

Terms Nest::axes() const {
  Terms all = axes_of(kept);
  std::ranges::move(axes_of(reduced, kFirstReduced), std::back_inserter(all));
  return all;
}

Terms Nest::terms() const {
  Terms all;
  for (const Store& store : stores)
    all.insert(all.end(), {store.value, store.offset, store.condition});
  return all;
}

void Nest::rewrite(Rewriter& rewriter) {
  for (Store& store : stores) {
    for (Term* term : {&store.offset, &store.value, &store.condition}) *term = rewriter(*term);
  }
}

Nest Nest::within(const Terms& new_kept, const Terms& new_reduced, const Terms& images) const {
  Rewriter rewriter;
  auto image = images.begin();
  for (const Term& axis : axes()) {
    if (axis.is(Kind::Axis)) rewriter.replace(axis, *image);
    ++image;
  }
  Nest nest{new_kept, new_reduced, stores};
  nest.rewrite(rewriter);
  return nest;
}

Nest refined(Nest nest) {
  constexpr size_t kMostAxes = 24;
  nest = relooped(nest, nest.axes(), same_loop);
  while (const auto split = wanted_split(nest.terms())) {
    if (nest.axes().size() >= kMostAxes) break;
    nest = relooped(nest, nest.axes(), [&](const Term& axis, Loops& loops) {
      if (axis != split->first) return same_loop(axis, loops);
      const Term& inner = split->second;
      const Term high = loops.add(exact_quotient(axis[0], inner), is_reduced(axis));
      return high * inner + loops.add(inner, is_reduced(axis));
    });
  }
  return nest;
}

Nest ordered(const Nest& nest, const Sizes& sizes) {
  return relooped(nest, by_pace(nest.axes(), largest_access(nest, sizes), sizes), same_loop);
}

Nest coalesced(Nest nest) {
  const auto divisions = [](const Nest& n) { return terms_in(n.terms(), Kind::Quotient).size(); };
  for (size_t i = nest.axes().size(); i-- > 1;) {
    const Terms axes = nest.axes();
    const Term &outer = axes[i - 1], &inner = axes[i];
    if (is_reduced(outer) != is_reduced(inner)) continue;
    Term both;
    const Nest merged = relooped(nest, axes, [&](const Term& axis, Loops& loops) {
      if (axis == inner) return both % inner[0];
      if (axis != outer) return same_loop(axis, loops);
      both = loops.add(outer[0] * inner[0], is_reduced(axis));
      return both / inner[0];
    });
    if (divisions(merged) <= divisions(nest)) nest = merged;
  }
  return nest;
}

bool runs_along_kept(const Nest& nest, const Sizes& sizes) {
  const Terms axes = by_pace(nest.axes(), largest_access(nest, sizes), sizes);
  return axes.empty() || !is_reduced(axes.back());
}

std::array<Nest, 2> in_parts(const Nest& nest, int64_t parts, BufferId partial,
                             const Sizes& sizes) {
  const Store& store = nest.stores.at(0);
  const auto op = static_cast<tw::BinaryOp>(store.value->number);
  const bool parts_come_first = runs_along_kept(nest, sizes);
  Terms order = axes_of(nest.kept), reduced = axes_of(nest.reduced, kFirstReduced);
  order.insert(parts_come_first ? order.begin() : order.end(), reduced.begin(), reduced.end());

  // The outer reduced axes become kept ones, and one of them is cut.
  Term is_inside = number(tw::DType::Bool, 1), count = 1;
  Nest first = relooped(nest, order, [&](const Term& axis, Loops& loops) {
    if (!is_reduced(axis) || parts <= 1) return same_loop(axis, loops);
    const Term& extent = axis[0];
    if (const int64_t usual = evaluate(extent, sizes); usual <= parts && axis != reduced.back()) {
      parts /= std::max<int64_t>(usual, 1), count = count * extent;
      return loops.add(extent, false);
    }
    int64_t pieces = parts;
    while (2 * pieces > parts && !exact_quotient(extent, pieces)) --pieces;
    if (pieces == 1 || 2 * pieces <= parts) pieces = parts;
    const Term each = (extent + (pieces - 1)) / pieces, piece = loops.add(pieces, false);
    const Term index = piece * each + loops.add(each, true);
    parts = 1, count = count * pieces, is_inside = is_less(index, extent);
    return index;
  });
  const Term nothing = identity(op, store.value->dtype);
  first.stores = {{partial, offset_of(axes_of(first.kept), dense_strides(first.kept)),
                   fold(op, select(is_inside, first.stores[0].value[0], nothing))}};

  const Term row = offset_of(axes_of(nest.kept), dense_strides(nest.kept));
  const Term part = axis(kFirstReduced, count);
  const Term at = parts_come_first ? part * product_of(nest.kept) + row : row * count + part;
  const Term total = fold(op, Term(Kind::Load, store.value->dtype, partial, {at}));
  return {first, Nest{nest.kept, {count}, {{store.buffer, store.offset, total}}}};
}

std::optional<Nest> joined(const Nest& first, const Nest& second, bool keeps_loops,
                           const Sizes& sizes) {
  const bool second_hosts = first.reduced.empty() && !second.reduced.empty();
  if (second_hosts && keeps_loops) return std::nullopt;
  for (const auto& [early, late] : links_between(first, second)) {
    const auto guest = second_hosts ? lodged(first, early, second, late, sizes)
                                    : lodged(second, late, first, early, sizes);
    if (!guest) continue;
    if (const auto both = second_hosts ? forwarded(*guest, second) : forwarded(first, *guest))
      return keeps_loops ? *both : refined(*both);
  }
  return std::nullopt;
}

}  // namespace tilewright::graph
