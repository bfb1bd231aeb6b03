#include "lower/cpu/reductions.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/intrinsics.h"
#include "lower/elementwise.h"

namespace tw {
namespace {

/// Several vectors' worth, so that consecutive additions do not wait for each other.
constexpr int64_t kPartials = 32;

bool is_private(const Update& op) { return !op.buffer.in(Scope::Global); }

/// `op` for a partial result. The least or greatest so far is never NaN, which saves a test.
Expr combine(BinaryOp op, const Expr& partial, const Expr& value) {
  if (op != BinaryOp::Min && op != BinaryOp::Max) return binary(op, partial, value);
  return select(op == BinaryOp::Min ? lt(value, partial) : lt(partial, value), value, partial);
}

/// The last axis of a Parallel, as loops of its own.
class Row {
 public:
  Row(const Var& var, const Expr& extent, const Stmt& body, const CpuTarget& target, Facts& facts)
      : var_(var),
        extent_(extent),
        body_(body),
        vector_bytes_(target.vector_bytes),
        code_(body.loc(), facts) {
    for_each<Let>(body, [&](const Let& op) { inner_.insert(op.var.id()); });
    for_each<For>(body, [&](const For& op) { inner_.insert(op.var.id()); });
  }

  Stmt lower() {
    std::vector<Update> gathered;
    bool collides = false;
    for_each<Update>(body_, [&](const Update& op) {
      if (!is_private(op)) return;
      if (is_fixed(op)) gathered.push_back(op);
      collides |= !is_fixed(op) && !is_own(op);
    });
    const auto count = as_int(extent_);
    if (collides || (!gathered.empty() && !count)) {
      code_.add(For{var_, extent_, body_});
    } else if (gathered.empty()) {
      code_.add(For{var_, extent_, body_, LoopKind::Vectorized});
    } else {
      gather(*count);
    }
    return code_.finish();
  }

 private:
  bool is_known_before(const Expr& index) const {
    return !any_expr(index, [&](const Expr& e) {
      return e.same_as(var_) || e.as<Load>() || inner_.contains(e.id());
    });
  }

  /// All iterations update one element, and do nothing else with its buffer.
  bool is_fixed(const Update& op) const {
    return !op.previous && op.kind == UpdateKind::Combine && only_access(op) &&
           std::ranges::all_of(op.indices,
                               [&](const Expr& index) { return is_known_before(index); });
  }

  /// Each iteration updates an element of its own.
  bool is_own(const Update& op) const {
    return only_access(op) && std::ranges::any_of(op.indices, [&](const Expr& index) {
             const Expr rest = without_unit_term(index, var_);
             return rest && is_known_before(rest);
           });
  }

  bool only_access(const Update& op) const {
    return std::ranges::count(accesses_in(body_), op.buffer, &Access::buffer) == 1;
  }

  void gather(int64_t count) {
    const int64_t lanes = std::min(count, kPartials);
    const Var lane("lane");
    std::vector<std::pair<Update, Buffer>> partials;
    const Stmt body = rewrite<Update>(body_, [&](const Update& op, const Stmt& s) {
      if (!is_private(op) || !is_fixed(op)) return s;
      const Buffer partial = code_.local(op.buffer->name + "_partial", op.buffer->dtype, lanes);
      code_.loop("lane", i32(lanes), LoopKind::Vectorized, [&](const Var& i) {
        code_.store(partial, {i}, identity_of(op.op, partial->dtype));
      });
      partials.emplace_back(op, partial);
      return code_.capture([&] {
        const Var value = code_.let("value", op.value);
        code_.store(partial, {lane}, combine(op.op, load(partial, {lane}), value));
      });
    });

    const auto run = [&](const Expr& first, int64_t length) {
      code_.loop("lane", i32(length), LoopKind::Vectorized, [&](const Var& i) {
        code_.add(substitute(clone(body), {{var_, first + i}, {lane, i}}));
      });
    };
    code_.loop("run", i32(count / lanes), LoopKind::Serial,
               [&](const Var& i) { run(i * lanes, lanes); });
    run(i32(count / lanes * lanes), count % lanes);

    for (const auto& [update, partial] : partials) fold(update, partial, lanes);
  }

  /// Combines the partial results, half of them at a time.
  void fold(Update update, const Buffer& partial, int64_t live) {
    const DType dtype = partial->dtype;
    const int lanes = vector_bytes_ / bytes(dtype);
    const bool fits_a_vector = dtype == DType::F32 || dtype == DType::F64;
    for (; live > 1 && !(fits_a_vector && live == lanes); live -= live / 2) {
      code_.loop("lane", i32(live / 2), LoopKind::Vectorized, [&](const Var& i) {
        code_.store(partial, {i},
                    combine(update.op, load(partial, {i}), load(partial, {i + (live - live / 2)})));
      });
    }
    update.value = live == 1 ? value_of(partial)
                             : across_lanes(code_, update.op, load(partial, {i32(0)}, lanes));
    // The loop may have reached the update under a condition that kept its index in bounds.
    code_.when(in_bounds(update.buffer, update.indices), [&] { code_.add(update); });
  }

  Var var_;
  Expr extent_;
  Stmt body_;
  int vector_bytes_;
  Code code_;
  std::set<const void*> inner_;
};

}  // namespace

Stmt lower_private_updates(const Stmt& body, const CpuEnv& env) {
  const Stmt split = rewrite<Parallel>(body, [&](const Parallel& loop, const Stmt& s) -> Stmt {
    if (!any_stmt(s, [](const Stmt& part) {
          return part.as<Update>() && is_private(*part.as<Update>());
        }))
      return s;
    Stmt nest =
        Row(loop.vars.back(), loop.extents.back(), loop.body, env.target, env.facts).lower();
    for (size_t axis = loop.vars.size() - 1; axis-- > 0;)
      nest = {s.loc(), For{loop.vars[axis], loop.extents[axis], nest}};
    return nest;
  });
  return rewrite<Update>(split, [](const Update& op, const Stmt& s) {
    return is_private(op) ? as_store(op, s.loc()) : s;
  });
}

}  // namespace tw
