/// The best k items of a row lie in the k groups of neighbours that have the best champions. So one
/// sweep finds each group's champion, and the champions are a shorter row of the same problem. A
/// block sorts the shortest such row, and goes back down through the groups that it has chosen.

#include <algorithm>
#include <bit>

#include "primitives/device/algorithms.h"
#include "primitives/parts/order.h"
#include "support/integer.h"

namespace tw::primitives {
namespace {

int64_t at_least(int64_t n) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n)));
}

/// Contestants are pairs of a key and a place, and the least is the best.
Types contestant(DType type, bool has_long_rows) {
  return {sort_key(constant(type, 0), false).dtype(), has_long_rows ? DType::I64 : DType::I32};
}

Rows champions_of(Program& p, const Rows& keys, int64_t group) {
  const int64_t size = std::max(p.tuning.line_items, group);
  const int64_t groups = size / group;
  const DType type = keys.items.types[0];
  const Expr length = ceil_div(keys.length, group);
  const Expr per_row = ceil_div(keys.length, size);
  const Columns champions = p.scratch("champions", {type}, keys.count * length);
  p.kernel(keys.count * per_row, p.tuning.map_threads, [&](const Expr& block) {
    const Expr row = p.let("row", wide(block / narrow(per_row)));
    const Expr piece = p.let("piece", block % narrow(per_row));
    Expr first, count;
    std::tie(first, count) = p.share(piece, size, keys.length);
    const Buffer all = p.builder.allocate("keys", type, Scope::Fragment, i32s({groups, group}));
    const Buffer best = p.builder.allocate("best", type, Scope::Fragment, {i32(groups)});
    const auto fetch = [&](bool clamps) {
      p.parallel(groups, group, [&](const Expr& g, const Expr& i) {
        const Expr within = clamps ? min(g * group + i, count - 1) : g * group + i;
        p.builder.store(all, {g, i}, keys.items.at(row * keys.length + first + wide(within))[0]);
      });
    };
    p.when(
        eq(count, size), [&] { fetch(false); }, [&] { fetch(true); });
    p.builder.reduce(View::whole(all), View::whole(best), 1, {BinaryOp::Min});
    p.parallel("g", groups, [&](const Expr& g) {
      p.when(lt(g * group, count), [&] {
        p.store(champions, row * length + wide(piece) * groups + wide(g), {load(best, {g})});
      });
    });
  });
  return {items_in(champions, keys.count * length), keys.count, length};
}

/// One block's way down through the levels of one row.
class Descent {
 public:
  Descent(Program& p, const Tournament& plan, Types types, const Expr& row, const Expr& k)
      : p_(p),
        plan_(plan),
        types_(std::move(types)),
        row_(wide(row)),
        k_(p.let("k", narrow(k))),
        winners_(p.shared("winners", types_, plan.most_kept)) {}

  void start(const Rows& top) {
    const Expr length = p_.let("length", narrow(top.length));
    LineSorter sorter(p_, types_, 1, plan_.finalists);
    p_.parallel("i", plan_.finalists, [&](const Expr& i) {
      sorter.put(i32(0), i, {key(top, wide(min(i, length - 1))), i});
    });
    choose(sorter, length);
  }

  /// Only those members of the winners' groups can win that are no worse than the last champion.
  void go_down_to(const Rows& level) {
    const int64_t slots = plan_.most_kept * plan_.group;
    const Expr worst = p_.let("worst", winners_.at(k_ - 1));
    const auto place_of = [&](const Expr& slot) {
      return wide(winners_[min(slot / plan_.group, k_ - 1)][1]) * plan_.group +
             wide(slot % plan_.group);
    };
    const Columns keys{{p_.builder.allocate("keys", types_[0], Scope::Fragment, {i32(slots)})}};
    p_.parallel("slot", slots, [&](const Expr& slot) {
      p_.store(keys, slot, {key(level, p_.let("place", min(place_of(slot), level.length - 1)))});
    });

    LineSorter sorter(p_, types_, 1, slots);
    const Columns entered = p_.shared("entered", {DType::I32}, 1);
    p_.store(entered, i32(0), {i32(0)});
    p_.parallel("slot", slots, [&](const Expr& slot) {
      const Expr qualifies = both(le(keys.at(slot), worst), lt(slot / plan_.group, k_));
      p_.when(both(qualifies, lt(place_of(slot), level.length)), [&] {
        sorter.put(i32(0), p_.fetch_add(entered.buffers[0], i32(0), i32(1)),
                   {keys.at(slot), place_of(slot)});
      });
    });
    choose(sorter, p_.let("length", entered.at(i32(0))));
  }

