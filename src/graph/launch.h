#pragma once

#include <mutex>

#include "graph/plan.h"

/// A step of a plan, as a call of a tile program.
namespace tilewright::graph {

struct Launch {
  /// Its arguments: these tensors, and then the scalars.
  std::vector<View> views{};
  Terms scalars{};
  std::function<void(ops::Caller&, std::span<const tw::Argument>, const Sizes&)> run{};
};

Launch launch_of_nest(const Step& step, const Plan& plan, const ops::Processor& processor,
                      const Sizes& sizes);
Launch launch_of_operation(const Step& step, const Plan& plan);

inline View flat_view(BufferId buffer, const Plan& plan) {
  return {buffer, 0, {plan.buffers[buffer].span()}, {1}};
}

/// The one copy of a program's form, which lasts as long as its kernels do. Equal steps of any
/// graphs share those.
template <class Form>
const Form* interned(Form form) {
  static std::mutex mutex;
  static auto& known = *new std::set<Form>;
  const std::lock_guard lock(mutex);
  return &*known.insert(std::move(form)).first;
}

}  // namespace tilewright::graph
