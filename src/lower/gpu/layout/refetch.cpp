#include "lower/gpu/layout/refetch.h"

#include <algorithm>
#include <span>

#include "analysis/boxes.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "lower/gpu/layout/choose_layouts.h"
#include "lower/indexing.h"

namespace tw {
namespace {

/// A larger part of a tensor, or one that a serial loop uses, is better read in order, and turned
/// round in shared memory.
constexpr int64_t kMostElementsOfTensor = 1024;

/// The store of a loop that only fills a whole fragment from memory.
std::optional<Store> as_fetch(const Stmt& s) {
  const auto* loop = s.as<Parallel>();
  const std::optional<Store> store = loop ? as_one_store(loop->body) : std::nullopt;
  if (!store || !store->buffer.in(Scope::Fragment) ||
      shape_of(*loop) != store->buffer.static_shape() ||
      !equal(store->indices, {loop->vars.begin(), loop->vars.end()}))
    return std::nullopt;
  const auto* source =
      (store->value.as<Cast>() ? store->value.as<Cast>()->value : store->value).as<Load>();
  if (!source || std::ranges::any_of(source->indices, reads_memory)) return std::nullopt;
  const bool is_small = product(shape_of(*loop)) <= kMostElementsOfTensor;
  return source->buffer.in(Scope::Shared) || (has_bounds(source->buffer) && is_small)
             ? store
             : std::nullopt;
}

using Troubles = std::set<std::pair<Var, Buffer>>;  ///< A loop is known by its first variable.

Troubles troubles_in(const Stmt& body, const GpuEnv& env) {
  const std::vector<LoopUses> loops = survey_loops(body, env);
  const Layouts layouts = choose_layouts(body, loops, env);
  Troubles troubles;
  for (size_t i = 0; i < loops.size(); ++i) {
    for (const Use& use : loops[i].uses) {
      const FragmentLayout& held = layouts.fragments.at(use.fragment);
      if (!use.written &&
          service_for(loops[i], layouts.loops[i], use, held, env.facts).kind != Service::InPlace)
        troubles.emplace(loops[i].op->vars.front(), use.fragment);
    }
  }
  return troubles;
}

Stmt reading_source(const Stmt& loop, const Store& fetch, const Facts& facts) {
  return rewrite_exprs(loop, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || op->buffer != fetch.buffer || !can_prove(in_bounds(op->buffer, op->indices), facts))
      return e;
    Substitution point;
    for (size_t axis = 0; axis < op->indices.size(); ++axis)
      point[Var::from(fetch.indices[axis])] = cast(DType::I32, op->indices[axis]);
    return substitute(fetch.value, point);
  });
}

}  // namespace

Stmt refetch_fragments(const Stmt& body, const GpuEnv& env) {
  // Otherwise the memory may change at any time.
  const bool is_in_order = env.options.automatic_barriers && !contains<WarpRole>(body) &&
                           !is_scheduled_by_hand(body) && !env.communicates &&
                           env.kernel.cluster.empty();
  if (!is_in_order || !any_stmt(body, [](const Stmt& s) { return as_fetch(s).has_value(); }))
    return body;
  const Troubles troubles = troubles_in(body, env);
  if (troubles.empty()) return body;
  const Stmt result = rewrite<Block>(body, [&](const Block&, const Stmt& whole) {
    std::vector<Stmt> stmts = statements(whole);
    for (size_t first = 0; first < stmts.size(); ++first) {
      const std::optional<Store> fetch = as_fetch(stmts[first]);
      if (!fetch) continue;
      const Buffer source = *effects_of(fetch->value).reads.begin();
      for (Stmt& s : std::span(stmts).subspan(first + 1)) {
        const std::set<Buffer> written = effects_of(s).writes;
        if (written.contains(fetch->buffer) || env.facts.may_alias(written, source) ||
            contains<Instruction>(s) || any_stmt(s, may_talk_to_other_blocks))
          break;
        if (source.in(Scope::Global) && !s.as<Parallel>()) continue;
        s = rewrite<Parallel>(s, [&](const Parallel& loop, const Stmt& self) {
          return troubles.contains({loop.vars.front(), fetch->buffer})
                     ? reading_source(self, *fetch, env.facts)
                     : self;
        });
      }
    }
    return block(stmts);
  });
  return simplify(result, env.facts);
}

}  // namespace tw
