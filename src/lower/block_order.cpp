#include "lower/block_order.h"

#include <array>
#include <cmath>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

Expr quotient(const Expr& a, const Expr& b) { return binary(BinaryOp::TruncDiv, a, b); }
Expr rest(const Expr& a, const Expr& b) { return binary(BinaryOp::TruncMod, a, b); }

int64_t band_height(const Kernel& kernel, const Stmt& body, int concurrent) {
  if (kernel.blocks.size() < 2) return 1;
  const std::array along{Taint(body, kernel.blocks[0]), Taint(body, kernel.blocks[1])};
  std::array<double, 2> footprint{};
  for_each<Copy>(body, [&](const Copy& copy) {
    const Region& source = copy.source;
    const bool first = along[0].reaches(source.origin);
    if (!source.buffer.in(Scope::Global) || first == along[1].reaches(source.origin)) return;
    footprint[first ? 0 : 1] +=
        static_cast<double>(product(source.shape) * bytes(source.buffer->dtype));
  });
  if (footprint[0] == 0 || footprint[1] == 0) return 1;
  const double best = std::sqrt(concurrent * footprint[0] / footprint[1]);
  return int64_t{1} << std::max(0L, std::lround(std::log2(best)));
}

}  // namespace

BlockOrder::BlockOrder(Context& context, const Stmt& body, int concurrent,
                       std::optional<int> paired_axis)
    : context_(context),
      tiles_(i64(1)),
      paired_axis_(paired_axis),
      band_(band_height(context.kernel, body, concurrent)) {
  Code host(context.loc, context.facts);
  for (size_t axis = 0; axis < context.kernel.grid.size(); ++axis) {
    const Expr extent = simplify(max(context.kernel.grid[axis], 0), context.facts);
    tiles_ = tiles_ * cast(DType::I64, extent);
    extents_.push_back(as_int(extent) ? cast(DType::I32, extent)
                                      : host.let(context.kernel.blocks[axis].name() + "_extent",
                                                 cast(DType::I32, extent)));
  }
  context.host.push_back(host.finish());
  if (paired_axis) extents_[*paired_axis] = extents_[*paired_axis] / 2;
  if (paired_axis == 1) band_ = std::max<int64_t>(band_ / 2, 1);
}

Stmt BlockOrder::at(const Expr& tile, const Stmt& body) const {
  Code code(context_.loc, context_.facts);
  const auto let = [&](std::string name, const Expr& value) -> Expr {
    const Expr simple = simplify(value, context_.facts);
    return as_int(simple) || simple.as<Variable>() ? simple : code.let(std::move(name), simple);
  };

  std::vector<Expr> point;
  Expr number = paired_axis_ ? tile / 2 : tile;
  if (band_ > 1) {
    const Expr plane = extents_[0] * extents_[1];
    const Expr in_plane = let("in_plane", extents_.size() > 2 ? rest(number, plane) : number);
    const Expr band_size = min(extents_[1], band_) * extents_[0];
    const Expr first = let("first", quotient(in_plane, band_size) * band_);
    const Expr in_band = let("in_band", rest(in_plane, band_size));
    const Expr height = context_.facts.divides(band_, extents_[1])
                            ? i32(band_)
                            : let("height", min(extents_[1] - first, band_));
    point = {quotient(in_band, height), first + rest(in_band, height)};
    number = quotient(number, plane);
  }
  while (point.size() < extents_.size()) {
    const Expr& extent = extents_[point.size()];
    point.push_back(point.size() + 1 == extents_.size() ? number : rest(number, extent));
    number = quotient(number, extent);
  }
  if (paired_axis_) point[*paired_axis_] = point[*paired_axis_] * 2 + tile % 2;

  Substitution indices;
  for (size_t axis = 0; axis < point.size(); ++axis) {
    const Var& index = context_.kernel.blocks[axis];
    indices[index] = code.let(index.name(), simplify(point[axis], context_.facts));
  }
  code.add(substitute(body, indices));
  return code.finish();
}

}  // namespace tw
