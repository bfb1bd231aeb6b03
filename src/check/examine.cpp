#include "check/examine.h"

#include <algorithm>
#include <map>
#include <span>

#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "check/bounds.h"
#include "check/check.h"
#include "check/initialization.h"
#include "check/races.h"
#include "check/threads.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

constexpr int64_t kUsualTries = 1 << 9;
constexpr int64_t kThoroughTries = 1 << 17;

/// Makes a verdict of a check that throws.
void record(void (*check)(const Kernel&), const Kernel& kernel, Verdict& verdict) {
  try {
    check(kernel);
  } catch (const CompileError& error) {
    verdict.refute(error.loc(),
                   std::string_view(error.what()).substr(cat(error.loc(), ": ").size()));
  }
}

void examine_barriers(const Kernel& kernel, Verdict& verdict) {
  record(check_threads, kernel, verdict);
  for_each_stmt(kernel.body, [&](const Stmt& s) {
    if (s.as<Instruction>() && has_own_barriers(s))
      verdict.doubt(s.loc(), "whether this wait ends depends on how the program counts");
    if (is_cluster_barrier(s))
      verdict.doubt(s.loc(), "whether this barrier opens depends on the cluster's other blocks");
    if (is_instruction(s, Opcode::AwaitSignal))
      verdict.doubt(s.loc(), "whether this wait ends depends on other ranks");
  });
  for (const Stmt& region :
       Uniformity(kernel.body, {kernel.thread}).per_thread_parts(kernel.body)) {
    if (!region.as<Instruction>() &&
        (any_stmt(region, is_collective) || contains<Instruction>(region))) {
      verdict.doubt(region.loc(),
                    "threads meet within this, and it depends on data whether all come");
    }
  }
}

std::map<Buffer, std::vector<Site>> by_buffer(std::span<const Site> sites,
                                              bool (*wanted)(const Buffer&)) {
  std::map<Buffer, std::vector<Site>> result;
  for (const Site& site : sites) {
    if (wanted(site.buffer)) result[site.buffer].push_back(site);
  }
  return result;
}

/// Leaves out the reads of tensors that are not seen to reach one. A block may load its neighbour's
/// elements with the rest of a tile, and never use them.
std::vector<Site> without_idle_reads(std::vector<Site> sites, const Evaluator& names) {
  std::set<Expr, StructuralLess> stored;
  for (const Site& site : sites) {
    if (!site.buffer.in(Scope::Global) || !site.value) continue;
    depends_on(site.value, names, [&](const Expr& e) {
      if (e.as<Load>()) stored.insert(e);
      return false;
    });
  }
  std::erase_if(sites, [&](const Site& site) {
    return site.use == Site::Use::Read && !stored.contains(load(site.buffer, site.indices));
  });
  return sites;
}

void examine_blocks(const Kernel& kernel, const std::vector<Site>& sites,
                    std::optional<std::vector<Var>> sizes, Facts& facts, Evaluator& evaluator,
                    int64_t tries, Verdict& verdict) {
  const bool blocks_meet = !kernel.cluster.empty() || any_stmt(kernel.body, [](const Stmt& s) {
    return is_instruction(s, Opcode::GridSync) || is_instruction(s, Opcode::FenceMemory) ||
           is_communication(s) || s.as<Call>();
  });
  Rivals blocks = blocks_of(kernel, sites, evaluator);
  blocks.sizes = std::move(sizes);
  for (const auto& [buffer, uses] :
       by_buffer(sites, [](const Buffer& b) { return b.in(Scope::Global); })) {
    check_races(uses, blocks, facts, evaluator, blocks_meet ? 0 : tries, verdict);
    for (const Site& site : sites) {
      if (site.buffer != buffer && site.use != Site::Use::Read &&
          facts.may_alias(site.buffer, buffer))
        verdict.doubt(site.loc, "'", site.buffer->name, "' and '", buffer->name,
                      "' may be the same memory");
    }
  }
}

}  // namespace

Findings examine(const Function& whole, const std::vector<int>& outputs, Effort effort) {
  const Function function = with_peers(whole, true);
  const bool thorough = effort == Effort::Thorough;
  const int64_t tries = thorough ? kThoroughTries : kUsualTries;
  Assumptions assumptions;
  assumptions.distinct = true;
  Facts facts(function, assumptions);
  Evaluator evaluator(function.body);
  std::set<Buffer> blank;
  for (const int output : outputs) blank.insert(std::get<Buffer>(function.parameters.at(output)));
  for_each<Allocate>(function.body, [&](const Allocate& op) {
    if (!op.over && !op.buffer->is_all_memory && op.buffer->role == TeamRole::None)
      blank.insert(op.buffer);
  });
  // What a view or a pointer writes is not followed, nor what a loop of launches does.
  for_each<Allocate>(function.body, [&](const Allocate& op) {
    if (op.over) blank.erase(op.over);
  });
  for_each_stmt(function.body, [&](const Stmt& s) {
    if ((s.as<For>() && contains<Kernel>(s)) ||
        (s.as<Allocate>() && s.as<Allocate>()->buffer->is_all_memory))
      blank.clear();
  });
  Initialization initialization(blank);

  Findings findings;
  for_each<Kernel>(function.body, [&](const Kernel& kernel) {
    std::vector<Site> sites = sites_of(kernel);
    std::erase_if(sites, [&](const Site& site) {
      if (site.buffer->role == TeamRole::Window)
        findings.blocks_apart.doubt(site.loc,
                                    "other ranks take part, so run it in tw.comm.simulate");
      return site.buffer->role != TeamRole::None;
    });
    for (const Site& site : sites) check_bounds(site, facts, evaluator, tries, findings.in_bounds);
    initialization.follow(sites, !has_own_barriers(kernel.body), evaluator);
    for (auto first = sites.begin(), last = first; first != sites.end(); first = last) {
      last = std::find_if(first, sites.end(),
                          [&](const Site& site) { return site.parallel != first->parallel; });
      if (!first->parallel) continue;
      std::vector<Site> own(first, last);
      std::erase_if(own, [&](const Site& site) {
        return std::ranges::count(site.loops, site.parallel->vars[0], &Site::Loop::var) == 0;
      });
      for (const auto& [buffer, uses] :
           by_buffer(own, [](const Buffer& b) { return !b.in(Scope::Local); })) {
        check_races(uses, {first->parallel->vars, false}, facts, evaluator, tries,
                    findings.iterations_apart);
      }
    }
    examine_blocks(kernel, thorough ? sites : without_idle_reads(sites, evaluator),
                   thorough ? std::nullopt : std::optional(dynamic_sizes(function)), facts,
                   evaluator, tries, findings.blocks_apart);
    if (!thorough) return;
    record(check_kernel, kernel, findings.iterations_apart);
    examine_barriers(kernel, findings.barriers_open);
  });
  findings.initialized = initialization.verdict();
  findings.blank_reads = initialization.refutations();
  return findings;
}

}  // namespace tw
