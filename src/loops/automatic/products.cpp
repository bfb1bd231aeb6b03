/// Bands that are matrix products.

#include <algorithm>

#include "analysis/linear.h"
#include "cost/gemm_tilings.h"
#include "loops/automatic/plans.h"
#include "loops/commands/names.h"
#include "loops/nest/contraction.h"
#include "support/integer.h"
#include "target/target.h"

namespace tw::loops {
namespace {

constexpr int64_t kThinnest = 16;

using Sizes = std::vector<int64_t>;

/// The loops of a product; or those of a neighbour, which has no sums.
struct Axes {
  std::vector<Profile> batch;
  Profile row, column;
  std::vector<Profile> sums{};  ///< The last is the depth.
};

/// About `most`, such that the last tile is as full as the others.
int64_t even(int64_t extent, int64_t most, int64_t unit) {
  return round_up(ceil_div(extent, ceil_div(extent, most)), unit);
}

/// A schedule gives only a tile's extents, and the same ones however B is stored.
bool can_be_scheduled(const GemmTiling& tiling) {
  return tiling.splits * tiling.cluster_m * tiling.cluster_n == 1 && tiling.m % 64 == 0 &&
         (tiling.n <= 128 || (tiling.m >= 128 && tiling.n % 64 == 0));
}

/// The few that the model likes best, in its order.
std::vector<Sizes> tilings_for_tensor_cores(const GemmShape& shape) {
  constexpr size_t kOffered = 4;
  const GpuTarget hopper = GpuTarget::named("sm_90a");
  GemmTilings all = gemm_tilings(shape, hopper);
  for (GemmTiling& tiling : all) tiling.k = tiling.k * 2 / shape.element_bytes;
  std::ranges::stable_sort(all, {}, [&](const auto& t) { return gemm_time(shape, t, hopper); });
  std::vector<Sizes> offered;
  for (const GemmTiling& tiling : all) {
    if (can_be_scheduled(tiling) && offered.size() < kOffered)
      offered.push_back({tiling.m, tiling.n, 128 / shape.element_bytes});
  }
  return offered;
}

std::vector<Sizes> tilings(const Axes& axes, DType operands, bool for_gpu) {
  const int64_t m = axes.row.extent, n = axes.column.extent, k = axes.sums.back().extent;
  if (!for_gpu) {
    const int64_t line = bytes(operands) == 8 ? 128 : 256;
    const auto of = [&](int64_t rows, int64_t columns, int64_t depth) {
      return Sizes{even(m, rows, 12), even(n, columns, line / 8), even(k, depth, 4)};
    };
    return {of(384, 2 * line, 256), of(192, line, 256), of(768, 2 * line, 256), of(384, line, 512),
            of(96, line, 128)};
  }
  if (bytes(operands) > 2) return {{64, 64, 16}, {128, 64, 16}, {32, 32, 32}, {128, 128, 8}};
  constexpr int64_t kPlenty = 1 << 20;
  int64_t matrices = 1;
  for (const Profile& loop : axes.batch)
    matrices = std::min(matrices * std::min(loop.extent, kPlenty), kPlenty);
  return tilings_for_tensor_cores({matrices, m, n, k, bytes(operands)});
}

/// Of the ways to see a statement as a product, the one with the largest matrices.
std::optional<std::pair<Axes, DType>> as_product(const Statement& s, const Band& band) {
  std::vector<Profile> sums = band.of_kind(Profile::Summing);
  std::vector<Profile> picking;
  for (const Profile& loop : band.loops) {
    if (uses(s.element(), loop.var)) picking.push_back(loop);
  }
  for (const Profile& loop : band.of_kind(Profile::Serial)) {
    if (!uses(s.element(), loop.var)) sums.push_back(loop);
  }
  if (sums.empty()) return std::nullopt;
  std::ranges::stable_sort(sums, {}, &Profile::extent);

  std::optional<std::pair<Axes, DType>> best;
  for (const Profile& row : picking) {
    for (const Profile& column : picking) {
      if (row.var == column.var ||
          std::min({row.extent, column.extent, sums.back().extent}) < kThinnest ||
          (best &&
           row.extent * column.extent <= best->first.row.extent * best->first.column.extent))
        continue;
      const auto product = Contraction::find(s, {row.var, column.var, sums.back().var});
      if (!product || product->row != row.var) continue;
      std::vector<Profile> batch = picking;
      std::erase_if(batch, [&](const Profile& loop) {
        return loop.var == row.var || loop.var == column.var;
      });
      best = {{batch, row, column, sums}, product->products[0].left.dtype()};
    }
  }
  return best;
}

/// Returns the loops of tiles, outermost first.
std::vector<Profile> tile(Schedule& schedule, const Axes& axes, Sizes sizes) {
  std::vector<Profile> all = axes.batch;
  all.insert(all.end(), {axes.row, axes.column});
  std::vector<Profile> grid = all;
  all.insert(all.end(), axes.sums.begin(), axes.sums.end());
  put_in_order(schedule, names_of(all));

  std::vector<Profile> tiled{axes.row, axes.column};
  if (!axes.sums.empty()) tiled.push_back(axes.sums.back());
  sizes.resize(tiled.size());
  schedule.tile(names_of(tiled), sizes);
  for (Profile& loop : std::span(grid).last(2)) loop.name += "_outer";
  if (axes.sums.size() > 1) {
    std::vector<std::string> inside = names_of(axes.sums);
    inside.back() += "_outer";
    for (const std::string& name : names_of(tiled, "_inner")) inside.push_back(name);
    schedule.reorder(inside);
  }
  return grid;
}

/// The loops of a statement that goes once through the product's result, by the same indices.
std::optional<Axes> as_neighbour(const Nest& nest, size_t at, const Statement& product,
                                 const Axes& axes, size_t top) {
  const Statement& s = nest.statements[at];
  const std::vector<Access> uses = accesses_of(s, product.target);
  const auto differs = [&](const Access& a) { return !equal(a.indices, uses[0].indices); };
  const auto is_planned = [](const Loop& loop) { return loop.tag != Tag::Serial; };
  if (uses.empty() || s.loops.size() != top + axes.batch.size() + 2 ||
      std::ranges::any_of(uses, differs) ||
      std::ranges::any_of(std::span(s.loops).subspan(top), is_planned))
    return std::nullopt;
  const Band band(nest, nest.body_of(at, top));
  if (band.body.last - band.body.first != 1) return std::nullopt;

  Axes own = axes;
  own.sums.clear();
  const auto match = [&](Profile& loop) {
    for (size_t axis = 0; axis < product.indices.size(); ++axis) {
      for (const Profile& candidate : band.loops) {
        if (!tw::uses(product.indices[axis], loop.var) ||
            !tw::uses(uses[0].indices[axis], candidate.var))
          continue;
        loop = candidate;
        return true;
      }
    }
    return false;
  };
  return std::ranges::all_of(own.batch, match) && match(own.row) && match(own.column)
             ? std::optional(own)
             : std::nullopt;
}

/// A cache is a box around its cells, and so of no use where a tile's results are far apart.
bool fills_a_box(const Statement& s, const Axes& axes) {
  return std::ranges::all_of(s.indices, [&](const Expr& index) {
    const auto strides = [&](const Profile& loop) {
      const size_t depth = *s.depth_of(loop.name.substr(loop.name.find('.') + 1));
      return std::abs(Linear::of(index).coefficient(s.loops[depth].var)) > 1;
    };
    return !strides(axes.row) && !strides(axes.column);
  });
}

}  // namespace

bool plan_product(Schedule& schedule, const Band& band, const Planning& planning) {
  const Statement s = schedule.nest().statements[band.body.first];
  const auto found = band.body.last - band.body.first == 1 ? as_product(s, band) : std::nullopt;
  if (!found) return false;
  const Axes& axes = found->first;
  const Sizes sizes = planning.choices.pick(tilings(axes, found->second, planning.for_gpu));
  const size_t top = band.body.depth - band.loops.size();
  std::vector<Profile> grid = tile(schedule, axes, sizes);

  const bool is_apart = accesses_of(s, s.target).size() == 1;
  for (const int side : {-1, 1}) {
    for (bool goes_on = is_apart; goes_on;) {
      const Nest& nest = schedule.nest();
      const Span fused = nest.body_of(statement_named(nest, s.name), top);
      const size_t at = side < 0 ? fused.first - 1 : fused.last;
      const auto neighbour =
          at < nest.statements.size() ? as_neighbour(nest, at, s, axes, top) : std::nullopt;
      goes_on = neighbour && attempt(schedule, [&](Schedule& trial) {
                  const std::string own = tile(trial, *neighbour, sizes).back().name;
                  const std::vector<std::string> points =
                      names_of({neighbour->row, neighbour->column}, "_inner");
                  planning.for_gpu ? trial.gpu_threads(points) : trial.vectorize(points[1]);
                  trial.fuse(own, grid.back().name);
                  // A fused loop has the name of the earlier one.
                  const Statement& moved =
                      trial.nest().statements[statement_named(trial.nest(), s.name)];
                  for (size_t i = 0; i < grid.size(); ++i) grid[i].name = qualified(moved, top + i);
                });
    }
  }

  const std::string tiles = grid.back().name;
  std::erase_if(grid, [](const Profile& loop) { return loop.kind != Profile::Free; });
  if (!grid.empty() && !planning.is_in_grid) {
    if (!is_apart)
      attempt(schedule, [&](Schedule& trial) {
        std::vector<std::string> order = names_of(grid);
        for (const Profile& loop : {axes.row, axes.column}) {
          if (loop.kind != Profile::Free) order.push_back(loop.name + "_outer");
        }
        put_in_order(trial, order);
      });
    planning.for_gpu ? schedule.gpu_blocks(names_of(grid)) : schedule.parallelize(names_of(grid));
  }
  const bool is_a_tile = schedule.nest().temporaries.contains(s.target) &&
                         !is_narrow_float(s.target->dtype) &&
                         uses_of(schedule.nest(), s.target)->depth >= top + axes.batch.size() + 2;
  if (is_apart && !is_a_tile && fills_a_box(s, axes))
    schedule.cache(s.target->name, tiles, "registers");
  schedule.tensorize(names_of({axes.row, axes.column, axes.sums.back()}, "_inner"));
  return true;
}

}  // namespace tw::loops
