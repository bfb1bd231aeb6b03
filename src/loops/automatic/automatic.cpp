/// First the statements are parted as far as they can be. If that leaves one without a free loop,
/// isl looks for other loops. Then each band is planned by itself.
/// Every step is an ordinary command, so a poor guess is at worst refused.

#include "loops/automatic/automatic.h"

#include <algorithm>
#include <set>

#include "loops/automatic/isl_scheduler.h"
#include "loops/automatic/plans.h"
#include "loops/commands/names.h"
#include "loops/commands/shapes.h"
#include "loops/nest/contraction.h"

namespace tw::loops {
namespace {

bool is_planned(const Statement& s, size_t depth = 0) {
  return std::ranges::any_of(std::span(s.loops).subspan(depth), is_concurrent, &Loop::tag);
}

void mark_reductions(Schedule& schedule) {
  std::vector<std::string> names;
  for (Statement s : schedule.nest().statements) {
    const auto stays = [&](const Var& var) { return !uses(s.element(), var); };
    const bool may_meet = std::ranges::any_of(s.vars(), stays) || !accesses_of(s)[0].is_affine();
    if (!s.reduction && may_meet && mark_as_reduction(s)) names.push_back(s.name);
  }
  if (!names.empty()) schedule.reduction(names);
}

/// A scalar would otherwise need an array, once its statements are parted.
void inline_scalars(Schedule& schedule) {
  constexpr int kTallest = 24;
  for (const Buffer& buffer : schedule.nest().buffers()) {
    const Nest& nest = schedule.nest();
    const auto is_one = [](const Expr& extent) { return is_int(extent, 1); };
    const auto writer = std::ranges::find(nest.statements, buffer, &Statement::target);
    if (nest.temporaries.contains(buffer) && std::ranges::all_of(buffer->shape, is_one) &&
        writer != nest.statements.end() && writer->value.height() < kTallest)
      attempt(schedule, [&](Schedule& trial) { trial.inline_(buffer->name); });
  }
}

/// Whether each statement is in a band with a free loop, or in nothing but a sum.
bool has_freedom(const Nest& nest) {
  for (size_t at = 0; at < nest.statements.size(); ++at) {
    const size_t depths = nest.statements[at].loops.size();
    bool is_stuck = depths > 1;
    for (size_t depth = depths; is_stuck && depth-- > 0;) {
      const Band band(nest, nest.body_of(at, depth));
      is_stuck = band.of_kind(Profile::Free).empty() &&
                 (depth > 0 || !band.of_kind(Profile::Serial).empty());
    }
    if (is_stuck) return false;
  }
  return true;
}

void arrange_by_isl(Schedule& schedule) {
  for (const Statement& s : schedule.nest().statements)
    std::ranges::for_each(s.loops, require_countable);
  if (const auto times = times_from_isl(schedule.nest()); !times.empty()) schedule.arrange(times);
}

void distribute_all(Schedule& schedule) {
  for (size_t at = 0; at < schedule.nest().statements.size(); ++at) {
    for (size_t depth = schedule.nest().statements[at].loops.size(); depth-- > 0;) {
      const Nest& nest = schedule.nest();
      const std::string loop = qualified(nest.statements[at], depth);
      if (nest.children(nest.body_of(at, depth)).size() > 1)
        attempt(schedule, [&](Schedule& trial) { trial.distribute(loop); });
    }
  }
}

class Planner {
 public:
  Planner(Schedule& schedule, bool for_gpu, Choices& choices)
      : schedule_(schedule), for_gpu_(for_gpu), choices_(choices) {}

  /// Products go first, since they take their neighbours in; then consumers before producers.
  void run() {
    for (const bool products_only : {true, false}) {
      std::set<std::string> seen;
      for (bool is_done = false; !is_done;) {
        const auto& all = schedule_.nest().statements;
        const auto next = std::find_if(all.rbegin(), all.rend(), [&](const Statement& s) {
          return seen.insert(s.name).second;
        });
        is_done = next == all.rend();
        if (!is_done) plan(std::string(next->name), products_only);
      }
    }
  }

