#include "tilewright/tiles.h"

#include "api/trace.h"
#include "primitives/tiles/tiles.h"

namespace tilewright::tiles {
namespace {

namespace own = tw::primitives::tiles;
using tw::primitives::Tuple;

tw::Expr applied(const BinaryFunction& f, const Tuple& a, const Tuple& b) {
  return internal(calling_user([&] { return f(tuple_of(a), tuple_of(b)); }));
}

tw::primitives::Combiner combiner_of(const BinaryFunction& op) {
  return [=](const Tuple& a, const Tuple& b) { return Tuple{applied(op, a, b)}; };
}

Tuple initial_of(const std::optional<Value>& initial, const Slice& out) {
  return initial ? Tuple{fitted(*initial, out)} : Tuple();
}

void find_extreme(Builder& b, const Slice& tile, const Slice& indices, int axis, bool greatest,
                  const Location& at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    own::find_extreme(builder, internal(tile), internal(indices), {}, axis, greatest);
  });
}

}  // namespace

void reduce(Builder& b, const BinaryFunction& op, const Slice& tile, const Slice& out, int axis,
            const std::optional<Value>& initial, Location at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    own::reduce(builder, {internal(tile)}, {internal(out)}, axis, combiner_of(op),
                initial_of(initial, out));
  });
}

void scan(Builder& b, const BinaryFunction& op, const Slice& tile, const Slice& out,
          const ScanOptions& options, Location at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    own::scan(
        builder, {internal(tile)}, {internal(out)}, options.axis,
        {combiner_of(op), initial_of(options.initial, out), options.exclusive, options.reverse});
  });
}

void argmax(Builder& b, const Slice& tile, const Slice& indices, int axis, Location at) {
  find_extreme(b, tile, indices, axis, true, at);
}

void argmin(Builder& b, const Slice& tile, const Slice& indices, int axis, Location at) {
  find_extreme(b, tile, indices, axis, false, at);
}

void sort(Builder& b, const Slice& keys, const SortOptions& options, Location at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    std::vector<tw::View> values;
    for (const Slice& value : options.values) values.push_back(internal(value));
    const tw::primitives::Less less =
        options.less ? std::bind_front(applied, options.less) : tw::primitives::Less();
    own::sort(builder, {internal(keys)}, values, options.axis, less, options.descending);
  });
}

void top_k(Builder& b, const Slice& tile, const Slice& values, const Slice& indices, int axis,
           bool largest, Location at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    own::top_k(builder, internal(tile), internal(values), internal(indices), axis, largest);
  });
}

void histogram(Builder& b, const Slice& tile, const Slice& counts, bool accumulate, Location at) {
  Bridge::trace(b).step(at, [&](tw::Builder& builder) {
    own::histogram(builder, internal(tile), internal(counts), !accumulate);
  });
}

}  // namespace tilewright::tiles
