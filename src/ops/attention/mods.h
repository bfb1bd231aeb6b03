#pragma once

#include <array>

#include "ops/formula.h"

namespace tilewright::ops {

/// A user's `score_mod` and `mask_mod`. Either may be nothing.
class Mods {
 public:
  enum Parameter : uint8_t { Score, Batch, Head, Query, Key };
  static const std::array<tw::Var, 5>& parameters();
  static const tw::Var& parameter(Parameter which) { return parameters()[which]; }

  Mods() = default;
  Mods(const tw::Expr& score, const tw::Expr& mask, std::vector<tw::Buffer> captured);

  /// From the texts of `parse_formula`, of which an empty one is no function.
  static Mods parse(std::string_view score, std::string_view mask,
                    std::span<const tw::Tensor> captured);

  const tw::Expr& score() const { return score_; }
  const tw::Expr& mask() const { return mask_; }
  const std::vector<tw::Buffer>& captured() const { return captured_; }

  size_t number_of(const tw::Buffer& captured) const;

  /// The different elements of captured tensors that a formula reads.
  static std::vector<tw::Expr> loads_in(const tw::Expr& formula);

  /// Whether a quotient or a function of the indices is rounded or compared, as for T5's buckets.
  bool needs_exact_math() const;

  /// Whether the keys that a tile of queries sees can be told from its corners, and the reverse.
  bool has_linear_mask() const;

  /// The loads that take a box of a tensor for a tile of scores, and another for the next tile
  /// along the queries or the keys. A mask is seldom evaluated, so only its lines count.
  std::vector<tw::Expr> boxes(Parameter along) const;

  /// Whether a box of queries and keys is the same for all sequences.
  bool shares_boxes_in_batch() const;

  bool operator==(const Mods& other) const { return text_ == other.text_; }
  auto operator<=>(const Mods& other) const { return text_ <=> other.text_; }

 private:
  tw::Expr score_, mask_;
  std::vector<tw::Buffer> captured_;
  std::string text_;
};

}  // namespace tilewright::ops