  void plan_recurrences() {
    for (const Span child : schedule_.nest().children(schedule_.nest().all())) {
      if (child.depth == 0) continue;
      const Band band(schedule_.nest(), child);
      bool is_stuck = band.is_innermost && band.loops.size() > 1;
      for (size_t depth = 0; is_stuck && depth < band.loops.size(); ++depth) {
        const Band rest(schedule_.nest(), schedule_.nest().body_of(child.first, depth));
        is_stuck = rest.of_kind(Profile::Serial).size() == rest.loops.size();
      }
      if (is_stuck)
        attempt(schedule_, [&](Schedule& trial) {
          plan_wavefronts(trial, band, {false, false, choices_});
        });
    }
  }

 private:
  /// Goes down a statement's loops to the first band that has any freedom.
  void plan(const std::string& name, bool products_only) {
    for (size_t depth = 0;; ++depth) {
      const Nest& nest = schedule_.nest();
      const size_t at = statement_named(nest, name);
      const Statement& s = nest.statements[at];
      if (depth == s.loops.size() || (products_only && s.reduction != BinaryOp::Add)) return;
      const Span body = nest.body_of(at, depth);
      if (std::ranges::any_of(nest[body],
                              [&](const Statement& other) { return is_planned(other, depth); }))
        continue;

      const Band band(nest, body);
      const bool is_in_grid =
          std::ranges::any_of(std::span(s.loops).first(depth), is_concurrent, &Loop::tag);
      const Planning planning{for_gpu_, is_in_grid, choices_};
      const auto tries = [&](const std::function<void(Schedule&)>& commands) {
        return attempt(schedule_, commands);
      };
      const std::vector<Profile> free = band.of_kind(Profile::Free);
      if (!band.is_innermost) {
        if (!free.empty() && !is_in_grid)
          tries([&](Schedule& trial) { share_out(trial, band, free); });
      } else if (products_only) {
        if (tries([&](Schedule& trial) {
              if (!plan_product(trial, band, planning)) refuse("it is no product");
            }))
          return;
      } else if (!free.empty() || band.of_kind(Profile::Serial).empty()) {
        if (!tries([&](Schedule& trial) {
              (for_gpu_ ? plan_for_gpu : plan_for_cpu)(trial, band, planning);
            })) {
          if (!free.empty() && !is_in_grid)
            tries([&](Schedule& trial) { share_out(trial, band, free); });
          continue;
        }
        if (!for_gpu_ && depth == 0) pull_producers(schedule_, name);
        return;
      }
    }
  }

  static void share_out(Schedule& schedule, const Band& band, const std::vector<Profile>& free) {
    std::vector<Profile> order = band.loops;
    std::stable_partition(order.begin(), order.end(),
                          [](const Profile& loop) { return loop.kind == Profile::Free; });
    put_in_order(schedule, names_of(order));
    schedule.parallelize(names_of(free));
  }

  Schedule& schedule_;
  bool for_gpu_;
  Choices& choices_;
};

}  // namespace

void schedule_automatically(Schedule& schedule, bool for_gpu, bool reorders_sums,
                            Choices& choices) {
  if (reorders_sums) mark_reductions(schedule);
  inline_scalars(schedule);
  Planner planner(schedule, for_gpu, choices);
  const auto is_untouched = [&] {
    return std::ranges::none_of(schedule.nest().statements,
                                [](const Statement& s) { return is_planned(s); });
  };
  // A wavefront of single points would sweep through all of a CPU's memory at each step.
  if (!for_gpu && is_untouched()) planner.plan_recurrences();
  if (is_untouched()) {
    Schedule parted = schedule;
    distribute_all(parted);
    if (has_freedom(parted.nest()) || !attempt(schedule, arrange_by_isl)) schedule = parted;
  }
  planner.run();
}

}  // namespace tw::loops
