/// The builder's kernels: their grids, and what is settled and checked once a body is whole.

#include "analysis/effects.h"
#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "builder/discards.h"
#include "builder/nibble_stores.h"
#include "builder/nibbles.h"
#include "builder/own_fragments.h"
#include "builder/own_products.h"
#include "builder/padding.h"
#include "builder/returns.h"
#include "builder/roles.h"
#include "check/check.h"
#include "check/threads.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kMostThreads = 1024;

}  // namespace

std::vector<Var> Builder::begin_kernel(const std::vector<std::string>& names,
                                       std::vector<Expr> grid, int64_t threads, int blocks_per_sm,
                                       std::vector<int64_t> cluster) {
  if (inside(FrameKind::Kernel)) refuse("a kernel cannot be launched inside another");
  if (grid.empty() || grid.size() > 3) refuse("a grid has one to three axes, not ", grid.size());
  if (threads < 1 || threads > kMostThreads) {
    refuse("a block has 1 to ", kMostThreads, " threads, not ", threads);
  }
  for (Expr& extent : grid) {
    extent = language::as_index(extent, "the size of a grid");
    require_usable(extent);
    if (as_int(extent) && extent.dtype() != DType::I32)
      refuse("a grid of ", extent, " is too large");
    extent = as_int(extent).value_or(0) < 0 ? i32(0) : cast(DType::I32, extent);
  }

  if (is_plain()) throw CompileError(first_plain_->loc, first_plain_->text);

  open(FrameKind::Kernel, nullptr);
  std::vector<Var> blocks = declare_indices(names);
  kernel_ = {declare_indices({"thread"}).front(), threads, i64(0), i64(1)};
  share_sm(blocks_per_sm);
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    kernel_.block = kernel_.block + cast(DType::I64, blocks[axis]) * kernel_.blocks;
    kernel_.blocks = kernel_.blocks * cast(DType::I64, max(grid[axis], 0));
  }
  frames_.back().close = [=, this, loc = loc_](const Stmt& body) -> Stmt {
    return finish_kernel({blocks, grid, kernel_.thread, static_cast<int>(threads), body,
                          kernel_.sources, kernel_.blocks_per_sm},
                         loc);
  };
  form_cluster(blocks, grid, std::move(cluster));
  // Whatever is computed from the indices is then wide enough too.
  for (Var& index : blocks) {
    if (has_long_axis_) index = Var::from(bind(index.name(), cast(DType::I64, index)));
  }
  return blocks;
}

Stmt Builder::finish_kernel(Kernel kernel, const SourceLoc& loc) {
  if (kernel_.has_cluster) kernel.cluster = kernel_.cluster;
  kernel.body = discard_unused_results(kernel.body);
  kernel.body =
      block({initialize_barriers(), kernel_.beginning, remove_returns(kernel), kernel_.ending});
  for (const Buffer& view : effects_of(kernel.body).reads) {
    const auto own = kernel_.paddings.find(memory_of(view));
    if (own != kernel_.paddings.end() && own->first->dtype == view->dtype)
      kernel_.paddings.try_emplace(view, own->second);
  }
  kernel.body = pad_tensors(kernel.body, kernel_.paddings);
  kernel.body = aliases_.resolve(pair_nibble_stores(kernel, aliases_));
  if (!lenient_) check_kernel(kernel);
  std::map<Buffer, bool> seen;
  for (const auto& [tile, is_kept] : kernel_.escaping) {
    const Buffer storage = aliases_.storage_of(tile);
    if (bits(storage->dtype) == 4)
      refuse("'", tile->name,
             "' has a byte for each 4-bit element, so no pointer may see it; keep its bits in a "
             "tile of uint8");
    seen[storage] |= is_kept;
  }
  kernel.body = tie_own_products(settle_tiles(kernel.body, seen, kernel_.tile_layouts));
  kernel.body = honour_layouts(kernel, kernel_.fragment_layouts, kernel_.loop_layouts);
  kernel.body = widen_nibbles(kernel.body);
  kernel.body = form_roles(kernel);
  kernel.body = settle_own_fragments(kernel, reducers_);
  if (!lenient_) check_threads(kernel);
  return {loc, kernel};
}

void Builder::place(const Buffer& fragment, Ownership wish) {
  require_usable(fragment);
  wish.loc = loc_;
  if (fragment.in(Scope::Fragment)) kernel_.fragment_layouts[fragment] = std::move(wish);
}

void Builder::place_tile(const Buffer& tile, TileWish wish) {
  require_usable(tile);
  if (kernel_.sent.contains(tile))
    refuse("the layout of '", tile->name, "' must be given before T.copy_cluster uses it");
  wish.loc = loc_;
  if (tile.in(Scope::Shared)) kernel_.tile_layouts[tile] = std::move(wish);
}

void Builder::pad(const Buffer& tensor, const Expr& value) {
  require_kernel("a safe value");
  require_usable(tensor);
  if (!tensor.in(Scope::Global))
    refuse("only a tensor has a safe value, but '", tensor->name, "' is ", tensor->scope);
  if (!is_known_on_host(value))
    refuse("a safe value must be known before the kernel, unlike ", value);
  kernel_.paddings[tensor] = cast(tensor->dtype, value);
}

void Builder::place_loop(const Var& first, Ownership wish) {
  wish.loc = loc_;
  kernel_.loop_layouts[first] = std::move(wish);
}

void Builder::place_copy(const Ownership& wish) {
  std::vector<Stmt>& stmts = frames_.back().stmts;
  if (stmts.empty() || (!stmts.back().as<Copy>() && !starts_filling(stmts.back()))) return;
  stmts.back() = rewrite<Copy>(stmts.back(), [&](Copy copy, const Stmt& s) {
    copy.wish = layout_for(wish, copy.source.shape, static_cast<int>(kernel_.threads));
    return Stmt(s.loc(), copy);
  });
}

}  // namespace tw
