#include "lower/block_order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "analysis/trend.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

/// A section has this many times as many tiles as run at once: the last are short enough to even
/// out the ends of the first.
constexpr int kWavesInSection = 2;

/// The quotient and remainder of a natural int32, by a divisor that the host knows. The host works
/// out a reciprocal, which gives the quotient or one less: a block would wait long for a division.
std::pair<Expr, Expr> divide(Code& code, Code& host, const Expr& number, const Expr& divisor,
                             const Env& env) {
  const Expr n = code.let("number", simplify(max(number, 0), env.facts));
  if (const Expr d = simplify(max(divisor, 1), env.facts); as_int(d)) return {n / d, n % d};
  const Expr d = host.let("divisor", max(divisor, 1));
  const Expr reciprocal =
      host.let("reciprocal", cast(DType::U32, int64_t{UINT32_MAX} / cast(DType::I64, d)));
  const Expr product = cast(DType::U64, cast(DType::U32, n)) * cast(DType::U64, reciprocal);
  const Expr estimate = code.let("estimate", cast(DType::I32, binary(BinaryOp::Shr, product, 32)));
  const Expr quotient =
      code.let("quotient", max(estimate + cast(DType::I32, ge(n - estimate * d, d)), 0));
  return {quotient, max(n - quotient * d, 0)};
}

struct Place {
  Expr line, along;
};

/// Numbers the points of `lines` lines of one `length` in strips of `height` lines, each of which
/// is crossed before the next step along it. The last strip may be lower.
Place in_strips(Code& code, Code& host, const Expr& number, const Expr& lines, const Expr& height,
                const Expr& length, const Env& env) {
  const auto [strip, within] = divide(code, host, number, height * length, env);
  const Expr first = code.let("first", simplify(strip * height, env.facts));
  const auto [along, across] = divide(code, host, within, height, env);
  const Expr left_over = simplify(lines % max(height, 1), env.facts);
  if (is_int(left_over, 0)) return {first + across, along};
  const auto [last_along, last_across] = divide(code, host, within, left_over, env);
  const Expr is_whole = le(first + height, lines);
  return {first + select(is_whole, across, last_across), select(is_whole, along, last_along)};
}

int64_t band_height(const Kernel& kernel, const Stmt& body, int concurrent) {
  const std::array footprint = footprints(kernel, body);
  if (footprint[0] == 0 || footprint[1] == 0) return 1;
  const double best = std::sqrt(concurrent * footprint[0] / footprint[1]);
  return int64_t{1} << std::max(0L, std::lround(std::log2(best)));
}

/// Its extent on each axis of the grid.
std::vector<int64_t> cluster_of(const Kernel& kernel, int paired_axis) {
  std::vector<int64_t> cluster = kernel.cluster;
  cluster.resize(kernel.grid.size(), 1);
  if (paired_axis >= 0) cluster[paired_axis] = 2;
  return cluster;
}

/// If a cluster does not divide a grid of run-time size, the blocks start only to say so.
Stmt if_clusters_fit(Stmt body, const Env& env) {
  for (size_t axis = 0; axis < env.kernel.cluster.size(); ++axis) {
    const Expr& extent = env.kernel.grid[axis];
    const int64_t size = env.kernel.cluster[axis];
    if (env.facts.divides(size, extent)) continue;
    const Print misfit{.texts = {cat("the grid's extent on axis ", axis, ", ", extent,
                                     ", is not a multiple of the cluster's, ", size)},
                       .fails = true,
                       .goes_on = true};
    body = {env.loc, If{eq(extent % size, 0), body, {env.loc, misfit}}};
  }
  return body;
}

}  // namespace

std::array<double, 2> footprints(const Kernel& kernel, const Stmt& body) {
  if (kernel.blocks.size() < 2) return {};
  const std::array along{Taint(body, kernel.blocks[0]), Taint(body, kernel.blocks[1])};
  std::array<double, 2> footprint{};
  const auto count = [&](const std::vector<Expr>& place, int64_t size) {
    const bool first = along[0].reaches(place);
    if (first != along[1].reaches(place)) footprint[first ? 0 : 1] += static_cast<double>(size);
  };
  for_each<Copy>(body, [&](const Copy& copy) {
    const Region& source = copy.source;
    if (source.buffer.in(Scope::Global))
      count(source.origin, product(source.shape) * bytes(source.buffer->dtype));
  });
  for_each<Parallel>(body, [&](const Parallel& loop) {
    const auto gather = as_one_store(loop.body);
    if (gather && gather->buffer.in(Scope::Shared) &&
        std::ranges::any_of(effects_of(gather->value).reads, has_bounds))
      count({gather->value}, gather->buffer.storage_bytes());
  });
  return footprint;
}

