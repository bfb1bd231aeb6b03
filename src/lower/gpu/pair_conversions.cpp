#include "lower/gpu/pair_conversions.h"

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {

Stmt pair_conversions(const Stmt& body, Facts& facts) {
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    const auto* store = loop.body.as<Store>();
    if (loop.loop_kind != LoopKind::Unrolled || !store || !store->buffer.in(Scope::Local) ||
        store->buffer.rank() != 1 || !is_narrow_float(store->buffer->dtype) ||
        bytes(store->buffer->dtype) != 2 || effects_of(loop.body).reads.contains(store->buffer)) {
      return s;
    }
    const auto* narrowing = store->value.as<Cast>();
    const int64_t count = as_int(loop.extent).value_or(1);
    const Expr first = without_unit_term(store->indices[0], loop.var);
    if (!narrowing || narrowing->value.type() != DType::F32 || count % 2 != 0 || !first ||
        !facts.divides(2, first) || loop.var.type() != DType::I32 || first.type() != DType::I32) {
      return s;
    }

    Code code(s.loc(), facts);
    code.unrolled(loop.var.name(), count / 2, [&](const Var& i) {
      const Buffer pair = code.local("pair", DType::F32, 2);
      for (const int half : {0, 1}) {
        code.store(pair, {i32(half)}, substitute(narrowing->value, {{loop.var, i * 2 + half}}));
      }
      code.store(store->buffer, {first + i * 2}, load(pair, {i32(0)}, 2));
    });
    return code.finish();
  });
}

}  // namespace tw
