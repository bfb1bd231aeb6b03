/// Reductions and scans on a CPU. Tasks have a fixed size, so no result depends on the number of
/// threads.

#include <algorithm>

#include "primitives/device/algorithms.h"

namespace tw::primitives::cpu {
namespace {

/// `start`, and then the terms of [begin, end). If their order is free, the lanes of a few vectors
/// each keep a total.
Tuple fold_range(Program& p, const Fold& fold, const Tuple& start, const Expr& begin,
                 const Expr& end) {
  constexpr int64_t kLanes = 32;
  if (!fold.commutes) return fold_serially(p, fold, start, begin, end);
  const Columns lanes = p.locals("lanes", fold.types, kLanes);
  const Expr turns = p.let("turns", max(end - begin, 0) / kLanes);
  p.vectorized("lane", kLanes, [&](const Expr& lane) { p.store(lanes, lane, fold.identity); });
  p.loop("turn", turns, [&](const Expr& turn) {
    p.vectorized("lane", kLanes, [&](const Expr& lane) {
      const Expr i = begin + turn * kLanes + wide(lane);
      p.store(lanes, lane, p.combine(fold.op, lanes[lane], fold.term(i, fold.items.at(i))));
    });
  });
  const Cell total = p.cell("total", start);
  p.loop("lane", i32(kLanes),
         [&](const Expr& lane) { p.set(total, p.combine(fold.op, total.get(), lanes[lane])); });
  return fold_serially(p, fold, total.get(), begin + turns * kLanes, end);
}

/// The totals of the first `tasks`, none of which is empty.
Columns total_tasks(Program& p, const Fold& fold, const Expr& tasks) {
  Columns totals = p.scratch("totals", fold.types, tasks);
  p.kernel(tasks, 1, [&](const Expr& task) {
    const auto [first, count] = p.share(task, p.tuning.task_items, fold.items.length);
    p.store(totals, task,
            fold_range(p, fold, fold.term(first, fold.items.at(first)), first + 1,
                       first + wide(count)));
  });
  return totals;
}

/// A kernel whose blocks take consecutive tasks, if there are many. Threads that write side by side
/// into a fresh array would wait for each other's huge pages to be cleared.
void in_runs(Program& p, const Expr& tasks, const Script::Turn& body) {
  constexpr int64_t kLeastBlocks = 32;
  constexpr int64_t kLongestRun = 16;
  const Expr run = p.builder.bind("run", min(ceil_div(max(tasks, 1), kLeastBlocks), kLongestRun));
  p.kernel((tasks + run - 1) / run, 1, [&](const Expr& block) {
    const Expr first = p.let("first_task", wide(block) * run);
    p.loop("task", min(run, tasks - first), [&](const Expr& i) { body(first + wide(i)); });
  });
}

}  // namespace

void reduce(Program& p, const Fold& fold, const std::function<void(const Tuple&)>& finish) {
  const Expr tasks = ceil_div(fold.items.length, p.tuning.task_items);
  Fold of_totals = fold;
  of_totals.items = items_in(total_tasks(p, fold, tasks), tasks);
  of_totals.term = [](const Expr&, const Tuple& item) { return item; };
  p.kernel(i32(1), 1,
           [&](const Expr&) { finish(fold_range(p, of_totals, fold.identity, i64(0), tasks)); });
}

void reduce_segments(Program& p, const Fold& fold, const Segments& segments, const Writer& write) {
  const bool is_short = segments.usual_size == Segments::Short;
  const int64_t size = is_short ? 1024 : segments.usual_size == Segments::Medium ? 32 : 1;
  p.kernel(ceil_div(segments.count, size), 1, [&](const Expr& task) {
    const auto [first, count] = p.share(task, size, segments.count);
    p.loop("segment", count, [&, first = first](const Expr& within) {
      const Expr segment = first + wide(within);
      const auto [begin, end] = segments.bounds(segment);
      write(segment, (is_short ? fold_serially : fold_range)(p, fold, fold.identity, begin, end));
    });
  });
}

/// The tasks' totals, in vectors; their running totals; and then each task's own scan.
void scan(Program& p, const Fold& fold, const std::function<void(const Scanned&)>& write) {
  const Expr tasks = ceil_div(fold.items.length, p.tuning.task_items);
  const Columns totals = total_tasks(p, fold, max(tasks - 1, 0));
  p.kernel(select(lt(2, tasks), i32(1), i32(0)), 1, [&](const Expr&) {
    p.loop("task", tasks - 2, [&](const Expr& task) {
      p.store(totals, task + 1, p.combine(fold.op, totals[task], totals[task + 1]));
    });
  });

  // Floats are summed from the task's start, where a large prefix would swallow them one by one.
  const bool rounds = std::ranges::any_of(fold.types, is_float);
  in_runs(p, tasks, [&](const Expr& task) {
    Expr first, count;
    std::tie(first, count) = p.share(task, p.tuning.task_items, fold.items.length);
    const Maybe prefix{lt(0, task),
                       p.let("prefix", select(lt(0, task), totals[task - 1], zeros(fold.types)))};
    const Cell own = p.cell("own", prefix.value);
    const Cell running = p.cell("running", prefix.value);
    const auto step = [&](const Expr& i, bool is_first) {
      const Tuple item = p.let("item", fold.items.at(i));
      const Tuple term = p.let("term", fold.term(i, item));
      const Maybe before{is_first ? prefix.present : boolean(true), p.let("before", running.get())};
      if (rounds) p.set(own, is_first ? term : p.combine(fold.op, own.get(), term));
      p.set(running,
            rounds ? p.combine(fold.op, prefix, own.get()) : p.combine(fold.op, before, term));
      write({i, item, before, p.let("through", running.get())});
    };
    step(first, true);
    p.loop("step", count - 1, [&](const Expr& i) { step(first + 1 + wide(i), false); });
  });
}

/// Each item is stored, and the next overwrites it unless it passes; so no branch is mispredicted.
void compact(Program& p, const Selection& selection, const Writer& write, const Columns& count) {
  const Items& items = selection.items;
  const int64_t size = p.tuning.task_items;
  const Expr tasks = ceil_div(items.length, size);
  const Columns totals = total_tasks(p, counting(items, selection.passes), tasks);
  p.kernel(i32(1), 1, [&](const Expr&) {
    const Cell total = p.cell("total", {i64(0)});
    p.loop("task", tasks, [&](const Expr& task) {
      const Expr own = p.let("own", totals.at(task));
      p.store(totals, task, total.get());
      p.set(total, {*total + own});
    });
    p.store(count, i32(0), total.get());
  });
  p.kernel(tasks, 1, [&](const Expr& task) {
    Expr first, length;
    std::tie(first, length) = p.share(task, size, items.length);
    const Columns kept = p.shared("kept", take(items.types, selection.parts), size);
    const Cell next = p.cell("next", {i32(0)});
    p.loop("i", length, [&](const Expr& i) {
      const Tuple item = p.let("item", items.at(first + wide(i)));
      p.store(kept, *next, take(item, selection.parts));
      p.set(next, {*next + narrow(selection.passes(item))});
    });
    const Expr start = p.let("start", totals.at(task));
    p.loop(
        "i", p.let("passed", *next), [&](const Expr& i) { write(start + wide(i), kept[i]); },
        LoopKind::Vectorized);
  });
}

}  // namespace tw::primitives::cpu
