/// Histograms and radix sorts on a CPU. Each of a few tasks counts one long range, in a table of
/// its own.

#include "primitives/device/algorithms.h"

namespace tw::primitives::cpu {
namespace {

class Ranges {
 public:
  /// None has fewer items than `shortest`, unless it is the only one.
  Ranges(Program& p, const Expr& length, const Expr& shortest)
      : count(p.builder.bind("tasks", min(max(length / shortest, 1), p.tuning.histogram_blocks))),
        p_(p),
        length_(length),
        size_(p.builder.bind("size", (length + count - 1) / count)) {}

  void for_each_index(const Expr& task, const Script::Turn& body) const {
    const Expr first = p_.let("first", wide(task) * size_);
    p_.loop("i", p_.let("count", min(length_ - first, size_)),
            [&](const Expr& i) { body(first + i); });
  }

  const Expr count;

 private:
  Program& p_;
  Expr length_, size_;
};

}  // namespace

void histogram(Program& p, const Binning& binning, const Columns& counts) {
  constexpr int64_t kCountsInLine = 8;
  const Ranges ranges(p, binning.items.length, max(binning.bins * 4, p.tuning.task_items));
  const Expr pitch = (ceil_div(binning.bins, kCountsInLine) + 1) * kCountsInLine;
  const Columns tables = p.scratch("tables", {DType::I64}, ranges.count * pitch);
  p.kernel(ranges.count, 1, [&](const Expr& task) {
    // The table's first entry takes what is in no bin.
    const Expr table = p.let("table", wide(task) * pitch + 1);
    p.loop("bin", binning.bins + 1,
           [&](const Expr& bin) { p.store(tables, table + bin - 1, {i64(0)}); });
    ranges.for_each_index(task, [&](const Expr& i) {
      for (const Expr& bin : binning.of(p.let("item", binning.items.at(i)))) {
        const Expr place = p.let("place", table + wide(max(bin, -1)));
        p.store(tables, place, {tables.at(place) + 1});
      }
    });
  });
  p.visit(binning.bins, [&](const Expr& bin) {
    const Cell total = p.cell("total", {i64(0)});
    p.loop("task", ranges.count,
           [&](const Expr& task) { p.set(total, {*total + tables.at(task * pitch + 1 + bin)}); });
    p.store(counts, bin, total.get());
  });
}

void radix_sort(Program& p, const Items& items, const Digits& digits, bool /*is_long*/,
                const Columns& sorted) {
  constexpr int kValues = Digits::kValues;
  const Ranges ranges(p, items.length, i64(p.tuning.task_items));
  const Shuttle shuttle(p, sorted, items.length, i32(digits.passes()));
  const Columns tables = p.scratch("tables", {DType::I64}, ranges.count * kValues);

  p.loop("pass", i32(digits.passes()), [&](const Expr& pass) {
    const auto for_each_item = [&](const Expr& task,
                                   const std::function<void(const Tuple&, const Expr&)>& body) {
      const auto digit_of = digits.in_pass(p, pass);
      const auto sweep = [&](const Items& from) {
        ranges.for_each_index(task, [&](const Expr& i) {
          const Tuple item = p.let("item", from.at(i));
          body(item, digit_of(item));
        });
      };
      p.when(
          eq(pass, 0), [&] { sweep(items); },
          [&] {
            shuttle.with_result_of(
                pass - 1, [&](const Columns& from) { sweep(items_in(from, items.length)); });
          });
    };
    const auto for_each_digit = [&](const Script::Turn& body) {
      p.loop("digit", i32(kValues), body);
    };

    p.kernel(ranges.count, 1, [&](const Expr& task) {
      const Columns counts = p.locals("counts", {DType::I64}, kValues);
      for_each_digit([&](const Expr& digit) { p.store(counts, digit, {i64(0)}); });
      for_each_item(task, [&](const Tuple&, const Expr& digit) {
        p.store(counts, digit, {counts.at(digit) + 1});
      });
      for_each_digit(
          [&](const Expr& digit) { p.store(tables, task * kValues + digit, counts[digit]); });
    });
    p.kernel(ranges.count, 1, [&](const Expr& task) {
      const Columns next = p.locals("next", {DType::I64}, kValues);
      const Cell total = p.cell("total", {i64(0)});
      for_each_digit([&](const Expr& digit) {
        p.store(next, digit, total.get());
        p.loop("other", narrow(ranges.count), [&](const Expr& other) {
          p.when(eq(other, task), [&] { p.store(next, digit, total.get()); });
          p.set(total, {*total + tables.at(other * kValues + digit)});
        });
      });
      shuttle.with_result_of(pass, [&](const Columns& to) {
        for_each_item(task, [&](const Tuple& item, const Expr& digit) {
          const Expr place = p.let("place", next.at(digit));
          p.store(next, digit, {place + 1});
          p.store(to, place, item);
        });
      });
    });
  });
}

}  // namespace tw::primitives::cpu
