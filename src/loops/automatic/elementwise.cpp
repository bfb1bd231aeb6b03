/// Bands that are no matrix products.

#include <algorithm>

#include "loops/automatic/plans.h"
#include "loops/commands/names.h"
#include "support/integer.h"

namespace tw::loops {
namespace {

/// Fewer iterations are done before other threads of a CPU have heard of them.
constexpr double kWorthSharing = 16384;

/// The loop for `lanes` to share, and the others in their order.
struct Roles {
  Roles(const Band& band, int64_t lanes, Choices& choices) {
    const auto cost = [&](const Profile& loop) {
      const double idle =
          static_cast<double>(lanes) / static_cast<double>(std::min(loop.extent, lanes));
      return (loop.cost + (loop.kind == Profile::Summing ? 2.5 : 1)) * idle;
    };
    std::vector<Profile> candidates(band.loops.rbegin(), band.loops.rend());
    std::erase_if(candidates, [](const Profile& loop) { return loop.kind == Profile::Serial; });
    std::ranges::stable_sort(candidates, {}, cost);
    if (candidates.size() > 2) candidates.erase(candidates.begin() + 2, candidates.end());
    across = choices.pick(candidates);
    for (const Profile& loop : band.loops) {
      if (loop.var != across.var) (loop.kind == Profile::Free ? free : rest).push_back(loop);
    }
  }

  Profile across;
  std::vector<Profile> free, rest;
};

std::vector<std::string> names_of(std::initializer_list<std::vector<Profile>> groups) {
  std::vector<std::string> all;
  for (const std::vector<Profile>& group : groups) {
    for (const Profile& loop : group) all.push_back(loop.name);
  }
  return all;
}

/// Splits a loop, and returns the loop of its tiles. It becomes the one within a tile.
Profile cut(Schedule& schedule, Profile& loop, int64_t size) {
  schedule.split(loop.name, size);
  Profile tiles = loop;
  tiles.name += "_outer";
  tiles.extent = ceil_div(loop.extent, size);
  loop.name += "_inner";
  loop.extent = size;
  return tiles;
}

}  // namespace

void plan_for_cpu(Schedule& schedule, const Band& band, const Planning& planning) {
  constexpr int64_t kLanes = 16, kMostUnrolled = 32, kEnoughTasks = 64;
  auto [across, free, rest] = Roles(band, kLanes, planning.choices);

  // Short sums go inside the vectors, where their totals stay in registers.
  std::vector<Profile> unrolled;
  for (int64_t size = 1;
       !rest.empty() && rest.back().kind == Profile::Summing && across.kind == Profile::Free &&
       (size *= rest.back().extent) <= kMostUnrolled;
       rest.pop_back())
    unrolled.insert(unrolled.begin(), rest.back());

  const bool shares = !planning.is_in_grid && band.iterations() >= kWorthSharing;
  if (shares && free.empty() && across.kind == Profile::Free) {
    const int64_t longest = planning.choices.pick<int64_t>({1024, 256, 4096});
    free = {cut(schedule, across, std::min(round_up(ceil_div(across.extent, 4), kLanes), longest))};
  }
  put_in_order(schedule, names_of({free, rest, {across}, unrolled}));
  size_t shared = 0;
  for (int64_t tasks = 1; shares && shared < free.size() && tasks < kEnoughTasks;)
    tasks *= free[shared++].extent;
  free.erase(free.begin() + static_cast<ptrdiff_t>(shared), free.end());
  if (shared > 0) schedule.parallelize(names_of(free));
  schedule.vectorize(across.name);
  for (const Profile& loop : unrolled) schedule.unroll(loop.name);
}

void plan_for_gpu(Schedule& schedule, const Band& band, const Planning& planning) {
  constexpr int64_t kLanes = 32, kTermsOfBlock = 8192;
  auto [across, free, rest] = Roles(band, kLanes, planning.choices);
  const bool sums_across = across.kind == Profile::Summing;
  if (sums_across && free.empty() && !planning.is_in_grid && across.extent > kTermsOfBlock)
    free = {cut(schedule, across, kTermsOfBlock)};
  put_in_order(schedule, names_of({free, {across}, rest}));

  if (planning.is_in_grid) {
    schedule.gpu_threads(sums_across ? names_of({{across}}) : names_of({free, {across}}));
  } else if (sums_across) {
    if (!free.empty()) schedule.gpu_blocks(names_of(free));
    schedule.gpu_threads({across.name});
  } else {
    schedule.parallelize(names_of({free, {across}}));
  }
  const Statement s = schedule.nest().statements[band.body.first];
  if (!sums_across && !rest.empty() && s.reduction && accesses_of(s, s.target).size() == 1 &&
      accesses_of(s)[0].is_affine() &&
      std::ranges::none_of(rest, [&](const Profile& loop) { return uses(s.element(), loop.var); }))
    attempt(schedule, [&, loop = across.name](Schedule& trial) {
      trial.cache(s.target->name, loop, "registers");
    });
}

void plan_wavefronts(Schedule& schedule, const Band& band, const Planning& planning) {
  std::vector<int64_t> sizes(band.loops.size(), planning.choices.pick<int64_t>({16, 8, 32}));
  sizes.back() = planning.choices.pick<int64_t>({256, 128, 512});
  schedule.skew_to_tile(names_of(band.loops));
  schedule.tile(names_of(band.loops), sizes);
  std::vector<std::string> tiles = names_of(band.loops, "_outer");
  schedule.skew_to_parallelize(tiles);
  tiles.erase(tiles.begin());
  if (!planning.is_in_grid) schedule.parallelize(tiles);

  // Within a tile too, consecutive instances should not wait for each other.
  const std::vector<std::string> points = names_of(band.loops, "_inner");
  const std::string& row = points[points.size() - 2];
  schedule.skew(row, points.back(), 1);
  schedule.interchange(row, points.back());
}

}  // namespace tw::loops
