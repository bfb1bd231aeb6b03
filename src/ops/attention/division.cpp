#include "ops/attention/division.h"

#include "support/integer.h"
#include "tilewright/tiles.h"

namespace tilewright::ops {
namespace {

/// A block takes about so many steps' time to start on a sequence and to finish it.
constexpr int kStepsAround = 2;

Value clamped(const Value& x, const Value& most) { return min(max(x, 0), most); }

/// For sequences that are all as long as they may be.
int64_t fastest_parts(int64_t blocks, int64_t steps, int64_t at_once) {
  constexpr int64_t kMostParts = 64;
  const auto time = [&](int64_t parts) {
    const int64_t waves = tw::ceil_div(blocks * parts, at_once);
    return waves * (tw::ceil_div(steps, parts) + kStepsAround) + (parts > 1 ? kStepsAround : 0);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= std::min(steps, kMostParts); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

}  // namespace

Division::Division(Builder& b, const DivisionForm& form, const PageTable& table)
    : b_(b),
      form_(form),
      table_(table),
      Starts_(b.tensor("Starts", DType::Int32, {table.batch + 1, 1})),
      most_queries_(b.scalar("most_queries", DType::Int32)),
      least_steps_(b.scalar("least_steps", DType::Int32)),
      most_parts_(b.scalar("most_parts", DType::Int32)),
      parts_(b.scalar("parts", DType::Int32)),
      Places_(b.tensor("Places", DType::Int32, {table.batch + 2, 1})),
      Firsts_(b.tensor("Firsts", DType::Int32, {b.size("pieces") + 1, 1})) {}

Sequence Division::sequence(const Scores& scores, const Value& number) const {
  const Value first = form_.has_starts ? Value(Starts_(number, 0)) : number * most_queries_;
  const Value queries = form_.has_starts ? Starts_(number + 1, 0) - first : most_queries_;
  const Range tokens = tokens_seen(scores, table_.length_of(number), queries);
  const Value first_step = tokens.begin / form_.keys;
  const Value steps = max(ceildiv(tokens.end, form_.keys) - first_step, 1);
  return {number,
          first,
          queries,
          tokens,
          first_step,
          form_.has_starts ? select(0 < queries && queries <= most_queries_, steps, 0) : steps};
}

Value Division::share_of(const Sequence& s) const {
  return b_.let("share",
                max(ceildiv(s.steps, min(max(s.steps / least_steps_, 1), most_parts_)), 1));
}

Values Division::grid() const {
  return {form_.sharing == Sharing::None ? 1 : parts_,
          form_.sharing == Sharing::Evenly ? 1 : table_.batch};
}

void Division::for_each_part(const Scores& scores, const Value& x, const Value& y,
                             const std::function<void(const Sequence&, const Part&)>& f) const {
  const auto take = [&](const Sequence& s, const Value& first, const Value& count,
                        const Value& slot) {
    const Value begin = b_.let("begin", clamped(first, s.steps));
    const Value end = b_.let("end", clamped(first + count, s.steps));
    b_.when(begin < end, [&] { f(s, {{begin, end}, slot, end - begin == s.steps}); });
  };
  if (form_.sharing == Sharing::Evenly) {
    const Value piece = Places_(table_.batch + 1, 0);
    b_.serial(Firsts_(x, 0), min(Firsts_(x + 1, 0) + 1, table_.batch), 1, [&](const Value& number) {
      take(sequence(scores, number), x * piece - Places_(number, 0), piece, x + number);
    });
    return;
  }
  const Sequence s = sequence(scores, y);
  if (form_.sharing == Sharing::None)
    return b_.when(s.steps > 0, [&] { f(s, {{0, s.steps}, 0, true}); });
  const Value share = share_of(s);
  take(s, x * share, share, y * parts_ + x);
}

Value Division::most_cut() const {
  return form_.sharing == Sharing::Evenly ? min(parts_ - 1, table_.batch) : table_.batch;
}

void Division::if_cut(const Scores& scores, const Value& which,
                      const std::function<void(const Sequence&, const Range&)>& f) const {
  if (form_.sharing == Sharing::ByLength) {
    const Sequence s = sequence(scores, which);
    const Value parts = b_.let("parts", ceildiv(s.steps, share_of(s)));
    return b_.when(parts > 1, [&] { f(s, {which * parts_, which * parts_ + parts}); });
  }
  // Where pieces are the fewer, it is the sequence that begins in that one and goes on in the next.
  const Value by_piece = parts_ <= table_.batch, piece = Places_(table_.batch + 1, 0);
  const Value number = b_.let("number", select(by_piece, Firsts_(which + 1, 0), which));
  const Sequence s = sequence(scores, number);
  const Value place = Places_(number, 0);
  const Value first = b_.let("first", place / piece),
              last = b_.let("last", (place + s.steps - 1) / piece);
  b_.when(number < table_.batch && first < last && (first == which || !by_piece), [&] {
    f(s, {first + number, last + 1 + number});
  });
}

void Division::lay_out(const Scores& scores) const {
  constexpr int kThreads = 256;
  if (form_.sharing != Sharing::Evenly) return;
  const Value batch = table_.batch;
  const auto cost_of = [&](const Value& number) {
    const Value steps = sequence(scores, number).steps;
    return select(number < batch && steps > 0, steps + kStepsAround, 0);
  };
  b_.kernel({1}, kThreads, [&](const Value&) {
    const Buffer total = b_.reducer("total", DType::Int32, {1}, Reduction::Sum);
    const Buffer longest = b_.reducer("longest", DType::Int32, {1}, Reduction::Max);
    b_.fill(total, 0);
    b_.fill(longest, 0);
    b_.serial(ceildiv(batch, kThreads), [&](const Value& turn) {
      b_.parallel({kThreads}, [&](const Value& i) {
        const Value cost = b_.let("cost", cost_of(turn * kThreads + i));
        total(0) += cost;
        longest(0) = max(longest(0), cost);
      });
    });
    // If the sequences are nearly alike, each block had better take whole ones.
    const Value even = b_.let("even", max(ceildiv(total(0), parts_), least_steps_ + kStepsAround));
    const Value whole = b_.let("whole", max(longest(0), 1) * ceildiv(batch, parts_));
    const Value are_whole = b_.let("are_whole", whole <= even + even / 32 + 2 * kStepsAround);
    const Value piece = b_.let("piece", select(are_whole, whole, even));
    Places_(batch + 1, 0) = piece;

    const Buffer costs = b_.fragment("costs", DType::Int32, {kThreads});
    const Buffer ends = b_.fragment("ends", DType::Int32, {kThreads});
    const Buffer before = b_.fragment("before", DType::Int32, {1});
    b_.fill(before, 0);
    b_.serial(ceildiv(batch + 1, kThreads), [&](const Value& turn) {
      b_.parallel({kThreads}, [&](const Value& i) {
        const Value number = turn * kThreads + i;
        costs(i) = select(are_whole && number < batch, max(longest(0), 1), cost_of(number));
      });
      tiles::scan(
          b_, [](const Value& x, const Value& y) { return x + y; }, costs, ends);
      b_.parallel({kThreads}, [&](const Value& i) {
        const Value number = turn * kThreads + i, end = before(0) + ends(i), place = end - costs(i);
        b_.when(number <= batch, [&] {
          Places_(number, 0) = place;
          const Value last = select(number < batch, ceildiv(end, piece), parts_ + 1);
          b_.serial(ceildiv(place, piece), last, 1,
                    [&](const Value& x) { Firsts_(x, 0) = number; });
        });
      });
      b_.reduce(Reduction::Sum, costs, before, {.accumulate = true});
    });
  });
}

DivisionArguments divide(Call& call, int64_t batch, int64_t steps, int64_t blocks, int64_t at_once,
                         bool take_one) {
  // A division that ignores the batch must not waste much on a large one, nor starve a small one.
  constexpr int64_t kMostFixedParts = 16, kLeastFixedSteps = 8;
  const auto by_length = [&](int64_t least_steps, int64_t most_parts) -> DivisionArguments {
    const int64_t parts = std::min(steps / least_steps, most_parts);
    if (parts <= 1) return {};
    return {Sharing::ByLength, least_steps, most_parts, parts, batch * parts};
  };
  if (call.processor().is_batch_invariant)
    return by_length(kLeastFixedSteps, std::min(tw::ceil_div(at_once, blocks), kMostFixedParts));
  if (take_one) return by_length(1, fastest_parts(batch * blocks, steps, at_once));
  const int64_t pieces = at_once / blocks;
  if (steps <= 2 * kStepsAround || pieces <= 1) return {};
  // Each sequence can then have all the blocks that it has work for.
  if (batch == 1 || batch * steps <= pieces * kStepsAround) return by_length(1, pieces / batch);
  return {Sharing::Evenly,
          kStepsAround,
          0,
          pieces,
          pieces + batch,
          call.temporary(tw::DType::I32, {batch + 2, 1}),
          call.temporary(tw::DType::I32, {pieces + 1, 1})};
}

}  // namespace tilewright::ops
