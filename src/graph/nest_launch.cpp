#include <algorithm>

#include "graph/guards.h"
#include "graph/launch.h"
#include "graph/nest_program.h"

namespace tilewright::graph {
namespace {

struct NestForm {
  const NestProgram* program;
  tw::DType index;

  auto operator<=>(const NestForm&) const = default;
  Function write() const { return program->write(index); }
};

std::string name_for(const std::vector<std::string>& labels) {
  constexpr size_t kMostNamed = 4;
  return tw::join(std::span(labels).last(std::min(labels.size(), kMostNamed)), "_");
}

/// Whether all that it compares or adds up is small enough for int32, at these sizes.
bool fits_int32(const Terms& measures, const Sizes& sizes) {
  constexpr int64_t kLargest = 1 << 29;
  return std::ranges::all_of(
      measures, [&](const Term& size) { return std::abs(evaluate(size, sizes)) < kLargest; });
}

}  // namespace

Launch launch_of_nest(const Step& step, const Plan& plan, const ops::Processor& processor,
                      const Sizes& sizes) {
  Nest nest = coalesced(ordered(step.nest, sizes));
  Launch launch;
  std::vector<NestProgram::Parameter> tensors;
  const auto parameter_for = [&](BufferId buffer) {
    const auto place =
        std::ranges::find(launch.views, buffer, &View::buffer) - launch.views.begin();
    if (place == std::ssize(tensors)) {
      launch.views.push_back(flat_view(buffer, plan));
      tensors.push_back({plan.buffers[buffer].dtype, plan.buffers[buffer].span()});
    }
    return static_cast<BufferId>(place);
  };
  Rewriter renumber([&](const Term& term) {
    if (!term.is(Kind::Load)) return term;
    return Term(Kind::Load, term->dtype, parameter_for(static_cast<BufferId>(term->number)),
                term->operands);
  });
  nest.rewrite(renumber);
  for (Store& store : nest.stores) {
    if (store.mode != Store::Fail) store.buffer = parameter_for(store.buffer);
  }
  // A call runs where its first tensor is.
  if (tensors.empty()) parameter_for(plan.inputs.at(0));

  Terms measures = nest.terms();
  measures.push_back(nest.points());
  launch.scalars = terms_in(measures, Kind::Symbol);
  measures = terms_in(measures);
  std::erase_if(measures, [](const Term& term) { return !term.is_index(); });
  measures.push_back(nest.points());
  for (const auto& tensor : tensors) measures.push_back(tensor.span);
  std::erase_if(measures, [](const Term& size) {
    return terms_in({size}, Kind::Symbol).empty() && fits_int32({size}, {});
  });

  Terms spans;
  for (const auto& tensor : tensors) spans.push_back(tensor.span);
  const std::optional<Nest> guarded = with_guards(nest, spans);
  const NestProgram* program = interned(NestProgram{name_for(step.labels), guarded.value_or(nest),
                                                    tiling_for(nest, processor, sizes), tensors,
                                                    launch.scalars, guarded.has_value()});
  launch.run = [program, measures, rows = product_of(nest.kept)](
                   ops::Caller& caller, std::span<const tw::Argument> arguments, const Sizes& now) {
    if (evaluate(rows, now) == 0) return;
    ops::Call call(caller, {{"a tensor", arguments[0].tensor}});
    call.run_with(NestForm{program, fits_int32(measures, now) ? tw::DType::I32 : tw::DType::I64},
                  arguments);
  };
  return launch;
}

}  // namespace tilewright::graph
