/// Keeping some items, or putting them first.

#include "primitives/calls/boundaries.h"
#include "primitives/calls/primitives.h"
#include "primitives/device/algorithms.h"

namespace tw::primitives {
namespace {

/// A job's items, and their Test.
class Sieve {
 public:
  Sieve(Job& job, const Sequence& x, const Test& test)
      : items(job.input("x", x, {.companion = test.flags})) {
    if (job.fixed(test.flags == nullptr)) {
      predicate_ = job.trace_test("'predicate'", test.predicate, {items.types});
      return;
    }
    flags_ = job.beside(items, "predicate", *test.flags);
    if (flags_->types.size() != 1)
      job.refuse<ArgumentTypeError>("'predicate' must have one flag for each item, not ",
                                    flags_->types.size());
  }

  Selection operator()(Program& p) const {
    if (flags_)
      return {zipped(items(p), (*flags_)(p)), items.types.size(),
              [](const Tuple& item) { return ne(item.back(), 0); }};
    return {items(p), items.types.size(),
            [&p, this](const Tuple& item) { return (*predicate_)(p, {item})[0]; }};
  }

  const Job::Input items;

 private:
  std::optional<Lambda> predicate_;
  std::optional<Job::Input> flags_;
};

/// Items for which the results have no room are counted, and not written.
void compact(Job& job, const Job::Input& items, const std::vector<Job::Output>& results,
             const Job::Output& count, const std::function<Selection(Program&)>& selection) {
  if (job.fixed(items.size() == 0))
    return job.run([&](Program& p) { p.clear({{count(), i64(1)}}); });
  const int64_t least = std::min(results.front().size, results.back().size);
  const bool may_overflow = job.fixed(least < items.size());
  const Job::Scalar room = job.size(least);
  job.run([&](Program& p) {
    Columns out;
    for (const Job::Output& result : results) out.buffers = joined(out.buffers, result().buffers);
    const auto write = [&](const Expr& i, const Tuple& item) {
      p.when(may_overflow ? lt(i, room()) : boolean(true), [&] { p.store(out, i, item); });
    };
    algorithms(p).compact(p, selection(p), write, count());
  });
}

}  // namespace

void select(Caller& caller, const Sequence& x, const Test& test) {
  Job job("select", caller);
  const Sieve sieve(job, x, test);
  const Job::Output out = job.output(0, "out", sieve.items.types, *sieve.items.shape, true);
  compact(job, sieve.items, {out}, job.output(1, "count", {DType::I64}, {}), std::cref(sieve));
}

void unique(Caller& caller, const Sequence& keys, const Sequence* values) {
  Job job(values ? "unique_by_key" : "unique", caller);
  const Job::Input leader = job.input(values ? "keys" : "x", keys, {.companion = values});
  const auto riders = values ? std::optional(job.beside(leader, "values", *values)) : std::nullopt;
  std::vector results{job.output(0, values ? "out[0]" : "out", leader.types, *leader.shape, true)};
  if (riders) results.push_back(job.output(1, "out[1]", riders->types, *leader.shape, true));
  compact(job, leader, results, job.output(results.size(), "count", {DType::I64}, {}),
          [&](Program& p) {
            const Items kept = riders ? zipped(leader(p), (*riders)(p)) : leader(p);
            return Selection{zipped(kept, heads_of(p, leader(p))), kept.types.size(),
                             [](const Tuple& item) { return item.back(); }};
          });
}

/// Those that fail start where a first sweep finds those that pass to end.
void partition(Caller& caller, const Sequence& x, const Test& test) {
  Job job("partition", caller);
  const Sieve sieve(job, x, test);
  const Job::Output out = job.output(0, "out", sieve.items.types, *sieve.items.shape);
  const Job::Output count = job.output(1, "count", {DType::I64}, {});
  job.run([&](Program& p) {
    const Selection selection = sieve(p);
    const Fold passed = counting(selection.items, selection.passes);
    algorithms(p).reduce(p, passed, [&](const Tuple& total) { p.store(count(), i32(0), total); });
    algorithms(p).scan(p, passed, [&](const Scanned& at) {
      const Expr before = p.let("before", select(at.before.present, at.before.value[0], i64(0)));
      const Expr place =
          select(lt(before, at.through[0]), before, count().at(i32(0)) + at.index - before);
      p.store(out(), p.let("place", place), take(at.item, selection.parts));
    });
  });
}

}  // namespace tw::primitives
