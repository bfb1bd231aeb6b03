#pragma once

#include "tilewright/builder.h"

/// Primitives inside a kernel, along one axis of a tile. docs/primitives.md describes them.
namespace tilewright::tiles {

/// By an associative function, which need not commute. `initial` goes before each line.
void reduce(Builder& b, const BinaryFunction& op, const Slice& tile, const Slice& out,
            int axis = -1, const std::optional<Value>& initial = {}, Location at = {});

struct ScanOptions {
  int axis = -1;
  std::optional<Value> initial{};  ///< It goes before each line.
  bool exclusive = false;          ///< It then needs an initial value.
  bool reverse = false;
};

/// `out` may be `tile`.
void scan(Builder& b, const BinaryFunction& op, const Slice& tile, const Slice& out,
          const ScanOptions& options = {}, Location at = {});

void argmax(Builder& b, const Slice& tile, const Slice& indices, int axis = -1, Location at = {});
void argmin(Builder& b, const Slice& tile, const Slice& indices, int axis = -1, Location at = {});

struct SortOptions {
  int axis = -1;
  std::vector<Slice> values{};  ///< They move with the keys.
  BinaryFunction less{};
  bool descending = false;
};

/// Stable, and in place.
void sort(Builder& b, const Slice& keys, const SortOptions& options = {}, Location at = {});

/// The length of the results is k.
void top_k(Builder& b, const Slice& tile, const Slice& values, const Slice& indices, int axis = -1,
           bool largest = true, Location at = {});

/// Counts each element of `tile` in the element of `counts` that it numbers, if there is one.
void histogram(Builder& b, const Slice& tile, const Slice& counts, bool accumulate = false,
               Location at = {});

}  // namespace tilewright::tiles
