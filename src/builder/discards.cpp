#include "builder/discards.h"

#include <set>

#include "ir/traverse.h"

namespace tw {

Stmt discard_unused_results(const Stmt& body) {
  std::set<Buffer> unused;
  for_each<Call>(body, [&](const Call& op) {
    if (op.result) unused.insert(op.result);
  });
  if (unused.empty()) return body;
  const auto is_unused = [&](const Let& op) {
    return op.value.as<Load>() && unused.contains(op.value.as<Load>()->buffer);
  };
  for_each<Let>(body, [&](const Let& op) {
    if (is_unused(op) && uses(body, op.var)) unused.erase(op.value.as<Load>()->buffer);
  });
  return rewrite_stmts(body, [&](const Stmt& s) -> Stmt {
    if (const auto* op = s.as<Call>(); op && op->result && unused.contains(op->result))
      return {s.loc(), Call{op->function, op->arguments}};
    return s.as<Let>() && is_unused(*s.as<Let>()) ? Stmt() : s;
  });
}

}  // namespace tw
