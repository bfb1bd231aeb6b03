/// Reductions and scans.

#include "primitives/calls/boundaries.h"
#include "primitives/calls/operator.h"
#include "primitives/calls/primitives.h"
#include "primitives/parts/order.h"

namespace tw::primitives {
namespace {

/// A fold that starts afresh at each head. Its items have the head's flag as a last part, and its
/// totals the heads so far as a first: counted if `tally` is int64, or else only noted.
Fold restarting(Program& p, const Fold& plain, const Items& heads, DType tally) {
  return {zipped(plain.items, heads), joined({tally}, plain.types),
          [plain, tally](const Expr& i, const Tuple& item) {
            return joined({cast(tally, item.back())},
                          plain.term(i, take(item, plain.types.size())));
          },
          [&p, plain, tally](const Tuple& a, const Tuple& b) {
            const Tuple total = p.combine(plain.op, Maybe{eq(b[0], 0), drop(a, 1)}, drop(b, 1));
            return joined({tally == DType::I64 ? a[0] + b[0] : a[0] | b[0]}, total);
          }};
}

Items heads_at(Program& p, const Items& offsets, const Expr& length) {
  const Columns heads = p.scratch("heads", {DType::Bool}, length);
  p.clear({{heads, length}});
  p.visit(offsets.length, [&](const Expr& i) {
    require_rise(p, offsets, i, length);
    const Expr offset = offset_at(p, offsets, i, length);
    p.when(lt(offset, length), [&] { p.store(heads, offset, {boolean(true)}); });
  });
  return items_in(heads, length);
}

void reduce_runs(Job& job, const Job::Input& keys, const Job::Input& values,
                 const Operation& operation) {
  const Operator op(job, operation, values.types, 1);
  const Job::Output first_keys = job.output(0, "out[0]", keys.types, *keys.shape, true);
  const Job::Output totals = job.output(1, "out[1]", op.result_types(), *keys.shape, true);
  const Job::Output count = job.output(2, "count", {DType::I64}, {});
  const Job::Scalar room = job.size(std::min(first_keys.size, totals.size));
  if (job.fixed(keys.size() == 0))
    return job.run([&](Program& p) { p.clear({{count(), i64(1)}}); });

  job.run([&](Program& p) {
    const auto finish = [&](const Tuple& run) {
      const Expr place = p.let("place", run[0] - 1);
      p.when(lt(place, room()),
             [&] { p.store(totals(), place, op.after_initial(p, drop(run, 1))); });
    };
    const Fold fold = restarting(p, op.fold(p, values(p)), heads_of(p, keys(p)), DType::I64);
    algorithms(p).scan(p, fold, [&](const Scanned& at) {
      p.when(at.item.back(), [&] {
        p.when(at.before.present, [&] { finish(at.before.value); });
        p.when(le(at.through[0], room()),
               [&] { p.store(first_keys(), at.through[0] - 1, keys(p).at(at.index)); });
      });
      p.when(eq(at.index + 1, keys.count()), [&] {
        finish(at.through);
        p.store(count(), i32(0), {at.through[0]});
      });
    });
  });
}

}  // namespace

void reduce(Caller& caller, const Sequence& x, const Operation& operation) {
  Job job("reduce", caller);
  const Job::Input items = job.input("x", x);
  const Operator op(job, operation, items.types, 0, /*is_single=*/true);
  if (items.size() == 0 && !op.has_start())
    job.refuse("'x' is empty, and a function has no known identity; give 'init'");
  const Job::Output out = job.output(0, "out", op.result_types(), {});
  job.run([&](Program& p) {
    algorithms(p).reduce(p, op.monoid(p, items(p)), [&](const Tuple& total) {
      p.store(out(), i32(0), op.result_of(p, total));
    });
  });
}

void find_extreme(Caller& caller, const Sequence& x, bool greatest) {
  Job job(greatest ? "argmax" : "argmin", caller);
  const Job::Input items = job.numbers("x", x, {});
  const Job::Output out = job.output(0, "out", {DType::I64}, {});
  job.run([&](Program& p) {
    const DType type = widened(items.types)[0];
    const Expr worst = type == DType::Bool
                           ? boolean(!greatest)
                           : identity_of(greatest ? BinaryOp::Max : BinaryOp::Min, type);
    const Fold fold{items(p),
                    {type, DType::U64},
                    [&](const Expr& i, const Tuple& item) {
                      return cast({type, DType::U64}, {item[0], i});
                    },
                    extreme_pair(greatest),
                    {worst, constant(DType::U64, -1)},
                    true};
    algorithms(p).reduce(p, fold, [&](const Tuple& best) { p.store(out(), i32(0), {best[1]}); });
  });
}

void segmented_reduce(Caller& caller, const Sequence& x, const Sequence& offsets,
                      const Operation& operation) {
  Job job("segmented_reduce", caller);
  const Job::Input items = job.input("x", x);
  const Job::Input cuts = offsets_for(job, offsets);
  const Operator op(job, operation, items.types, 0);
  if (!op.has_start())
    job.refuse("a segment may be empty, and a function has no known identity; give 'init'");
  const Job::Output out = job.output(0, "out", op.result_types(), {cuts.size() - 1});
  if (out.size == 0) return;
  const int64_t mean = items.size() / out.size;
  const Segments::Size size = job.fixed(mean <= 16     ? Segments::Short
                                        : mean <= 2048 ? Segments::Medium
                                                       : Segments::Long);
  job.run([&](Program& p) {
    const auto bounds = [&](const Expr& segment) {
      const Expr begin = offset_at(p, cuts(p), segment, items.count());
      const Expr end = offset_at(p, cuts(p), segment + 1, items.count());
      require_rise(p, begin, end);
      return std::pair(begin, p.let("end", max(end, begin)));
    };
    algorithms(p).reduce_segments(p, op.monoid(p, items(p)), {cuts.count() - 1, bounds, size},
                                  [&](const Expr& segment, const Tuple& total) {
                                    p.store(out(), segment, op.result_of(p, p.let("total", total)));
                                  });
  });
}

void reduce_by_key(Caller& caller, const Sequence& keys, const Sequence& values,
                   const Operation& operation) {
  Job job("reduce_by_key", caller);
  const Job::Input leader = job.input("keys", keys, {.companion = &values});
  reduce_runs(job, leader, job.beside(leader, "values", values), operation);
}

void run_length_encode(Caller& caller, const Sequence& x) {
  Job job("run_length_encode", caller);
  const Job::Input items = job.input("x", x);
  reduce_runs(job, items,
              job.beside(items, "one", {.kind = Sequence::Constant, .numbers = {int64_t{1}}}),
              {.name = "sum", .types = {DType::I64}});
}

void scan(Caller& caller, const Sequence& x, const Operation& operation,
          const ScanRequest& request) {
  Job job(request.exclusive ? "exclusive_scan" : "inclusive_scan", caller);
  if (request.keys && request.offsets) job.refuse("give 'keys' or 'offsets', not both");
  const Job::Input items = job.input("x", x, {.in_place = true, .companion = request.keys});
  std::optional<Job::Input> keys, cuts;
  if (job.fixed(request.keys != nullptr)) keys = job.beside(items, "keys", *request.keys);
  if (job.fixed(request.offsets != nullptr)) cuts = offsets_for(job, *request.offsets);
  const Operator op(job, operation, items.types, 0);
  if (request.exclusive && !op.has_start())
    job.refuse("a function has no known identity to begin with; give 'init'");
  const Job::Output out = job.output(0, "out", op.result_types(), *items.shape);
  if (out.size == 0) return;

  job.run([&](Program& p) {
    Fold fold = op.fold(p, items(p));
    const size_t extra = keys || cuts ? 1 : 0;
    if (keys) fold = restarting(p, fold, heads_of(p, (*keys)(p)), DType::I32);
    if (cuts) fold = restarting(p, fold, heads_at(p, (*cuts)(p), items.count()), DType::I32);
    algorithms(p).scan(p, fold, [&](const Scanned& at) {
      const Tuple total =
          op.after_initial(p, drop(request.exclusive ? at.before.value : at.through, extra));
      const Expr continues =
          both(at.before.present, extra == 0 ? boolean(true) : negation(at.item.back()));
      p.store(out(), at.index, request.exclusive ? select(continues, total, op.start()) : total);
    });
  });
}

}  // namespace tw::primitives
