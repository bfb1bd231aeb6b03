#pragma once

#include <functional>

#include "ops/weights.h"

namespace tilewright::ops {

/// A weight among a program's parameters.
class WeightReader {
 public:
  /// An element of a piece, by its row and its term.
  using Elements = std::function<Value(const Value& row, const Value& term)>;

  /// Makes the three tensors of a WeightOperand the next parameters.
  WeightReader(Builder& b, const WeightForm& form, const std::string& name, const Value& experts,
               const Value& n, const Value& k);

  /// Writes what brings a piece's codes and scales into tiles.
  Elements load(const Piece& piece) const;

  /// The same, and then a loop that uses each element.
  using Use = std::function<void(const Value& row, const Value& term, const Value& element)>;
  void decode(const Piece& piece, const Use& use) const;

  Factor factor() const;

  /// The same weights but for factors of whole rows, which are cheaper to apply to the sums.
  WeightReader deferring() const;
  Value completed(const Value& sum, const Value& expert, const Value& row) const;

  /// The codes' own values.
  WeightReader unscaled() const;

  /// For threads that load their own: an element of the codes, and the scale of a weight, as they
  /// are stored. `decoded` takes a scale in float32, and a nibble if the code is a word.
  Element code(const Value& expert, const Value& row, const Value& index) const;
  Value scale(const Value& expert, const Value& row, const Value& term) const;
  Value decoded(const Value& code, const Value& nibble, const Value& scale) const;

 private:
  int headroom() const;
  Elements load_scales(const Piece& piece) const;
  Elements gather_scales(const Piece& piece) const;
  Elements load_block_scales(const Piece& piece) const;

  Builder* b_;
  WeightForm form_;
  std::string name_;
  Value n_, k_;
  Buffer codes_, scales_, row_scales_;
  bool defers_ = false;
};

}  // namespace tilewright::ops
