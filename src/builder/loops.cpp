#include "builder/loops.h"

#include "ir/operators.h"

namespace tw {

Stmt loop_over(const std::vector<int64_t>& shape, bool collective, const SourceLoc& loc,
               const std::function<Stmt(const std::vector<Expr>&)>& body) {
  std::vector<Var> vars;
  while (vars.size() < shape.size()) vars.emplace_back("i");
  Stmt nest = body({vars.begin(), vars.end()});
  if (collective) return {loc, Parallel{vars, i32s(shape), nest}};
  for (size_t axis = vars.size(); axis-- > 0;)
    nest = {loc, For{vars[axis], i32(shape[axis]), nest, LoopKind::Unrolled}};
  return nest;
}

Stmt element_by_element(const Stmt& s) {
  const auto* copy = s.as<Copy>();
  if (copy && copy->cluster_mask != 0) {
    throw CompileError(s.loc(), "TMA cannot multicast '", copy->source.buffer->name, "' into '",
                       copy->destination.buffer->name,
                       "', since one of them is a view, or has "
                       "4-bit elements, a safe value or a layout of its own");
  }
  const Region& to = copy ? copy->destination : s.as<Fill>()->destination;
  const Stmt loop = loop_over(
      to.shape, !to.buffer.in(Scope::Local), s.loc(), [&](const std::vector<Expr>& i) -> Stmt {
        const Expr value =
            copy ? load(copy->source.buffer, copy->source.at(i)) : s.as<Fill>()->value;
        return {s.loc(), Store{to.buffer, to.at(i), cast(to.buffer->dtype, value)}};
      });
  // Any of the threads may be the one to say that the copy is done.
  return copy && copy->barrier ? block({loop, {s.loc(), Instruction{Opcode::BarrierSync}}}) : loop;
}

}  // namespace tw
