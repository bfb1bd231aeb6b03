#include "loops/automatic/profile.h"

#include <algorithm>

#include "analysis/linear.h"
#include "loops/commands/names.h"

namespace tw::loops {
namespace {

constexpr int64_t kUsualSize = 1024, kUsualRow = 16;

// For each access: to the next element, to one nearby, and to another cache line.
constexpr double kAdjacent = 1, kNear = 3, kFar = 8;

double stride_cost(const Access& access, const Var& var) {
  std::vector<Expr> indices = access.indices;
  while (indices.size() > 1 && is_int(indices.back(), 0) &&
         is_int(access.buffer->shape[indices.size() - 1], 1))
    indices.pop_back();
  const Expr last = indices.back();
  indices.pop_back();
  if (std::ranges::any_of(indices, [&](const Expr& index) { return uses(index, var); }))
    return kFar;
  if (!uses(last, var)) return 0;
  return without_unit_term(last, var) ? kAdjacent : is_affine(last) ? kNear : kFar;
}

int64_t extent_of(const Nest& nest, Span body, const Loop& loop) {
  if (loop.bound) return kUsualRow;
  int64_t extent = 1;
  for (const Statement& s : nest[body]) {
    const auto least = s.domain.least(loop.var);
    const auto greatest = s.domain.greatest(loop.var);
    extent = std::max(extent, least && greatest ? *greatest - *least + 1 : kUsualSize);
  }
  return extent;
}

}  // namespace

Band::Band(const Nest& nest, Span outermost) : body(outermost) {
  for (std::vector<Span> next = nest.children(body); next.size() == 1 && next[0].depth > body.depth;
       next = nest.children(body))
    body = next[0];
  is_innermost = std::ranges::all_of(
      nest[body], [&](const Statement& s) { return s.loops.size() == body.depth; });

  const size_t top = outermost.depth - 1;
  const Statement& first = nest.statements[body.first];
  for (size_t depth = top; depth < body.depth; ++depth) {
    const Loop& loop = first.loops[depth];
    loops.push_back({loop.var, qualified(first, depth),
                     loop.bound ? Profile::Serial : Profile::Free, extent_of(nest, body, loop), 0});
  }
  for (const Statement& s : nest[body]) {
    for (const Access& access : accesses_of(s)) {
      for (Profile& loop : loops) loop.cost += stride_cost(access, loop.var);
    }
    const Statement twin = twin_of(s);
    for (const Statement& other : nest[body]) {
      for (const Profile::Kind kind : {Profile::Serial, Profile::Summing}) {
        if (kind == Profile::Summing && !s.reduction) continue;
        const Set pairs =
            conflicts(other, twin, kind == Profile::Summing) & same_iteration(other, twin, top);
        for (size_t i = 0; i < loops.size(); ++i) {
          if (loops[i].kind < kind &&
              !(pairs & ne(loops[i].var, twin.loops[top + i].var)).is_empty())
            loops[i].kind = kind;
        }
      }
    }
  }
}

std::vector<Profile> Band::of_kind(Profile::Kind kind) const {
  std::vector<Profile> some = loops;
  std::erase_if(some, [&](const Profile& loop) { return loop.kind != kind; });
  return some;
}

double Band::iterations() const {
  double all = 1;
  for (const Profile& loop : loops) all *= static_cast<double>(loop.extent);
  return all;
}

std::vector<std::string> names_of(const std::vector<Profile>& loops, std::string_view suffix) {
  std::vector<std::string> names;
  for (const Profile& loop : loops) names.push_back(cat(loop.name, suffix));
  return names;
}

bool attempt(Schedule& schedule, const std::function<void(Schedule&)>& commands) {
  Schedule trial = schedule;
  try {
    commands(trial);
  } catch (const CompileError&) {
    return false;
  } catch (const std::invalid_argument&) {
    return false;
  }
  schedule = std::move(trial);
  return true;
}

void put_in_order(Schedule& schedule, const std::vector<std::string>& loops) {
  bool is_so = true;
  for_each_chain(schedule.nest(), loops,
                 [&](const Chain& chain) { is_so &= std::ranges::is_sorted(chain.depths); });
  if (!is_so) schedule.reorder(loops);
}

}  // namespace tw::loops
