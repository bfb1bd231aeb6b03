#include "ops/product.h"

namespace tilewright::ops {

Factor Factor::of(Builder& b, const Buffer& tensor, const std::string& name, bool depth_first) {
  const auto load = [=, &b](const Piece& piece) {
    const Buffer tile =
        b.shared(name, tensor.dtype(), in_order(depth_first, piece.extent, piece.depth));
    const Values corner = in_order(depth_first, piece.first, piece.first_term());
    if (piece.corner) {
      const Piece::Corner& used = *piece.corner;
      const auto copy = [&](const Value& i, const Value& j) {
        tile(i, j) = tensor.at(indices_in(tensor, piece.matrix, {corner[0] + i, corner[1] + j}));
      };
      if (depth_first) {
        b.parallel(
            {used.terms, used.panels, used.panel},
            [&](const Value& i, const Value& p, const Value& j) { copy(i, p * used.panel + j); });
      } else {
        b.parallel({used.panels * used.panel, used.terms}, copy);
      }
      return tile;
    }
    std::vector<Subscript> part;
    if (tensor.shape().size() > corner.size()) part.emplace_back(piece.matrix);
    for (const int axis : {0, 1})
      part.emplace_back(corner[axis], corner[axis] + tile.shape()[axis]);
    b.copy(tensor.slice(part), tile);
    return tile;
  };
  return {load, depth_first};
}

void for_each_tile(Builder& b, const Value& batch, const Value& m, const Value& n,
                   const GemmTiling& tiling, const std::function<void(const Place&)>& body) {
  // An axis that is known to be even lets pairs of blocks share their loads.
  const auto count = [](const Value& size, int tile, int cluster) {
    return ceildiv(size, tile * cluster) * cluster;
  };
  b.kernel({count(n, tiling.n, tiling.cluster_n), count(m, tiling.m, tiling.cluster_m), batch},
           tiling.threads, [&](const Value& column, const Value& row, const Value& matrix) {
             body({matrix, row * tiling.m, column * tiling.n});
           });
}

void accumulate(Builder& b, const Factor& left, const Factor& right, const Place& corner,
                const Value& steps, const GemmTiling& tiling, const Buffer& sums) {
  b.pipelined(steps, {tiling.stages, tiling.splits}, [&](const Value& step) {
    const Buffer x = left.load({corner.matrix, corner.row, step, tiling.m, tiling.k});
    const Buffer y = right.load({corner.matrix, corner.column, step, tiling.n, tiling.k});
    b.gemm(x, y, sums, {left.depth_first, !right.depth_first});
  });
}

void store_tile(Builder& b, const Buffer& sums, const Place& corner, const Store& store) {
  b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
    store({corner.matrix, corner.row + i, corner.column + j}, sums(i, j));
  });
}

void write_tile(Builder& b, const Product& product, const Place& corner, const GemmTiling& tiling) {
  const Buffer sums = b.fragment("sums", DType::Float32, {tiling.m, tiling.n});
  b.fill(sums, 0);
  accumulate(b, product.left, product.right, corner,
             ceildiv(product.terms_of(corner.matrix), tiling.k), tiling, sums);
  store_tile(b, sums, corner, product.store);
}

void write_product(Builder& b, const Product& product, const GemmTiling& tiling) {
  for_each_tile(b, product.batch, product.m, product.n, tiling,
                [&](const Place& corner) { write_tile(b, product, corner, tiling); });
}

}  // namespace tilewright::ops
