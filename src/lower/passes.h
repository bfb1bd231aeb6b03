#pragma once

#include <functional>
#include <type_traits>

#include "analysis/verify.h"
#include "lower/env.h"

namespace tw {

/// A row of a target's table of passes. `E` is the target's kind of Env.
template <class E>
struct Pass {
  /// A pass that changes more than the body takes and gives a Kernel, and any other a Stmt. After
  /// that it takes what it needs of an Env and a Report, or only the Facts.
  template <class F>
  Pass(std::string_view name, F f, Indexing leaves = Indexing::ByAxis)
      : name(name), leaves(leaves), run([f](Kernel kernel, const E& env, Report& report) {
          if constexpr (std::is_invocable_v<F, Kernel, const E&, Report&>) {
            kernel = f(kernel, env, report);
          } else if constexpr (std::is_invocable_v<F, Kernel, const E&>) {
            kernel = f(kernel, env);
          } else if constexpr (std::is_invocable_v<F, Stmt, const E&, Report&>) {
            kernel.body = f(kernel.body, env, report);
          } else if constexpr (std::is_invocable_v<F, Stmt, const E&>) {
            kernel.body = f(kernel.body, env);
          } else if constexpr (std::is_invocable_v<F, Stmt, Facts&>) {
            kernel.body = f(kernel.body, env.facts);
          } else {
            kernel.body = f(kernel.body);
          }
          return kernel;
        }) {}

  std::string_view name;
  Indexing leaves;
  std::function<Kernel(Kernel, const E&, Report&)> run;
};

template <class E, class Target>
E env_of(const Kernel& kernel, const Env& first, const Target& target) {
  E env{Env(first, kernel, first.options), target};
  env.facts.learn({env.loc, kernel});
  return env;
}

/// Shows and verifies what a pass has made, if the options ask.
void inspect(std::string_view pass, const Kernel& kernel, Indexing indexing, const Env& env);

template <class E, class Target>
Kernel run_passes(const std::vector<Pass<E>>& passes, const Env& first, const Target& target,
                  Report& report) {
  Kernel kernel = first.kernel;
  for (const Pass<E>& pass : passes) {
    kernel = pass.run(kernel, env_of<E>(kernel, first, target), report);
    inspect(pass.name, kernel, pass.leaves, first);
  }
  return kernel;
}

/// A Launch whose body is finished, after the host's statements that it needs.
Stmt make_launch(const Stmt& host, Launch launch, const Env& env);

/// Replaces each Kernel by what `lower_kernel` makes of it with `make_launch`.
Lowered lower_kernels(const Function& function, const Assumptions& assumptions,
                      const Options& options,
                      const std::function<Stmt(const Env&, Report&)>& lower_kernel);

}  // namespace tw
