#pragma once

#include <limits>
#include <map>
#include <numbers>

#include "ir/operators.h"
#include "ops/attention/mods.h"
#include "ops/parameters.h"

/// The hooks of every program of attention: which keys a query sees, and what becomes of a score.
namespace tilewright::ops {

struct ScoreForm {
  bool causal = false, has_window = false, drops = false;
  std::optional<DType> sinks{};
  std::array<bool, 3> is_scaled{};  ///< Whether q, k and v have tensors of scales.
  /// The scale is such that scores must have it before their greatest is found.
  bool scales_first = false;
  Mods mods{};
  bool has_room_for_boxes = true;

  auto operator<=>(const ScoreForm&) const = default;

  bool is_masked() const { return causal || has_window || mods.mask(); }

  /// The hardware's rough functions are good enough beside 16 bits, and for exponentials alone.
  bool allows_fast_math(DType dtype) const {
    return (dtype != DType::Float32 || !mods.score()) && !mods.needs_exact_math();
  }
};

/// The parameters that `ScoreArguments` fills.
struct Scores {
  Scores(Builder& builder, const ScoreForm& form);

  Builder& b;
  const ScoreForm& form;
  Value window, scale;
  Value least_kept, kept_gain;  ///< Of dropout: the least random word, and what makes up for it.
  Buffer Seed, Sinks;
  std::vector<Buffer> scales, captured;
};

/// So many queries or keys from the first.
struct Span {
  Value first;
  int count;
};

struct Range {
  Value begin, end;
};

/// Which scores those of one head are.
struct Whose {
  Value sequence, head, kv_head, queries, keys;
  Value first_position = 0;  ///< What the user's functions are told of query 0.
};

/// The scores of one head. Query `i` and key `j` count from the start of their sequence.
class Head {
 public:
  /// Reads what is the same for all of them.
  Head(const Scores& scores, const Whose& whose);

  Value hides(const Value& i, const Value& j) const;

  /// These two are true unless the corners say otherwise.
  Value may_hide(const Span& queries, const Span& keys) const;
  Value may_show(const Span& queries, const Span& keys) const;

  /// The tiles of keys that some of these queries may see, and the reverse.
  Range tiles_of_keys(const Span& queries, int tile) const;
  Range tiles_of_queries(const Span& keys, int tile) const;

  /// The same head, with one tile's `Mods::boxes` copied to shared memory.
  Head with_boxes(const Span& queries, const Span& keys, Mods::Parameter along) const;

  /// A score is `factor() * score(product, i, j)`. The factor is positive, and may come after the
  /// greatest is found.
  Value factor() const;
  Value score(const Value& product, const Value& i, const Value& j) const;
  bool changes_products() const { return scores_.form.scales_first || score_; }

  /// The value of any formula of the user's parameters.
  Value evaluate(const tw::Expr& formula, const Value& product, const Value& i,
                 const Value& j) const;

  /// The element that a load of such a formula reads.
  Values indices_of(const tw::Load& load, const Value& product, const Value& i,
                    const Value& j) const;

  /// `x`, or zero where dropout takes a weight.
  Value if_kept(const Value& x, const Value& i, const Value& j) const;

  /// What a row's sum of weighted values is multiplied by, and its log-sum-exp, if the sum of its
  /// weights is `total * exp(top)`.
  std::pair<Value, Value> finish(const Value& top, const Value& total) const;

 private:
  class Evaluator;

  /// Query i sees key j if `-before <= j - i <= after`.
  struct Band {
    std::optional<Value> before, after;

    Value hides(const Value& least, const Value& most) const;
  };

  struct Box {
    Buffer tile;
    Value first_query, first_key;
  };

  Range tiles(const Band& band, Mods::Parameter sought, const Span& others, int tile) const;
  Value always(bool wanted, const Span& queries, const Span& keys) const;

  const Scores& scores_;
  Whose whose_;
  Value scale_;
  Band band_;
  tw::Expr score_;  ///< `score_mod` without its constant factor.
  double factor_ = 1;
  std::map<tw::Expr, tw::Expr, tw::StructuralLess> fixed_;  ///< Loads, and their values.
  std::map<tw::Expr, Box, tw::StructuralLess> boxes_;
  Values random_keys_;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The top of no scores. Unlike an infinity, it can be taken from itself.
inline constexpr double kLowest = std::numeric_limits<float>::lowest();

/// Whether a positive factor keeps scores apart, and within the floats.
constexpr bool may_come_late(double factor) { return factor >= 1e-20 && factor <= 1e8; }

}  // namespace tilewright::ops
