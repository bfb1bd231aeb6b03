/// The builder's primitives inside a kernel.

#include "api/trace.h"
#include "primitives/tiles/tiles.h"

namespace tilewright {
namespace {

namespace tiles = tw::primitives::tiles;
using tw::primitives::Tuple;

tw::primitives::Combiner combiner_of(const BinaryFunction& op) {
  return [=](const Tuple& a, const Tuple& b) {
    return Tuple{internal(op(published(a.at(0)), published(b.at(0))))};
  };
}

}  // namespace

void Builder::scan(const BinaryFunction& op, const Slice& tile, const Slice& out,
                   const ScanOptions& options, Location at) {
  trace_->step(at, [&](tw::Builder& b) {
    const Tuple initial = options.initial ? Tuple{fitted(*options.initial, out)} : Tuple();
    tiles::scan(b, {internal(tile)}, {internal(out)}, options.axis,
                {combiner_of(op), initial, options.exclusive, options.reverse});
  });
}

}  // namespace tilewright
