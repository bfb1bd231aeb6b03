/// Sorting tiles, and finding their greatest elements.

#include "primitives/parts/merging.h"
#include "primitives/parts/order.h"
#include "primitives/tiles/tiles.h"

namespace tw::primitives::tiles {

void sort(Builder& builder, const Views& keys, const Views& values, int axis, const Less& less,
          bool descending) {
  if (keys.empty()) throw CompileError(SourceLoc(), "T.sort needs at least one tile of keys");
  Script s = script_for(builder, "T.sort", {keys, values});
  const Lines tile(s, "what T.sort sorts", joined(keys, values), axis);
  LineSorter sorter(s, tile.types(), tile.count(), tile.length());
  tile.read();
  s.parallel(tile.count(), tile.length(),
             [&](const Expr& line, const Expr& i) { sorter.put(line, i, tile.at(line, i)); });
  const Less order = order_by(keys.size(), less, descending);
  if (less) {
    sorter.sort_warily(order, i32(tile.length()));
  } else {
    sorter.sort(order, i32(tile.length()), i32(tile.length()));
  }
  s.parallel(tile.count(), tile.length(),
             [&](const Expr& line, const Expr& i) { tile.put(line, i, sorter.at(line, i)); });
  tile.commit();
}

void top_k(Builder& builder, const View& source, const View& values, const View& indices, int axis,
           bool largest) {
  Script s = script_for(builder, "T.top_k", {{source, values, indices}});
  const Lines from(s, "the source of T.top_k", {source}, axis);
  const Lines to(s, "the result of T.top_k", {values, indices}, axis);
  to.require_lines_of(from);
  require_indices(indices, from.length());
  if (to.length() > from.length()) {
    throw CompileError(SourceLoc(), "T.top_k cannot take ", to.length(), " of the ", from.length(),
                       " elements of '", source.buffer->name, "'");
  }
  LineSorter sorter(s, {source.buffer->dtype, DType::I32}, from.count(), from.length());
  from.read();
  s.parallel(from.count(), from.length(), [&](const Expr& line, const Expr& i) {
    sorter.put(line, i, joined(from.at(line, i), {i}));
  });
  sorter.sort(order_by(1, nullptr, largest), i32(from.length()), i32(to.length()));
  s.parallel(to.count(), to.length(),
             [&](const Expr& line, const Expr& i) { to.put(line, i, sorter.at(line, i)); });
  to.commit();
}

}  // namespace tw::primitives::tiles