TileOrder choose_tile_order(const Kernel& kernel, const Stmt& body, int concurrent,
                            int paired_axis) {
  TileOrder order{concurrent, band_height(kernel, body, concurrent), paired_axis};
  if (order.band > 1)
    order.band = std::max<int64_t>(order.band / cluster_of(kernel, paired_axis)[1], 1);
  if (paired_axis >= 0 || order.band > 1) return order;
  for (int axis = 0; axis < std::ssize(kernel.grid) && order.sloping_axis < 0; ++axis) {
    const Trends trends(body, kernel.blocks[axis]);
    for_each<For>(body, [&](const For& loop) {
      if (loop.stages == 0 || trends.of(loop.extent) == 0) return;
      order.sloping_axis = axis;
      order.rises = trends.of(loop.extent) > 0;
    });
  }
  return order;
}

BlockOrder::BlockOrder(const TileOrder& order, Code& host, const Env& env)
    : env_(env),
      host_(host),
      cluster_(cluster_of(env.kernel, order.paired_axis)),
      tiles_(i64(1)),
      order_(order) {
  for (size_t axis = 0; axis < env.kernel.grid.size(); ++axis) {
    const Expr extent =
        simplify(ceil_div(max(env.kernel.grid[axis], 0), cluster_[axis]), env.facts);
    tiles_ = tiles_ * cast(DType::I64, extent) * cluster_[axis];
    extents_.push_back(as_int(extent) ? cast(DType::I32, extent)
                                      : host.let(env.kernel.blocks[axis].name() + "_extent",
                                                 cast(DType::I32, extent)));
  }
}

int BlockOrder::cluster_size() const { return static_cast<int>(product(cluster_)); }

/// Sets the coordinates of `number` on all axes but `skipped`.
void BlockOrder::unravel(Code& code, Expr number, std::vector<Expr>& point, int skipped) const {
  const int last =
      static_cast<int>(std::ssize(extents_)) - (skipped + 1 == std::ssize(extents_) ? 2 : 1);
  for (int axis = 0; axis <= last; ++axis) {
    if (axis == skipped) continue;
    if (axis == last) {
      point[axis] = number;
    } else {
      std::tie(number, point[axis]) = divide(code, host_, number, extents_[axis], env_);
    }
  }
}

std::vector<Expr> BlockOrder::in_bands(Code& code, const Expr& number) const {
  std::vector<Expr> point(extents_.size());
  if (order_.band == 1) return unravel(code, number, point, -1), point;
  Expr in_plane = number;
  if (extents_.size() > 2)
    std::tie(point[2], in_plane) = divide(code, host_, number, extents_[0] * extents_[1], env_);
  const Place place = in_strips(code, host_, in_plane, extents_[1], min(extents_[1], order_.band),
                                extents_[0], env_);
  point[0] = place.along;
  point[1] = place.line;
  return point;
}

/// Counts from the end, so that the section that ends the kernel is a whole one.
std::vector<Expr> BlockOrder::longest_first(Code& code, const Expr& number) const {
  const Expr& length = extents_[order_.sloping_axis];
  Expr lines = i32(1);
  for (int axis = 0; axis < std::ssize(extents_); ++axis) {
    if (axis != order_.sloping_axis) lines = lines * extents_[axis];
  }
  const Expr section = min((kWavesInSection * order_.concurrent - 1) / max(length, 1) + 1, lines);
  const Place place =
      in_strips(code, host_, lines * length - 1 - number, lines, section, length, env_);
  std::vector<Expr> point(extents_.size());
  point[order_.sloping_axis] = order_.rises ? place.along : length - 1 - place.along;
  unravel(code, max(lines - 1 - place.line, 0), point, order_.sloping_axis);
  return point;
}

Stmt BlockOrder::at(const Expr& tile, const Stmt& body) const {
  Code code(env_.loc, env_.facts);
  const Expr cluster = tile / cluster_size();
  std::vector<Expr> point =
      order_.sloping_axis >= 0 ? longest_first(code, cluster) : in_bands(code, cluster);

  Substitution indices;
  Expr rest = tile;
  for (size_t axis = 0; axis < point.size(); ++axis) {
    point[axis] = point[axis] * cluster_[axis] + rest % cluster_[axis];
    rest = rest / cluster_[axis];
    const Var& index = env_.kernel.blocks[axis];
    indices[index] = code.let(index.name(), simplify(point[axis], env_.facts));
  }
  code.add(if_clusters_fit(substitute(body, indices), env_));
  return code.finish();
}

}  // namespace tw
