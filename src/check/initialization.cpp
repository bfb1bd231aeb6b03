#include "check/initialization.h"

#include <algorithm>
#include <map>

#include "ir/operators.h"

namespace tw {
namespace {

bool runs_in(const Site& site, const Var& var) {
  return std::ranges::count(site.loops, var, &Site::Loop::var) > 0;
}

/// Whether a write that comes later in the text may come first: in an earlier iteration of a loop
/// whose first iterations may skip the read.
bool may_come_first(const Site& write, const Site& read, const Evaluator& names) {
  const auto changes = [&](const Expr& e) {
    return e.as<Load>() ||
           (e.as<Variable>() && runs_in(read, Var::from(e)) && runs_in(write, Var::from(e)));
  };
  const auto is_selective = [&](const Expr& e) { return depends_on(e, names, changes); };
  return !read.certain || std::ranges::any_of(read.guards, is_selective) ||
         std::ranges::any_of(read.loops,
                             [&](const Site::Loop& loop) { return is_selective(loop.extent); });
}

/// Whether a write has filled its whole buffer by the time of a read that follows it.
bool fills_before(const Site& write, const Site& read) {
  std::set<const void*> axes;
  for (int axis = 0; axis < write.buffer.rank(); ++axis) {
    const Expr& extent = write.buffer->shape[axis];
    const auto spans = [&](const Site::Loop& loop) {
      return write.indices[axis].same_as(loop.var) && equal(loop.extent, extent) &&
             !runs_in(read, loop.var);
    };
    if (!is_int(extent, 1) &&
        !(std::ranges::any_of(write.loops, spans) && axes.insert(write.indices[axis].id()).second))
      return false;
  }
  const auto runs = [&](const Site::Loop& loop) {
    return runs_in(read, loop.var) || as_int(loop.extent) > 0;
  };
  const auto holds = [&](const Expr& guard) {
    return std::ranges::any_of(read.guards, [&](const Expr& other) { return equal(guard, other); });
  };
  return write.use == Site::Use::Write && write.certain && write.threads.holds(read.threads) &&
         std::ranges::all_of(write.loops, runs) && std::ranges::all_of(write.guards, holds);
}

}  // namespace

void Initialization::follow(const std::vector<Site>& sites, bool in_order, const Evaluator& names) {
  std::map<Buffer, std::vector<const Site*>> writes;
  for (const Site& site : sites) {
    if (site.use == Site::Use::Write || site.use == Site::Use::Unknown)
      writes[site.buffer].push_back(&site);
  }
  for (const Site& site : sites) {
    const Buffer& buffer = site.buffer;
    if (buffer.in(Scope::Global) && !blank_.contains(buffer)) continue;
    const bool is_first = touched_.insert(buffer).second;
    if (site.use == Site::Use::Write || site.use == Site::Use::Unknown) continue;
    const std::vector<const Site*>& all = writes[buffer];
    const auto is_earlier = [&](const Site* write) {
      return (!in_order && write->threads != site.threads) || may_come_first(*write, site, names);
    };
    if (is_first && std::ranges::none_of(all, is_earlier)) {
      read_blank_[buffer] = site.loc;
      refutations_.emplace_back().refute(
          site.loc, "this ", site.use == Site::Use::Read ? "reads" : "updates", " '", buffer->name,
          "' before anything has been written to it; ",
          buffer.in(Scope::Global)
              ? "it starts uninitialised, so write it first, or have the caller pass it"
              : "begin with T.clear or T.fill");
      verdict_.refute(site.loc, refutations_.back().reason);
    }
    const auto fills = [&](const Site* write) {
      return write < &site && fills_before(*write, site);
    };
    if (verdict_.kind == Verdict::Kind::Proved && std::ranges::none_of(all, fills)) {
      verdict_.doubt(site.loc, "the part of '", buffer->name,
                     "' that this reads is not known to have been written");
    }
  }
}

}  // namespace tw
