#include "lower/blanks.h"

#include "analysis/roles.h"
#include "check/initialization.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

/// Each element cancels itself, so that the simulator still sees the read that is to blame.
Stmt cleared(const Buffer& fragment, const SourceLoc& read_at, Facts& facts) {
  Code code(read_at, facts);
  code.parallel(fragment.static_shape(), [&](const std::vector<Expr>& point) {
    const Expr element = load(fragment, point);
    const Expr bits =
        is_float(element.dtype()) ? bitcast(unsigned_like(element.dtype()), element) : element;
    code.store(fragment, point, bitcast(element.dtype(), bits ^ bits));
  });
  return code.finish();
}

}  // namespace

Stmt clear_blank_fragments(const Stmt& body, Facts& facts) {
  return rewrite<Kernel>(body, [&](const Kernel& kernel, const Stmt& s) {
    Initialization initialization({});
    initialization.follow(sites_of(kernel), !has_own_barriers(kernel.body), Evaluator(kernel.body));
    return rewrite<Allocate>(s, [&](const Allocate& op, const Stmt& self) {
      const auto read = initialization.read_blank().find(op.buffer);
      if (!op.buffer.in(Scope::Fragment) || read == initialization.read_blank().end()) return self;
      return block({self, cleared(op.buffer, read->second, facts)});
    });
  });
}

}  // namespace tw
