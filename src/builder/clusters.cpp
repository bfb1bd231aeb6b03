/// The builder's clusters: their shape, their ranks and their barriers.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/operators.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The most that every GPU with clusters can run.
constexpr int64_t kMostBlocks = 8;

}  // namespace

void Builder::form_cluster(const std::vector<Var>& blocks, const std::vector<Expr>& grid,
                           std::vector<int64_t> cluster) {
  const auto is_absurd = [](int64_t extent) { return extent < 1 || extent > kMostBlocks; };
  if (cluster.size() > 3) refuse("a cluster has one to three axes, not ", cluster.size());
  if (std::ranges::any_of(cluster, is_absurd) || product(cluster) > kMostBlocks)
    refuse("a cluster has 1 to ", kMostBlocks, " blocks, not ", join(cluster, " x "));

  cluster.resize(3, 1);
  kernel_.rank = i32(0);
  for (size_t axis = cluster.size(); axis-- > 0;) {
    if (cluster[axis] == 1) continue;
    const Expr extent = axis < grid.size() ? grid[axis] : i32(1);
    if (as_int(extent).value_or(0) % cluster[axis] != 0) {
      refuse("the grid's extent on axis ", axis, ", ", extent,
             ", is not a multiple of the cluster's, ", cluster[axis]);
    }
    kernel_.rank = kernel_.rank * cluster[axis] + blocks[axis] % cluster[axis];
    kernel_.has_cluster = true;
  }
  cluster.resize(grid.size());
  kernel_.cluster = std::move(cluster);
}

void Builder::use_cluster(std::string_view what) {
  require_whole_block(what);
  kernel_.has_cluster = true;
}

Expr Builder::cluster_rank() const {
  require_kernel("a block's rank");
  return kernel_.rank;
}

Expr Builder::checked_rank(const Expr& rank) {
  const Expr index = language::as_index(rank, "a block's rank");
  require_usable(index);
  const int64_t size = product(kernel_.cluster);
  if (const auto known = as_int(index); known && (*known < 0 || *known >= size))
    refuse("a cluster of ", size, " has no block of rank ", *known, "; see T.ClusterKernel");
  return snapshot("rank", cast(DType::I32, index));
}

void Builder::cluster_barrier(Opcode opcode, bool is_relaxed) {
  use_cluster("a cluster's barrier");
  emit({loc_, Instruction{opcode, {}, {.count = is_relaxed ? 1 : 0}}});
}

Buffer Builder::allocate_cluster_barriers(std::string name, const std::vector<int64_t>& arrivals) {
  Buffer barriers = allocate_barriers(std::move(name), arrivals);
  kernel_.shares_barriers = product(kernel_.cluster) > 1;
  return barriers;
}

void Builder::arrive_remotely(const View& barrier, const Expr& rank) {
  use_cluster("an arrival at another block's mbarrier");
  const Expr place = barrier_address(barrier);
  emit({loc_, Instruction{Opcode::MbarrierArriveRemote, {place, checked_rank(rank)}}});
}

}  // namespace tw