  void finish(const RowWriter& write) {
    for_each_winner([&](const Expr& i) { write(row_, wide(i), {wide(winners_[i][1])}); });
  }

 private:
  Expr key(const Rows& level, const Expr& place) const {
    return level.items.at(row_ * level.length + place)[0];
  }

  /// No two are equal, so among a few each can count those that beat it. That takes no rounds.
  void choose(LineSorter& sorter, const Expr& length) {
    const Less less = order_by(2, nullptr, false);
    const int64_t few = p_.on_gpu ? p_.tuning.line_threads / 2 : 0;
    const auto count = [&](const Expr& i) {
      const Tuple own = p_.let("own", sorter.unsorted(i32(0), i));
      const Cell rank = p_.cell("rank", {i32(0)});
      p_.loop("other", length, [&](const Expr& j) {
        p_.set(rank, {*rank + narrow(less(p_.let("other", sorter.unsorted(i32(0), j)), own))});
      });
      p_.when(lt(*rank, k_), [&] { p_.store(winners_, *rank, own); });
    };
    p_.when(
        few > 0 ? le(length, few) : boolean(false),
        [&] {
          p_.parallel("i", few, [&](const Expr& i) { p_.when(lt(i, length), [&] { count(i); }); });
        },
        [&] {
          sorter.sort(less, length, k_);
          for_each_winner([&](const Expr& i) { p_.store(winners_, i, sorter.at(i32(0), i)); });
        });
  }

  void for_each_winner(const Script::Turn& body) {
    p_.parallel("i", plan_.most_kept, [&](const Expr& i) { p_.when(lt(i, k_), [&] { body(i); }); });
  }

  Program& p_;
  const Tournament& plan_;
  Types types_;
  Expr row_, k_;
  Columns winners_;
};

}  // namespace

/// A level is added only to a row of more than `most_kept * group`, so each has k items at least.
std::optional<Tournament> Tournament::plan(const Tuning& tuning, DType type, int64_t length,
                                           int64_t k) {
  constexpr int64_t kSmallestGroup = 4;
  Tournament plan{.most_kept = at_least(k),
                  .group = 0,
                  .levels = 0,
                  .finalists = 0,
                  .has_long_rows = length > INT32_MAX};
  const int64_t capacity = line_capacity(tuning, contestant(type, plan.has_long_rows));
  plan.group = std::min(tuning.group_items, capacity / plan.most_kept);
  if (plan.group < kSmallestGroup) return std::nullopt;
  plan.most_kept = std::max(plan.most_kept, std::min<int64_t>(capacity / plan.group, 16));
  for (; length > capacity; ++plan.levels) length = ceil_div(length, plan.group);
  plan.finalists = std::max(at_least(length), capacity / 4);
  return plan;
}

void play_tournament(Program& p, const Rows& rows, const Tournament& plan, const Expr& k,
                     bool largest, const RowWriter& write) {
  const Types types = contestant(rows.items.types[0], plan.has_long_rows);
  const Items keys = generated(rows.items.length, types[0], [&](const Expr& i) {
    return sort_key(p.let("item", rows.items.at(i)[0]), largest);
  });
  std::vector<Rows> levels{{keys, rows.count, rows.length}};
  while (std::ssize(levels) <= plan.levels)
    levels.push_back(champions_of(p, levels.back(), plan.group));

  p.kernel(rows.count, p.tuning.line_threads, [&](const Expr& row) {
    Descent descent(p, plan, types, row, k);
    descent.start(levels.back());
    for (size_t level = levels.size() - 1; level-- > 0;) descent.go_down_to(levels[level]);
    descent.finish(write);
  });
}

}  // namespace tw::primitives
