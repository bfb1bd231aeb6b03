#include "ir/function.h"

#include <set>

#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {

std::vector<Var> dynamic_sizes(const Function& function) {
  std::set<Var> seen;
  for (const Var& var : world().all()) seen.insert(var);
  for (const Parameter& parameter : function.parameters) {
    if (const auto* scalar = std::get_if<Var>(&parameter)) seen.insert(*scalar);
  }
  std::vector<Var> sizes;
  const auto collect = [&](const Expr& e) {
    if (e.as<Variable>() && seen.insert(Var::from(e)).second) sizes.push_back(Var::from(e));
  };
  for (const Parameter& parameter : function.parameters) {
    if (const auto* tensor = std::get_if<Buffer>(&parameter)) {
      for (const Expr& extent : (*tensor)->shape) for_each_expr(extent, collect);
      for (const Expr& stride : (*tensor)->strides) for_each_expr(stride, collect);
    }
  }
  return sizes;
}

}  // namespace tw
