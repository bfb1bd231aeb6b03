#include "lower/gpu/memory/tma_gathers.h"

#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/im2col.h"
#include "lower/gpu/memory/tma.h"

namespace tw {
namespace {

/// A swizzle repeats after so many rows. One thread cannot start many more loads in time.
constexpr int64_t kShortestRun = 8, kMostRuns = 16;

/// What is not wanted is taken from before the first column.
Expr first_column(const Expr& wanted, const Expr& column, int64_t width) {
  return select(wanted, column, i32(-width));
}

std::optional<TmaGather> in_runs(TmaGather gather, int64_t run, const Expr& wanted, int64_t width,
                                 const Facts& outer) {
  Region& source = gather.copy.source;
  const Var number("run"), lane("lane");
  Facts facts = outer.branch();
  facts.define_index(number, i32(source.shape[0] / run));
  facts.define_index(lane, i32(run));
  const auto by_run = [&](const Expr& e) {
    return simplify(substitute(e, {{gather.row, number * run + lane}}), facts);
  };
  std::vector<Expr> indices;
  for (const Expr& index : source.origin) indices.push_back(by_run(index));
  indices.back() = first_column(by_run(wanted), indices.back(), width);

  const auto moves = [&](const Expr& index) { return uses(index, lane); };
  const auto down = std::ranges::find_if(indices, moves);
  if (down >= indices.end() - 1 || !(*down = without_unit_term(*down, lane)) ||
      std::ranges::any_of(indices, moves))
    return std::nullopt;
  source.axes.front() = static_cast<int>(down - indices.begin());
  for (auto index = indices.rbegin(); index != indices.rend(); ++index)
    gather.coordinates.push_back(substitute(*index, {{number, gather.row / run}}));
  gather.run = run;
  return gather;
}

}  // namespace

std::optional<TmaGather> as_tma_gather(const Stmt& s, const Facts& outer) {
  const auto gather = s.as<Parallel>() ? as_gather(s) : std::nullopt;
  if (!gather || gather->layout || gather->shape.size() != 2) return std::nullopt;
  const Buffer& tensor = gather->from.buffer;
  const Region tile = Region::whole(gather->to.buffer);
  const int last = tensor.rank() - 1;
  const auto box = box_for(tile, 1);
  if (last < 1 || !has_bounds(tensor) || !box ||
      !equal(gather->to.indices, {gather->point[0], gather->point[1]}))
    return std::nullopt;

  TmaGather found{.copy = {}, .row = gather->point[0]};
  const int64_t rows = tile.shape[0], width = box->back();
  const Var lane("lane");
  Facts facts = outer.branch();
  facts.define_index(found.row, i32(rows));
  facts.define_index(found.panel, i32(tile.shape[1] / width));
  facts.define_index(lane, i32(width));
  const auto by_panel = [&](const Expr& e) {
    return simplify(substitute(e, {{gather->point[1], found.panel * width + lane}}), facts);
  };
  std::vector<Expr> indices;
  for (const Expr& index : gather->from.indices) indices.push_back(by_panel(index));
  const Expr wanted = beyond_bounds(by_panel(gather->wanted), tensor, indices);
  if (!(indices[last] = without_unit_term(indices[last], lane)) || uses(wanted, lane) ||
      std::ranges::any_of(indices, [&](const Expr& index) { return uses(index, lane); }))
    return std::nullopt;
  found.copy = {{tensor, indices, tile.shape, {last - 1, last}}, tile};
  if (!tma_can_address(found.copy.source, facts)) return std::nullopt;

  TmaGather pixels = found;
  pixels.coordinates.push_back(first_column(wanted, indices[last], width));
  if (!uses(pixels.coordinates[0], found.row) && find_walks(pixels, indices, facts)) return pixels;
  for (int64_t run = box->front(); run >= std::max(kShortestRun, rows / kMostRuns);
       run -= kShortestRun) {
    if (run % kShortestRun != 0 || rows % run != 0) continue;
    if (auto runs = in_runs(found, run, wanted, width, facts)) return runs;
  }
  return std::nullopt;
}

void load_gather(Code& code, const TmaGather& gather, const Facts& facts) {
  const Region& tile = gather.copy.destination;
  BoxSources sources{box_for(tile, gather.copy.multicast_rank ? 2 : 1).value(), gather.walks};
  std::vector<Expr> operands = gather.offsets;
  for (Expr coordinate : gather.coordinates) {
    // All lookups are under way before the first load waits for one.
    if (gather.run > 0 && reads_memory(coordinate) && !uses(coordinate, gather.panel)) {
      const int64_t runs = tile.shape[0] / gather.run;
      const Buffer places = code.allocate({"places", DType::I32, Scope::Local, {runs}});
      code.unrolled("run", runs, [&](const Var& run) {
        code.store(places, {run}, substitute(coordinate, {{gather.row, run * gather.run}}));
      });
      coordinate = load(places, {gather.row / gather.run});
    }
    operands.push_back(coordinate);
  }
  if (gather.run > 0) sources.box[0] = gather.run;
  sources.locate = [&](Instruction& load, const std::vector<Expr>& corner) {
    const Substitution start{{gather.row, corner[0]}, {gather.panel, corner[1] / sources.box[1]}};
    for (const Expr& e : operands) load.operands.push_back(substitute(e, start));
    load.modifiers = {.count = gather.copy.source.buffer.rank(), .im2col = gather.run == 0};
  };
  load_boxes(code, gather.copy, facts, sources);
}

}  // namespace tw
