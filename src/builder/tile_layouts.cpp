#include "builder/tile_layouts.h"

#include <algorithm>

#include "builder/aliases.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The least array that has all the places of a wish.
std::vector<int64_t> extents_of(const TileWish& wish, const Buffer& tile) {
  const std::vector<int64_t> shape = tile.static_shape();
  std::vector<int64_t> extents(wish.place.size());
  bool is_valid = wish.indices.size() == shape.size() && !extents.empty();
  for (int64_t number = 0; is_valid && number < tile.storage_size(); ++number) {
    Substitution point;
    int64_t rest = number;
    for (size_t axis = 0; axis < shape.size(); rest /= shape[axis++])
      point[wish.indices[axis]] = i32(rest % shape[axis]);
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const int64_t index = as_int(substitute(wish.place[axis], point)).value_or(-1);
      is_valid &= index >= 0;
      extents[axis] = std::max(extents[axis], index + 1);
    }
  }
  if (is_valid) return extents;
  throw CompileError(wish.loc, "this kernel sees addresses in '", tile->name,
                     "', but its layout gives no places for indices up to (", join(shape), ")");
}

PanelLayout panels_of(const TileWish& wish, const Buffer& tile) {
  const std::vector<int64_t> shape = tile.static_shape();
  const int64_t width = wish.line_bytes / bytes(tile->dtype);
  if (shape.size() < 2 || shape.back() % width != 0 || shape[shape.size() - 2] % 8 != 0) {
    throw CompileError(wish.loc, "a swizzle of ", wish.line_bytes,
                       " bytes needs rows of a multiple of those, in groups of 8, but '",
                       tile->name, "' is (", join(shape), ")");
  }
  return {.width = width,
          .lines = shape[shape.size() - 2],
          .panels = shape.back() / width,
          .swizzled = true};
}

}  // namespace

Stmt settle_tiles(const Stmt& body, const std::map<Buffer, bool>& seen,
                  const std::map<Buffer, TileWish>& wishes) {
  BufferMap settled;
  Aliases arranged;
  for (const auto& [tile, is_kept] : seen) {
    BufferInfo info = *tile;
    info.escapes = true;
    info.is_pinned = is_kept;
    const auto found = wishes.find(tile);
    if (found == wishes.end() || found->second.line_bytes > 0) {
      if (found != wishes.end()) info.panels = panels_of(found->second, tile);
      settled[tile] = Buffer(info);
      continue;
    }
    const TileWish& wish = found->second;
    const std::vector<int64_t> extents = extents_of(wish, tile);
    Expr offset = i32(0);
    for (size_t axis = 0; axis < extents.size(); ++axis)
      offset = offset * extents[axis] + cast(DType::I32, wish.place[axis]);
    info.shape = {i32(product(extents))};
    arranged.add(tile, settled[tile] = Buffer(info), Arrangement{wish.indices, offset});
  }
  return replace_buffers(arranged.resolve(body), settled);
}

}  // namespace tw
