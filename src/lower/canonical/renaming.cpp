#include "analysis/dependence_graph.h"

#include <algorithm>
#include "analysis/linear.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "lower/canonical/canonical.h"

namespace tw {
namespace {

/// The buffers that instructions and foreign code use, at times that the text may not show.
std::set<Buffer> lent_out(const Stmt& body) {
  std::set<Buffer> buffers;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Instruction>() || s.as<Call>()) buffers.merge(effects_of(s).touched());
  });
  for_each_expr(body, [&](const Expr& e) {
    if (const auto* op = e.as<Address>()) buffers.insert(op->buffer);
  });
  return buffers;
}

/// `stmts` with a name for each value of a variable, if they alone set it, and before any use.
std::optional<std::vector<Stmt>> with_names(std::vector<Stmt> stmts, const Buffer& variable) {
  Expr latest;
  for (Stmt& s : stmts) {
    const Effects effects = effects_of(s);
    const bool sets = s.as<Store>() && s.as<Store>()->buffer == variable;
    if ((effects.writes.contains(variable) && !sets) ||
        (effects.reads.contains(variable) && !latest))
      return std::nullopt;
    if (effects.reads.contains(variable)) {
      s = rewrite_exprs(s, [&](const Expr& e) {
        return e.as<Load>() && e.as<Load>()->buffer == variable ? latest : e;
      });
    }
    if (!sets) continue;
    const Var name(variable->name, variable->dtype);
    s = {s.loc(), Let{name, s.as<Store>()->value}};
    latest = name;
  }
  return stmts;
}

/// A variable's arithmetic wraps, by way of uint32. This undoes that where it turns out not to.
class Unwrapper final : public Mutator {
 public:
  explicit Unwrapper(Facts& facts) : facts_(facts) {}

  Stmt mutate(const Stmt& s) override {
    Stmt result = mutate_children(s);
    if (const auto* let = result.as<Let>()) facts_.define(let->var, let->value);
    return result;
  }

  Expr mutate(const Expr& e) override {
    Expr result = mutate_children(e);
    const auto* op = result.as<Cast>();
    if (!op || e.type() != DType::I32 || op->value.dtype() != DType::U32) return result;
    const Expr exact = as_signed(op->value);
    return exact ? exact : result;
  }

 private:
  Expr as_signed(const Expr& e) const {
    if (const auto value = as_int(e)) return i32(static_cast<int32_t>(*value));
    if (const auto* op = e.as<Cast>()) return op->value.type() == DType::I32 ? op->value : Expr();
    const auto* op = e.as<Binary>();
    if (!op || (op->op != BinaryOp::Add && op->op != BinaryOp::Sub && op->op != BinaryOp::Mul))
      return {};
    const Expr a = as_signed(op->a);
    const Expr b = as_signed(op->b);
    // With room to spare, so that later passes may reorder the terms.
    constexpr int64_t kSafe = 1 << 28;
    const bool fits = a && b &&
                      facts_.range(binary(op->op, cast(DType::I64, a), cast(DType::I64, b)))
                          .within(-kSafe, kSafe) &&
                      facts_.range(a).within(-kSafe, kSafe);
    return fits ? binary(op->op, a, b) : Expr();
  }

  Facts& facts_;
};

}  // namespace

Stmt name_variables(const Stmt& body, const Env& env) {
  std::set<Buffer> unfit = lent_out(body);
  for (const Access& access : accesses_in(body)) {
    if (!is_int(access.indices.front(), 0)) unfit.insert(access.buffer);
  }
  const Stmt named = rewrite<Block>(body, [&](const Block& op, const Stmt& self) {
    std::vector<Stmt> stmts = op.stmts;
    for (const Stmt& s : op.stmts) {
      const Buffer buffer = s.as<Allocate>() ? s.as<Allocate>()->buffer : Buffer();
      if (buffer && buffer.in(Scope::Local) && buffer.rank() == 1 && buffer.storage_size() == 1 &&
          is_index_type(buffer->dtype) && !unfit.contains(buffer))
        stmts = with_names(stmts, buffer).value_or(stmts);
    }
    return std::ranges::equal(stmts, op.stmts, &Stmt::same_as) ? self : block(stmts);
  });
  return named.same_as(body) ? body : simplify(Unwrapper(env.facts).mutate(named), env.facts);
}

Stmt drop_dead_copies(const Stmt& body, const Env& env) {
  if (contains<WarpRole>(body) || !env.options.automatic_barriers || is_scheduled_by_hand(body))
    return body;
  const std::set<Buffer> lent = lent_out(body);
  return rewrite<Block>(body, [&](const Block& op, const Stmt& self) {
    std::vector<Stmt> stmts = op.stmts;
    for (auto s = stmts.begin(); s != stmts.end(); ++s) {
      const Buffer tile = s->as<Copy>() ? s->as<Copy>()->destination.buffer : Buffer();
      if (!tile || !tile.in(Scope::Shared) || tile->escapes || tile->is_pinned ||
          lent.contains(tile))
        continue;
      const auto next = std::find_if(s + 1, stmts.end(), [&](const Stmt& later) {
        return jumps_out(later) || effects_of(later).touches(tile);
      });
      if (next != stmts.end() && next->as<Copy>() &&
          DependenceGraph(*next, env.facts).starts_afresh(tile))
        *s = {};
    }
    return std::ranges::equal(stmts, op.stmts, &Stmt::same_as) ? self : block(stmts);
  });
}

Stmt rename_tiles(const Stmt& body, const Env& env) {
  if (!env.options.automatic_barriers || is_scheduled_by_hand(body)) return body;
  const std::set<Buffer> lent = lent_out(body);
  // In a pipeline, one more tile that is loaded would take memory of its own.
  const bool has_pipeline =
      any_stmt(body, [](const Stmt& s) { return s.as<For>() && s.as<For>()->stages > 0; });
  std::vector<Stmt> stmts = statements(body);
  std::set<Buffer> used;
  BufferMap renamed;
  for (Stmt& s : stmts) {
    if (!renamed.empty()) s = replace_buffers(s, renamed);
    const bool loads = s.as<Copy>() && s.as<Copy>()->source.buffer.in(Scope::Global);
    for (const Buffer& tile : effects_of(s).writes) {
      if (!used.contains(tile) || (loads && has_pipeline) ||
          !DependenceGraph(s, env.facts).starts_afresh(tile))
        continue;
      const Buffer twin(*tile);
      for (auto& [first, latest] : renamed) latest = latest == tile ? twin : latest;
      renamed[tile] = twin;
      s = block({{s.loc(), Allocate{twin}}, replace_buffers(s, {{tile, twin}})});
    }
    for_each<Copy>(s, [&](const Copy& copy) {
      for (const Buffer& tile : {copy.source.buffer, copy.destination.buffer}) {
        if (tile.in(Scope::Shared) && !tile->escapes && !tile->is_pinned &&
            !tile->ordered_by_hand && !lent.contains(tile))
          used.insert(tile);
      }
    });
  }
  return block(stmts);
}

}  // namespace tw
