#pragma once

#include "ops/attention/pages.h"

/// How the keys of the sequences are shared among the blocks that decode them.
namespace tilewright::ops {

enum class Sharing : uint8_t {
  None,      ///< A block has a whole sequence.
  ByLength,  ///< A sequence is cut by its own length alone.
  /// The steps of all sequences lie in a row, of which each block takes an equal piece. A small
  /// kernel lays that row out.
  Evenly,
};

struct DivisionForm {
  Sharing sharing;
  int keys;  ///< In a step.
  bool has_starts;

  auto operator<=>(const DivisionForm&) const = default;
};

/// One sequence, and the steps in which its queries see its tokens.
struct Sequence {
  Value number, first_query, queries;
  Range tokens;
  Value first_step, steps;  ///< There is at least one step, unless it is not to be decoded.
};

/// A block's share of a sequence.
struct Part {
  Range steps;  ///< From the sequence's first.
  Value slot;   ///< Where its sums wait to be merged, unless it is the only one.
  Value is_whole;
};

/// The parameters that `DivisionArguments` fills.
class Division {
 public:
  Division(Builder& b, const DivisionForm& form, const PageTable& table);

  /// Sequences with more queries are left to another kernel. Without starts, each has so many.
  const Value& most_queries() const { return most_queries_; }

  /// The grid's last two axes.
  Values grid() const;

  void for_each_part(const Scores& scores, const Value& x, const Value& y,
                     const std::function<void(const Sequence&, const Part&)>& f) const;

  /// So many sequences at most are in parts.
  Value most_cut() const;

  /// Calls `f(sequence, slots)` for one of those, if there is such a one.
  void if_cut(const Scores& scores, const Value& which,
              const std::function<void(const Sequence&, const Range&)>& f) const;

  /// The kernel that must run first.
  void lay_out(const Scores& scores) const;

 private:
  Sequence sequence(const Scores& scores, const Value& number) const;
  Value share_of(const Sequence& s) const;

  Builder& b_;
  DivisionForm form_;
  const PageTable& table_;
  Buffer Starts_;
  Value most_queries_, least_steps_, most_parts_, parts_;
  Buffer Places_;  ///< Where each sequence begins in the row, and then the length of a piece.
  Buffer Firsts_;  ///< The sequence in which each piece begins.
};

struct DivisionArguments {
  Sharing sharing = Sharing::None;
  int64_t least_steps = 1, most_parts = 1, parts = 1;
  int64_t slots = 0;
  std::optional<Tensor> places{}, firsts{};
};

/// Each sequence has at most so many `steps`, and its heads need so many `blocks`. Blocks that
/// have an SM to themselves would stand still between two sequences, and `take_one` each.
DivisionArguments divide(Call& call, int64_t batch, int64_t steps, int64_t blocks, int64_t at_once,
                         bool take_one);

}  // namespace tilewright::ops
