/// The builder's copy, fill and gemm.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/traverse.h"

namespace tw {
namespace {

std::vector<int> sliced_axes(const View& view) {
  std::vector<int> axes;
  for (int axis = 0; axis < view.buffer.rank(); ++axis) {
    if (view.extents[axis]) axes.push_back(axis);
  }
  return axes;
}

std::vector<int> long_axes(const View& view) {
  std::vector<int> axes = sliced_axes(view);
  std::erase_if(axes, [&](int axis) { return is_int(view.extents[axis], 1); });
  return axes;
}

std::vector<Expr> extents_on(const View& view, const std::vector<int>& axes) {
  std::vector<Expr> extents;
  extents.reserve(axes.size());
  for (const int axis : axes) extents.push_back(view.extents[axis]);
  return extents;
}

std::vector<Expr> indices_at(const View& view, const std::vector<int>& axes,
                             const std::vector<Expr>& point) {
  std::vector<Expr> indices = view.origin;
  for (size_t i = 0; i < axes.size(); ++i) {
    indices[axes[i]] = index_binary(BinaryOp::Add, indices[axes[i]], point[i]);
  }
  return indices;
}

std::string describe(const View& view) {
  return cat("'", view.buffer->name, "' (", join(extents_on(view, sliced_axes(view))), ")");
}

bool all_constant(const std::vector<Expr>& extents) {
  return std::ranges::all_of(extents, [](const Expr& e) { return as_int(e).has_value(); });
}

bool any_zero(const std::vector<Expr>& extents) {
  return std::ranges::any_of(extents, [](const Expr& e) { return is_int(e, 0); });
}

/// Fragments and local arrays are equally private.
Scope privacy(const View& view) { return std::min(view.buffer->scope, Scope::Fragment); }

}  // namespace

void Builder::copy(const View& source, const View& destination) {
  transfer(source, destination, std::nullopt);
}

void Builder::atomic_copy(const View& source, const View& destination, const Atomic& how) {
  require_atomic(destination.buffer, how);
  transfer(source, destination, how);
}

Builder::Pairing Builder::pair_up(std::string_view what, const View& given_source,
                                  const View& given_destination) {
  require_kernel(what);
  require_usable(given_source);
  require_usable(given_destination);
  const View source = spread(given_source, given_destination);
  const View destination = spread(given_destination, given_source);
  const auto mismatch = [&] {
    return cat(what, " from ", describe(source), " to ", describe(destination), ": ");
  };

  struct {
    std::vector<int> from, to;
  } sides{long_axes(source), long_axes(destination)};
  if (sides.from.size() != sides.to.size()) sides = {sliced_axes(source), sliced_axes(destination)};
  if (sides.from.size() != sides.to.size()) refuse(mismatch(), "their axes do not pair up");

  // The more private side says how much is copied. A read may then pass the end of a slice, as it
  // does in TileLang, but a write never does.
  const bool source_leads = privacy(source) >= privacy(destination);
  Pairing pairs{source, destination};
  for (size_t i = 0; i < sides.from.size(); ++i) {
    const Expr& have = source.extents[sides.from[i]];
    const Expr& room = destination.extents[sides.to[i]];
    const auto surplus = definitions_.difference(have, room);
    if (surplus.value_or(0) != 0) {
      if (source.is_whole && destination.is_whole) refuse(mismatch(), "their shapes differ");
      if (!source_leads && *surplus > 0) refuse(mismatch(), "the destination is too small");
      warn(mismatch(), "their shapes differ, so ",
           source_leads ? "only the common part is copied" : "the source is read past its end");
    }
    const Expr& extent = source_leads && surplus.value_or(0) <= 0 ? have : room;
    // A whole tensor's end needs no test here: no store passes it.
    const bool limited =
        source_leads && !surplus && !(destination.is_whole && destination.buffer.in(Scope::Global));
    if (is_int(extent, 1) && !limited) continue;
    pairs.from.push_back(sides.from[i]);
    pairs.to.push_back(sides.to[i]);
    pairs.extents.push_back(extent);
    pairs.clipped.push_back(limited);
  }
  return pairs;
}

/// Stores the source's elements, or with `op` combines them into the destination's.
void Builder::transfer(const View& given_source, const View& given_destination,
                       const std::optional<Atomic>& op) {
  const std::string_view what = op ? "an atomic operation" : "T.copy";
  const Pairing pairs = pair_up(what, given_source, given_destination);
  const View& source = pairs.source;
  const View& destination = pairs.destination;
  if (any_zero(pairs.extents)) return;

  if (!pairs.extents.empty() && all_constant(pairs.extents) && may_overlap(source, destination)) {
    // All is read before any is written.
    const Scope scope = source.buffer.in(Scope::Local) ? Scope::Local : Scope::Fragment;
    const View between =
        View::whole(allocate(source.buffer->name, source.buffer->dtype, scope, pairs.extents));
    transfer(source, between, std::nullopt);
    return transfer(between, destination, op);
  }

  if (op && source.buffer.in(Scope::Local))
    refuse("an atomic operation cannot take a local array; take its elements");
  const bool collective = !pairs.extents.empty() && is_collective(what, {&source, &destination});
  if (op && pairs.extents.empty() && !inside(FrameKind::Parallel)) {  // Once, not in each thread.
    return for_each_point({i32(1)}, true,
                          [&](const std::vector<Expr>&) { transfer(source, destination, op); });
  }
  const bool unlimited = std::ranges::count(pairs.clipped, true) == 0;
  if (all_constant(pairs.extents) && unlimited) {
    const Copy whole{region(source, pairs.from, pairs.extents),
                     region(destination, pairs.to, pairs.extents)};
    if (collective && !op) return emit({loc_, whole});
  }
  const View from = snapshot("source", source);
  const View to = snapshot("destination", destination);
  for_each_point(
      pairs.extents, collective,
      [&](const std::vector<Expr>& point) {
        Expr inside = boolean(true);
        for (size_t i = 0; i < point.size(); ++i) {
          if (!pairs.clipped[i]) continue;
          inside = both(inside, index_binary(BinaryOp::Lt, point[i], to.extents[pairs.to[i]]));
        }
        if (!unlimited) begin_if(inside);
        const Expr value = load(from.buffer, indices_at(from, pairs.from, point));
        if (op) {
          update(to.buffer, indices_at(to, pairs.to, point), value, op->op, op->reach);
        } else {
          store(to.buffer, indices_at(to, pairs.to, point), value);
        }
        if (!unlimited) end();
      },
      may_overlap(source, destination) ? LoopKind::Unrolled : LoopKind::Vectorized);
}

bool Builder::may_overlap(const View& a, const View& b) const {
  if (a.buffer != b.buffer) return memory_of(a.buffer) == memory_of(b.buffer);
  const auto ends_before = [&](const View& first, const View& second, int axis) {
    const Expr length = first.extents[axis] ? first.extents[axis] : i32(1);
    const Expr end = index_binary(BinaryOp::Add, first.origin[axis], length);
    return definitions_.difference(second.origin[axis], end).value_or(-1) >= 0;
  };
  for (int axis = 0; axis < a.buffer.rank(); ++axis) {
    if (ends_before(a, b, axis) || ends_before(b, a, axis)) return false;
  }
  return true;
}

void Builder::fill(const View& destination, const Expr& value) {
  require_kernel("T.fill");
  require_usable(destination);
  require_usable(value);
  const std::vector<int> axes = destination.is_whole && !inside(FrameKind::Parallel)
                                    ? sliced_axes(destination)
                                    : long_axes(destination);
  const std::vector<Expr> extents = extents_on(destination, axes);
  if (any_zero(extents)) return;
  Expr element = cast(destination.buffer->dtype, value);
  if (reads_memory(element)) element = snapshot("value", element);

  const bool collective = !axes.empty() && is_collective("T.fill", {&destination});
  if (all_constant(extents)) {
    const Fill op{region(destination, axes, extents), element};
    if (collective) return emit({loc_, op});
  }
  const View to = snapshot("destination", destination);
  for_each_point(extents, collective, [&](const std::vector<Expr>& point) {
    store(to.buffer, indices_at(to, axes, point), element);
  });
}

void Builder::gemm(const View& a, const View& b, const View& c, bool transpose_a, bool transpose_b,
                   WarpPolicy policy, const Expr& clear, bool only_starts,
                   const std::optional<View>& metadata, bool transpose_metadata) {
  require_kernel("T.gemm");
  require_usable(clear);
  Gemm op{matrix(a, "A"), matrix(b, "B"),         matrix(c, "C"), transpose_a,
          transpose_b,    language::truth(clear), policy};
  is_collective("T.gemm", {&a, &b, &c});
  const int64_t m = op.a.shape[transpose_a ? 1 : 0];
  const int64_t k = op.depth_of_a() * (metadata ? 2 : 1);
  const int64_t n = op.b.shape[transpose_b ? 0 : 1];
  if (k != op.k()) {
    refuse("T.gemm of ", describe(a), transpose_a ? " transposed" : "",
           metadata ? ", which holds half of K," : "", " and ", describe(b),
           transpose_b ? " transposed" : "", ": the inner sizes ", k, " and ", op.k(), " differ");
  }
  if (metadata) {
    op.metadata = matrix(*metadata, "E");
    op.transpose_metadata = transpose_metadata;
    const DType word = metadata->buffer->dtype, input = a.buffer->dtype;
    if (!is_integer(word) || bytes(word) > 4 || bytes(input) > 4)
      refuse("T.gemm_sp takes metadata of integers and an A of up to 32 bits, not ", word, " and ",
             input);
    const int64_t terms = bits(word) / 4 * op.terms_in_nibble();
    const std::vector<int64_t>& shape = op.metadata.shape;
    if (shape[transpose_metadata ? 1 : 0] != m || shape[transpose_metadata ? 0 : 1] * terms != k) {
      refuse("T.gemm_sp needs an ", word, " of metadata for each ", terms, " of the ", k,
             " terms in each of ", m, " rows, but E is ", describe(*metadata),
             transpose_metadata ? " transposed" : "");
    }
  }
  if (m != op.m() || n != op.n()) {
    refuse("T.gemm gives a product of shape (", m, ", ", n, "), which does not fit ", describe(c));
  }
  if (c.buffer == a.buffer || c.buffer == b.buffer || c.buffer == op.metadata.buffer) {
    refuse("T.gemm cannot accumulate into '", c.buffer->name, "', which is also an operand");
  }
  // A sparse GEMM is over at once, and so must those be that later waits count on it to push out.
  if (only_starts && metadata) emit({loc_, Instruction{Opcode::WgmmaWait, {}, {.count = 0}}});
  emit(only_starts && !metadata ? Stmt(loc_, Async{{loc_, op}}) : Stmt(loc_, op));
}

/// Whether the threads share an operation. Only one on a thread's own array may be in a Parallel.
bool Builder::is_collective(std::string_view what,
                            std::initializer_list<const View*> operands) const {
  if (std::ranges::any_of(operands, [](const View* v) { return v->buffer.in(Scope::Local); })) {
    return false;
  }
  if (inside(FrameKind::Parallel)) {
    refuse(what, " is shared by the whole block, so it cannot be inside a Parallel loop");
  }
  return true;
}

Region Builder::region(const View& view, const std::vector<int>& axes,
                       const std::vector<Expr>& extents) const {
  Region result{view.buffer, view.origin, {}, axes};
  for (const Expr& extent : extents) result.shape.push_back(*as_int(extent));
  if (view.buffer.in(Scope::Global)) return result;
  for (int axis = 0; axis < view.buffer.rank(); ++axis) {
    const int64_t start = as_int(view.origin[axis]).value_or(0);
    if (start < 0 || start + result.extent_on(axis) > as_int(view.buffer->shape[axis])) {
      refuse(result.extent_on(axis), " elements from index ", view.origin[axis], " overrun axis ",
             axis, " of '", view.buffer->name, "', whose shape is (", join(view.buffer->shape),
             ")");
    }
  }
  return result;
}

/// A view of constant size, with the axes that it slices; an element has one axis.
Region Builder::tile(const View& view, std::string_view role) const {
  require_kernel(role);
  require_usable(view);
  if (view.is_element()) return region(view, {view.buffer.rank() - 1}, {i32(1)});
  const std::vector<Expr> extents = extents_on(view, sliced_axes(view));
  if (!all_constant(extents) || any_zero(extents)) {
    refuse(role, " must have a constant, positive size, but is ", describe(view));
  }
  return region(view, sliced_axes(view), extents);
}

Region Builder::matrix(const View& view, std::string_view role) const {
  require_usable(view);
  if (!view.buffer.in(Scope::Shared) && !view.buffer.in(Scope::Fragment)) {
    refuse("operand ", role, " of T.gemm must be a shared tile or a fragment, but '",
           view.buffer->name, "' is ", view.buffer->scope, "; copy it into one first");
  }

  if (view.buffer->dtype == DType::Bool) {
    refuse("operand ", role, " of T.gemm must hold numbers, but '", view.buffer->name, "' is bool");
  }
  std::vector<int> axes = sliced_axes(view);
  for (auto axis = axes.begin(); axes.size() > 2 && axis != axes.end();) {
    axis = is_int(view.extents[*axis], 1) ? axes.erase(axis) : axis + 1;
  }
  const std::vector<Expr> extents = extents_on(view, axes);
  if (axes.size() != 2 || !all_constant(extents) || any_zero(extents)) {
    refuse("operand ", role, " of T.gemm must be a matrix of constant, positive size, but is ",
           describe(view));
  }
  return region(view, axes, extents);
}

/// An element that is copied to or from a tile is the corner of as much, on its trailing axes.
View Builder::spread(const View& corner, const View& other) {
  if (!corner.is_element() || other.is_element()) return corner;
  View result = corner;
  const int skipped = corner.buffer.rank() - other.buffer.rank();
  for (const int axis : sliced_axes(other)) {
    const Expr& extent = other.extents[axis];
    const int own = axis + skipped;
    if (own < 0) {
      if (is_int(extent, 1)) continue;
      refuse("T.copy cannot lay ", describe(other), " over the trailing axes of '",
             corner.buffer->name, "', which has only ", corner.buffer.rank(), "; slice both sides");
    }
    result.extents[own] = extent;
    // A ragged tile starts at a multiple of its size. This looks like an axis meant to be indexed.
    const auto size = as_int(corner.buffer->shape[own]);
    if (skipped > 0 && size && as_int(extent) > size &&
        !definitions_.is_multiple(corner.origin[own], *as_int(extent))) {
      warn("T.copy lays ", describe(other), " over the trailing axes of '", corner.buffer->name,
           "', of which axis ", own, " has only ", *size, " elements; use slices to pick others");
    }
  }
  return result;
}

void Builder::for_each_point(const std::vector<Expr>& extents, bool collective,
                             const std::function<void(const std::vector<Expr>&)>& body,
                             LoopKind innermost) {
  std::vector<Expr> point;
  const size_t depth = frames_.size();
  if (collective) {
    const auto vars = begin_parallel(std::vector<std::string>(extents.size(), "i"), extents);
    point.assign(vars.begin(), vars.end());
    frames_.back().close = [close = frames_.back().close](const Stmt& work) {
      return rewrite<Parallel>(close(work), [](Parallel loop, const Stmt& s) {
        loop.is_tile_operation = true;
        return Stmt(s.loc(), loop);
      });
    };
  } else {
    for (const Expr& extent : extents) {
      point.push_back(begin_for("i", i32(0), extent, i32(1),
                                &extent == &extents.back() ? innermost : LoopKind::Unrolled));
    }
  }
  body(point);
  while (frames_.size() > depth) end();
}

}  // namespace tw
