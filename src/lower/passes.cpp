#include "lower/passes.h"

#include <algorithm>
#include <cctype>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/arithmetic.h"
#include "lower/blanks.h"
#include "lower/canonical/canonical.h"
#include "lower/literals.h"
#include "lower/overflow.h"

namespace tw {
namespace {

/// The variables and tensors that a launch's body uses and does not define: tensor maps first,
/// since they are the most aligned, and otherwise in order of use.
std::vector<Parameter> closure_of(const Launch& launch) {
  struct Finder final : Visitor {
    std::set<const void*> known;
    std::vector<Parameter> found;

    void visit(const Buffer& buffer) override {
      if (known.insert(buffer.id()).second) found.emplace_back(buffer);
    }
    void visit(const Expr& e) override {
      if (e.as<Variable>() && known.insert(e.id()).second) found.emplace_back(Var::from(e));
      visit_children(e);
    }
    void visit(const Stmt& s) override {
      if (const auto* op = s.as<Let>()) known.insert(op->var.id());
      if (const auto* op = s.as<For>()) known.insert(op->var.id());
      if (const auto* op = s.as<Allocate>()) known.insert(op->buffer.id());
      visit_children(s);
    }
  } finder;
  finder.known = {launch.block.id(), launch.block_count.id(), launch.thread.id()};
  finder.visit(launch.body);
  std::stable_partition(finder.found.begin(), finder.found.end(), [](const Parameter& parameter) {
    const auto* var = std::get_if<Var>(&parameter);
    return var && var->dtype() == DType::TensorMap;
  });
  return finder.found;
}

/// The suffix keeps a symbol clear of keywords and of the C library.
std::string symbol_for(const std::string& function, int index) {
  std::string name;
  for (const char c : function) {
    const bool plain = static_cast<unsigned char>(c) < 128 && std::isalnum(c) != 0;
    if (plain || !name.empty()) name += plain ? c : '_';
  }
  if (name.empty() || std::isdigit(name.front()) != 0) name.insert(0, "tile");
  return cat(name, "_kernel", index == 0 ? "" : text(index));
}

/// Whether no buffer that a kernel writes overlaps another of its parameters.
bool has_distinct_buffers(const Env& env) {
  const Effects effects = effects_of(env.kernel.body);
  return env.facts.tensors_are_distinct() && !env.communicates &&
         std::ranges::all_of(effects.reads, [&](const Buffer& read) {
           return effects.writes.contains(read) || !env.facts.may_alias(effects.writes, read);
         });
}

}  // namespace

void inspect(std::string_view pass, const Kernel& kernel, Indexing indexing, const Env& env) {
  if (env.options.observer) env.options.observer(pass, {env.loc, kernel});
  if (!env.options.verify) return;
  try {
    verify({env.loc, kernel}, indexing);
  } catch (const InternalError& error) {
    throw InternalError("the pass '", pass, "' broke the IR: ", error.what());
  }
}

Stmt make_launch(const Stmt& host, Launch launch, const Env& env) {
  env.facts.learn(launch.body);
  launch.body = lower_arithmetic(launch.body, env.facts);
  launch.parameters = closure_of(launch);
  launch.sources = env.kernel.sources;
  launch.communicates = env.communicates;
  launch.uses_library = env.uses_library;
  return block({host, {env.loc, std::move(launch)}});
}

Lowered lower_kernels(const Function& function, const Assumptions& assumptions,
                      const Options& options,
                      const std::function<Stmt(const Env&, Report&)>& lower_kernel) {
  if (options.verify) verify(function);
  Function settled = with_peers(function, assumptions.is_mapped);
  settled.body = replace_counters(settled.body);
  settled.body = rule_out_overflow(settled, assumptions);
  settled.body = widen_literals(settled.body);
  Facts facts(settled, assumptions);
  const Stmt body = simplify(clear_blank_fragments(settled.body, facts), facts);
  facts.learn(body);
  facts.learn_variables(body);

  Lowered lowered{function, {}};
  Report report(lowered, options.explains);
  std::map<Buffer, int> readers;
  for_each<Kernel>(body, [&](const Kernel& kernel) {
    for (const Buffer& input : effects_of(kernel.body).reads) ++readers[input];
  });
  int count = 0;
  lowered.function.body = rewrite<Kernel>(body, [&](const Kernel& kernel, const Stmt& s) {
    const auto empty = [&](const Expr& extent) { return facts.range(extent).max <= 0; };
    if (!kernel.body || std::ranges::any_of(kernel.grid, empty)) return Stmt();
    const Env env(kernel, s.loc(), facts, options, assumptions.is_mapped);
    inspect("input", kernel, Indexing::ByAxis, env);
    std::vector<Stmt> stmts = statements(lower_kernel(env, report));
    Launch launch = *stmts.back().as<Launch>();
    launch.name = symbol_for(function.name, count++);
    launch.distinct_buffers = has_distinct_buffers(env);
    std::erase_if(launch.streamed, [&](const Buffer& input) { return readers[input] > 1; });
    stmts.back() = {s.loc(), std::move(launch)};
    if (options.observer) options.observer("launch", block(stmts));
    return block(stmts);
  });
  if (options.verify) verify(lowered.function);
  return lowered;
}

}  // namespace tw
