/// Computing temporaries near their uses.

#include <algorithm>
#include <set>

#include "loops/automatic/plans.h"
#include "loops/commands/names.h"
#include "loops/generate/storage.h"

namespace tw::loops {
namespace {

constexpr double kInCache = 256 << 10;

/// How many times over a producer's cells may be computed.
constexpr double kMostRepeats = 1.25;

/// The bytes of a temporary at its home; nothing unless they are constant.
std::optional<double> bytes_at_home(const Nest& nest, const std::string& name) {
  const Buffer buffer = buffer_named(nest, name);
  const Storage storage(nest, false);
  auto size = static_cast<double>(bytes(buffer->dtype));
  for (const Bounds& axis : storage.home_of(buffer)->axes) {
    if (!as_int(axis.count)) return std::nullopt;
    size *= static_cast<double>(*as_int(axis.count));
  }
  return size;
}

/// The same count for all iterations of a statement's first loops.
double iterations(const Statement& s, size_t depth) {
  double count = 1;
  for (const Var& var : s.vars(0, depth))
    count *= static_cast<double>(s.domain.greatest(var).value_or(INT32_MAX) -
                                 s.domain.least(var).value_or(0) + 1);
  return count;
}

void pull(Schedule& schedule, const std::string& consumer, const std::string& buffer) {
  const auto find = [&](const Schedule& in) {
    return in.nest().statements[statement_named(in.nest(), consumer)];
  };
  const std::optional<double> whole = bytes_at_home(schedule.nest(), buffer);
  if (whole.value_or(0) <= kInCache) return;
  const Statement s = find(schedule);
  const auto is_good = [&](size_t depth, int64_t strip) {
    return attempt(schedule, [&](Schedule& trial) {
      if (strip > 0) trial.split(qualified(s, depth), strip);
      trial.compute_at(buffer, qualified(find(trial), depth));
      const double part = bytes_at_home(trial.nest(), buffer).value_or(*whole);
      if (part > kInCache || part * iterations(find(trial), depth + 1) > kMostRepeats * *whole)
        refuse("it does not pay");
    });
  };
  for (size_t depth = 0; depth < s.loops.size() && s.loops[depth].tag != Tag::Vector; ++depth) {
    const bool is_last_of_grid = depth + 1 == s.loops.size() || !is_grid(s.loops[depth + 1].tag);
    if (is_last_of_grid && (is_good(depth, 0) || is_good(depth, 32) || is_good(depth, 12))) return;
  }
}

}  // namespace

void pull_producers(Schedule& schedule, const std::string& consumer) {
  const Statement s = schedule.nest().statements[statement_named(schedule.nest(), consumer)];
  std::set<std::string> names;
  for (const Access& access : accesses_of(s)) {
    const auto is_planned = [&](const Statement& other) {
      return other.target == access.buffer &&
             std::ranges::any_of(other.loops, is_concurrent, &Loop::tag);
    };
    if (schedule.nest().temporaries.contains(access.buffer) &&
        std::ranges::none_of(schedule.nest().statements, is_planned))
      names.insert(access.buffer->name);
  }
  for (const std::string& name : names) pull(schedule, consumer, name);
}

}  // namespace tw::loops
