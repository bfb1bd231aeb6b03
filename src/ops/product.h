#pragma once

#include "cost/gemm_time.h"
#include "ops/parameters.h"

/// The program of a product. Hooks say where its operands come from and where its results go.
namespace tilewright::ops {

using tw::GemmTiling;

/// A matrix of the batch, and a row and a column of its result.
struct Place {
  Value matrix, row, column;
};

/// A tile of an operand: `extent` rows of the left one or columns of the right one, from `first`,
/// by the `depth` terms of the sum from `step * depth`.
struct Piece {
  Value matrix, first, step;
  int extent, depth;

  /// What is filled of a tile that has room to spare, so that its program serves many shapes.
  struct Corner {
    Value first_term, panels, terms;
    int panel;  ///< The rows or columns in each.
  };
  std::optional<Corner> corner{};

  Value first_term() const { return corner ? corner->first_term : step * depth; }
};

struct Factor {
  /// Writes what brings a piece into a tile, with zeros for the terms beyond the sum's end.
  std::function<Buffer(const Piece&)> load;
  bool depth_first = false;  ///< The tile's first axis is that of the terms.

  /// One that lies in a tensor of its tiles' orientation: a matrix, or a batch of them.
  static Factor of(Builder& b, const Buffer& tensor, const std::string& name, bool depth_first);
};

/// Writes what becomes of one element of the result. It may lie beyond the last row or column.
using Store = std::function<void(const Place&, const Value& total)>;

struct Product {
  Value batch, m, n, k;
  Factor left, right;
  Store store;
  std::function<Value(const Value& matrix)> own_k{};  ///< If set, the sums of a matrix end there.

  Value terms_of(const Value& matrix) const { return own_k ? own_k(matrix) : k; }
};

/// The whole kernel.
void write_product(Builder& b, const Product& product, const GemmTiling& tiling);

/// Its parts, for programs that do more.
void for_each_tile(Builder& b, const Value& batch, const Value& m, const Value& n,
                   const GemmTiling& tiling, const std::function<void(const Place& corner)>& body);
void accumulate(Builder& b, const Factor& left, const Factor& right, const Place& corner,
                const Value& steps, const GemmTiling& tiling, const Buffer& sums);
void store_tile(Builder& b, const Buffer& sums, const Place& corner, const Store& store);
void write_tile(Builder& b, const Product& product, const Place& corner, const GemmTiling& tiling);

inline Values in_order(bool swapped, const Value& first, const Value& second) {
  return swapped ? Values{second, first} : Values{first, second};
}

/// The indices of an element of a matrix, or of a batch of them.
inline Values indices_in(const Buffer& tensor, const Value& matrix, const Values& within) {
  return tensor.shape().size() > within.size() ? joined({matrix}, within) : within;
}

}  // namespace tilewright::ops
