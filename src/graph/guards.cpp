#include "graph/guards.h"

namespace tilewright::graph {
std::optional<Nest> with_guards(Nest nest, const Terms& spans) {
  const Terms roots = nest.terms(), terms = terms_in(roots);
  if (!terms_in(terms_in(roots, Kind::IsNegative), Kind::Load).empty()) return std::nullopt;
  TermMap<Term> needs;
  const Term always = number(tw::DType::Bool, 1);
  for (const Term& root : roots) needs[root] = always;
  Rewriter guard;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    const Term need = term->is(Kind::Fold) ? always : needs.at(*term);
    const bool chooses = term->is(Kind::Select) && tests_indices((*term)[0]);
    for (size_t i = 0; i < (*term)->operands.size(); ++i) {
      Term own = need;
      if (chooses && i > 0)
        own = binary(tw::BinaryOp::And, need,
                     i == 1 ? (*term)[0] : unary(tw::UnaryOp::Not, (*term)[0]));
      Term& so_far = needs.try_emplace((*term)[i], own).first->second;
      if (so_far != own) so_far = binary(tw::BinaryOp::Or, so_far, own);
    }
  }
  for (const Term& load : terms) {
    if (!load.is(Kind::Load) || is_within(load[0], spans.at(load->number))) continue;
    if (load->axes <= kKeptAxes && needs.at(load)->axes > kKeptAxes) return std::nullopt;
    guard.replace(load, {Kind::Load, load->dtype, load->number, {guard(load[0]), needs.at(load)}});
  }
  nest.rewrite(guard);
  return nest;
}

}  // namespace tilewright::graph
