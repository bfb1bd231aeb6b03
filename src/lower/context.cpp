#include "lower/context.h"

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

}  // namespace

Stmt Context::after(std::string_view pass, Stmt result, Indexing indexing) {
  if (options.observer) options.observer(pass, result);
  if (options.verify) {
    try {
      verify(result, indexing);
    } catch (const InternalError& error) {
      throw InternalError("the pass '", pass, "' broke the IR: ", error.what());
    }
  }
  facts.learn(result);
  return result;
}

Stmt make_launch(Launch launch, Context& context) {
  context.facts.learn(launch.body);
  launch.body = lower_arithmetic(launch.body, context.facts);
  launch.parameters = closure_of(launch);
  launch.sources = context.kernel.sources;
  launch.communicates = context.communicates;
  launch.uses_library = context.uses_library;
  launch.distinct_buffers = context.facts.tensors_are_distinct() && !launch.communicates;
  const Effects effects = effects_of(context.kernel.body);
  for (const Buffer& read : effects.reads) {
    launch.distinct_buffers &=
        effects.writes.contains(read) || !context.facts.may_alias(effects.writes, read);
  }
  std::vector<Stmt> stmts = context.host;
  stmts.emplace_back(context.loc, std::move(launch));
  Stmt result = block(stmts);
  if (context.options.observer) context.options.observer("launch", result);
  return result;
}

Lowered lower_kernels(const Function& function, const Assumptions& assumptions,
                      const Options& options,
                      const std::function<Stmt(Context&, const std::string&)>& lower_kernel) {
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
  int count = 0;
  lowered.function.body = rewrite<Kernel>(body, [&](const Kernel& kernel, const Stmt& s) {
    const auto empty = [&](const Expr& extent) { return facts.range(extent).max <= 0; };
    if (!kernel.body || std::ranges::any_of(kernel.grid, empty)) return Stmt();
    const bool communicates = any_stmt(kernel.body, is_communication);
    Context context{options, kernel,       s.loc(),
                    facts,   communicates, communicates && !assumptions.is_mapped};
    Stmt launch = lower_kernel(context, symbol_for(function.name, count++));
    lowered.remarks.insert(lowered.remarks.end(), context.remarks.begin(), context.remarks.end());
    lowered.decisions.insert(lowered.decisions.end(), context.decisions.begin(),
                             context.decisions.end());
    lowered.tiles.insert(lowered.tiles.end(), context.tiles.begin(), context.tiles.end());
    return launch;
  });
  if (options.verify) verify(lowered.function);
  return lowered;
}

}  // namespace tw
