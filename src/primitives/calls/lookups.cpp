/// What treats each item by itself: transforms, searches and histograms.

#include <algorithm>
#include <bit>
#include <cmath>

#include "primitives/calls/job.h"
#include "primitives/calls/primitives.h"
#include "primitives/device/algorithms.h"
#include "primitives/parts/order.h"

namespace tw::primitives {
namespace {

/// A type in which two others can be compared.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  if (is_float(a) || is_float(b)) return DType::F64;
  if (a != DType::U64 && b != DType::U64) return DType::I64;
  return is_signed(a) || is_signed(b) ? DType::F64 : DType::U64;
}

/// How many items of a sorted sequence precede `item`, or do not follow it.
Expr rank_in(Program& p, const Items& sorted, const Tuple& item, const Less& less,
             bool after_equals) {
  return bisect(p, i64(0), sorted.length, [&](const Expr& i) {
    const Tuple other = p.let("other", cast(types_of(item), sorted.at(i)));
    return after_equals ? negation(less(item, other)) : less(other, item);
  });
}

/// `bin_of` gives an int64, which counts if it is from 0 to below `bins`.
void count_in_bins(Job& job, const Job::Input& items, int64_t bins,
                   const std::function<Expr(Program&, const Expr& value, const Expr& bins)>& bin_of,
                   const std::function<void(Program&)>& check = nullptr) {
  constexpr int64_t kFewest = 256;
  if (bins < 1 || bins > INT32_MAX)
    job.refuse("there must be from 1 to ", INT32_MAX, " bins, not ", bins);
  const Job::Output out = job.output(0, "out", {DType::I64}, {bins});
  const Job::Scalar count = job.size(bins);
  const auto bound =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max(bins, kFewest))));
  const int64_t most =
      job.fixed(bound > job.tuning().histogram_counters ? int64_t{INT32_MAX} : bound);
  job.run([&](Program& p) {
    if (check) check(p);
    const auto of = [&](const Tuple& item) {
      const Expr bin = p.let("bin", bin_of(p, p.let("value", item[0]), count()));
      return Tuple{select(both(le(0, bin), lt(bin, count())), narrow(bin), i32(-1))};
    };
    algorithms(p).histogram(p, {items(p), of, count(), most}, out());
  });
}

}  // namespace

void transform(Caller& caller, const Sequence& x, const Types& types) {
  Job job("transform", caller);
  const Job::Input items =
      job.input("x", x, {.has_rows = true, .in_place = true, .may_be_single = true});
  const Job::Output out =
      job.output(0, "out", job.result_types(0, types, items.types), *items.shape);
  if (out.size == 0) return;
  job.run([&](Program& p) {
    p.map(items.count(), [&](const Expr& i) { p.store(out(), i, items(p).at(i)); });
  });
}

void search(Caller& caller, const Sequence& sorted, const Sequence& x, const Callback& less,
            bool after_equals) {
  Job job(after_equals ? "upper_bound" : "lower_bound", caller);
  const Job::Input table = job.input("sorted", sorted);
  const Job::Input items = job.input("x", x, {.has_rows = true, .may_be_single = true});
  if (table.types.size() != items.types.size())
    job.refuse<ArgumentTypeError>("the items of 'sorted' have ", table.types.size(),
                                  " parts, but those of 'x' have ", items.types.size());
  Types types;
  std::ranges::transform(table.types, items.types, std::back_inserter(types), common_type);
  std::optional<Lambda> function;
  if (job.fixed(static_cast<bool>(less))) function = job.trace_test("'less'", less, {types, types});
  const Job::Output out = job.output(0, "out", {DType::I64}, *items.shape);
  if (out.size == 0) return;
  job.run([&](Program& p) {
    const Less own = [&](const Tuple& a, const Tuple& b) { return (*function)(p, {a, b})[0]; };
    const Less order = order_by(types.size(), function ? own : nullptr, false);
    p.visit(items.count(), [&](const Expr& i) {
      p.store(
          out(), i,
          {rank_in(p, table(p), p.let("item", cast(types, items(p).at(i))), order, after_equals)});
    });
  });
}

void bincount(Caller& caller, const Sequence& x, int64_t bins) {
  Job job("bincount", caller);
  const Job::Input items = job.numbers("x", x, {.has_rows = true, .may_be_single = true});
  if (is_float(items.types[0]))
    job.refuse<ArgumentTypeError>("'x' must be integers, not ", items.types[0]);
  count_in_bins(job, items, bins,
                [](Program&, const Expr& value, const Expr&) { return wide(value); });
}

void histogram(Caller& caller, const Sequence& x, int64_t bins, double low, double high) {
  Job job("histogram", caller);
  if (!(low < high) || !std::isfinite((high - low) * static_cast<double>(bins)))
    job.refuse("'range' must be finite and rise, but is (", digits_of(low), ", ", digits_of(high),
               ")");
  const Job::Input items = job.numbers("x", x, {.has_rows = true, .may_be_single = true});
  const Job::Scalar from = job.scalar("low", DType::F64, low);
  const Job::Scalar to = job.scalar("high", DType::F64, high);
  count_in_bins(job, items, bins, [&](Program& p, const Expr& value, const Expr& count) {
    const Expr exact = p.let("exact", cast(DType::F64, value));
    const Expr bin = narrow((exact - from()) * cast(DType::F64, count) / (to() - from()));
    return select(both(le(from(), exact), le(exact, to())), min(wide(bin), count - 1), i64(-1));
  });
}

void histogram(Caller& caller, const Sequence& x, const Sequence& edges) {
  Job job("histogram", caller);
  job.fixed(std::string_view("by edges"));
  const Job::Input table = job.numbers("bins", edges, {});
  const Job::Input items = job.numbers("x", x, {.has_rows = true, .may_be_single = true});
  const DType type = common_type(table.types[0], items.types[0]);
  count_in_bins(
      job, items, table.size() - 1,
      [&](Program& p, const Expr& value, const Expr& count) {
        const Expr exact = p.let("exact", cast(type, value));
        const Expr rank = rank_in(p, table(p), {exact}, order_by(1, nullptr, false), true);
        return select(eq(exact, cast(type, table(p).at(count)[0])), count, rank) - 1;
      },
      [&](Program& p) {
        p.visit(table.count() - 1, [&](const Expr& i) {
          const Expr edge = p.let("edge", cast(type, table(p).at(i)[0]));
          const Expr next = p.let("next", cast(type, table(p).at(i + 1)[0]));
          p.require(negation(order_by(1, nullptr, false)({next}, {edge})), "'bins' falls");
        });
      });
}

}  // namespace tw::primitives
