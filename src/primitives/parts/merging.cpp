#include "primitives/parts/merging.h"

#include <algorithm>

#include "support/integer.h"

namespace tw::primitives {

Expr bisect(Script& s, const Expr& low, const Expr& high,
            const std::function<Expr(const Expr&)>& holds) {
  const Cell from = s.cell("low", {low});
  const Cell to = s.cell("high", {high});
  s.repeat_while([&] { return lt(*from, *to); },
                 [&] {
                   const Expr middle = s.let("middle", (*from + *to) / 2);
                   const Expr later = s.let("later", holds(middle));
                   s.set(from, {select(later, middle + 1, *from)});
                   s.set(to, {select(later, *to, middle)});
                 });
  return s.let("found", *from);
}

Expr Runs::split(Script& s, const Expr& count) const {
  return bisect(s, max(count - right_length, 0), min(count, left_length), [&](const Expr& i) {
    const Tuple a = s.let("a", items[left + i]);
    const Tuple b = s.let("b", items[right + count - 1 - i]);
    return negation(less(b, a));
  });
}

void Runs::merge(Script& s, const Expr& first, const Expr& count, const Writer& write) const {
  const Expr taken = split(s, first);
  const Expr left_end = s.let("left_end", left + left_length);
  const Expr right_end = s.let("right_end", right + right_length);
  // Past the end of its run, a head is some item that is surely there.
  const Expr spare = s.let("spare", select(lt(0, left_length), left, right));
  const auto head = [&](const Expr& i, const Expr& end) {
    return items[s.let("head", select(lt(i, end), i, spare))];
  };

  const Cell i = s.cell("i", {left + taken});
  const Cell j = s.cell("j", {right + first - taken});
  const Cell a = s.cell("a", head(*i, left_end));
  const Cell b = s.cell("b", head(*j, right_end));
  s.loop(
      "step", count,
      [&](const Expr& step) {
        const Tuple x = s.let("x", a.get());
        const Tuple y = s.let("y", b.get());
        const Expr overtakes = s.let("overtakes", less(y, x));
        const Expr from_right =
            s.let("from_right", both(lt(*j, right_end), either(ge(*i, left_end), overtakes)));
        write(first + step, select(from_right, y, x));
        s.set(i, {*i + narrow(negation(from_right))});
        s.set(j, {*j + narrow(from_right)});
        const Tuple next = s.let(
            "next", head(select(from_right, *j, *i), select(from_right, right_end, left_end)));
        s.set(a, select(from_right, x, next));
        s.set(b, select(from_right, next, y));
      },
      LoopKind::Rolled);
}

void Cuts::propose(const Share& share) const {
  s_.store(taken_, share.worker, {share.runs.split(s_, share.first)});
  s_.store(clashes_, share.worker, {i32(0)});
}

Expr Cuts::end_of(const Share& share) const {
  const Runs& runs = share.runs;
  const Expr is_last = eq(share.first + share.count, runs.left_length + runs.right_length);
  const Expr next = s_.let("next", taken_.at(select(is_last, share.worker, share.worker + 1)));
  return s_.let("end", select(is_last, runs.left_length, next));
}

void Cuts::compare(const Share& share) const {
  const Expr own = s_.let("own", end_of(share) - taken_.at(share.worker));
  s_.when(either(lt(own, 0), lt(share.count, own)), [&] {
    if (s_.is_alone()) return s_.store(clashes_, share.leader, {i32(1)});
    s_.atomic_store(clashes_.buffers[0], share.leader, i32(1));
  });
}

Runs Cuts::parts(const Share& share) const {
  const Runs& runs = share.runs;
  const Expr clash = s_.let("clash", ne(clashes_.at(share.leader), 0));
  const Expr begin =
      s_.let("begin", select(clash, min(share.first, runs.left_length), taken_.at(share.worker)));
  const Expr end = select(clash, min(share.first + share.count, runs.left_length), end_of(share));
  const Expr from_left = s_.let("from_left", end - begin);
  return {runs.items,
          s_.let("left", runs.left + begin),
          from_left,
          s_.let("right", runs.right + share.first - begin),
          share.count - from_left,
          runs.less};
}

void merge_warily(Script& s, int64_t workers, const Round& all) {
  const Cuts cuts(s, s.shared("taken", {DType::I32}, workers),
                  s.shared("clashes", {DType::I32}, workers));
  all([&](const Share& share, const Writer&) { cuts.propose(share); });
  all([&](const Share& share, const Writer&) { cuts.compare(share); });
  all([&](const Share& share, const Writer& write) {
    cuts.parts(share).merge(s, i32(0), share.count, [&](const Expr& i, const Tuple& item) {
      write(share.first + i, item);
    });
  });
}

/// An odd number keeps the workers of a warp in different banks.
int64_t LineSorter::grain(int64_t items, int64_t threads) {
  constexpr int64_t kLargest = 9;
  return std::min(ceil_div(items, threads) | 1, kLargest);
}

LineSorter::LineSorter(Script& s, const Types& types, int64_t lines, int64_t capacity)
    : s_(s),
      lines_(lines),
      capacity_(capacity),
      grain_(std::min(grain(lines * capacity, s.builder.threads()), capacity)),
      workers_(ceil_div(capacity, grain_)),
      halves_(s.shared("sorting", types, (workers_ > 1 ? 2 : 1) * lines * capacity)) {}

void LineSorter::put(const Expr& line, const Expr& i, const Tuple& item) {
  s_.store(halves_, start(i32(0), line) + i, item);
}

Tuple LineSorter::at(const Expr& line, const Expr& i) const {
  return halves_[start(sorted_half_, line) + i];
}

/// Exchanges of neighbours, in registers.
void LineSorter::sort_grains(const Less& less, const Expr& length) {
  if (grain_ == 1) return;
  s_.parallel(lines_, workers_, [&](const Expr& line, const Expr& worker) {
    const Expr first = start(i32(0), line) + worker * grain_;
    const Expr count = s_.let("count", length - worker * grain_);
    s_.when(lt(0, count), [&] {
      const Columns own = s_.locals("own", halves_.types(), grain_);
      s_.unrolled("k", grain_,
                  [&](const Expr& k) { s_.store(own, k, halves_[first + min(k, count - 1)]); });
      s_.loop(
          "sweep", i32(ceil_div(grain_, 2)),
          [&](const Expr&) {
            for (const int parity : {0, 1}) {
              s_.unrolled("pair", (grain_ - parity) / 2, [&](const Expr& pair) {
                const Expr k = 2 * pair + parity;
                const Tuple a = s_.let("a", own[k]);
                const Tuple b = s_.let("b", own[k + 1]);
                const Expr inverted = s_.let("inverted", less(b, a));
                const Expr swaps = s_.let("swaps", both(lt(k + 1, count), inverted));
                s_.store(own, k, select(swaps, b, a));
                s_.store(own, k + 1, select(swaps, a, b));
              });
            }
          },
          LoopKind::Rolled);
      s_.unrolled("k", grain_, [&](const Expr& k) {
        s_.when(lt(k, count), [&] { s_.store(halves_, first + k, own[k]); });
      });
    });
  });
}

void LineSorter::sort(const Less& less, const Expr& length, const Expr& keep) {
  in_rounds(less, length, keep, [&](const Round& all) {
    all([&](const Share& share, const Writer& write) {
      share.runs.merge(s_, share.first, share.count, write);
    });
  });
}

void LineSorter::sort_warily(const Less& less, const Expr& length) {
  in_rounds(less, length, length,
            [&](const Round& all) { merge_warily(s_, lines_ * workers_, all); });
}

void LineSorter::in_rounds(const Less& less, const Expr& length, const Expr& keep,
                           const std::function<void(const Round&)>& merge) {
  sort_grains(less, length);
  Expr rounds = i32(0);
  for (int64_t run = grain_; run < capacity_; run *= 2) rounds = rounds + narrow(lt(run, length));
  rounds = s_.let("rounds", rounds);
  sorted_half_ = rounds % 2;
  if (workers_ == 1) return;

  s_.loop(
      "round", rounds,
      [&](const Expr& round) {
        const Expr run = s_.let("run", i32(grain_) << round);
        const Expr kept = s_.let("kept", min(run, keep));
        merge([&](const Work& work) {
          s_.parallel(lines_, workers_, [&](const Expr& line, const Expr& worker) {
            const Expr rank = worker & ((i32(2) << round) - 1);
            const Expr first = s_.let("first", rank * grain_);
            const Expr pair = s_.let("pair", worker * grain_ - first);
            const Expr left = s_.let("left", start(round % 2, line) + pair);
            const Runs runs{halves_,
                            left,
                            s_.let("left_length", min(length - pair, kept)),
                            left + run,
                            s_.let("right_length", max(min(length - pair - run, kept), 0)),
                            less};
            const Expr count = s_.let(
                "count", min(min(runs.left_length + runs.right_length, keep) - first, grain_));
            const Expr number = line * workers_ + worker;
            s_.when(lt(0, count), [&] {
              work({runs, first, count, number, number - rank},
                   [&](const Expr& i, const Tuple& item) {
                     s_.store(halves_, start(1 - round % 2, line) + pair + i, item);
                   });
            });
          });
        });
      },
      LoopKind::Rolled);
}

}  // namespace tw::primitives
