#include "lower/gpu/normalize.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/effects.h"
#include "analysis/evaluator.h"
#include "analysis/linear.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "support/integer.h"

namespace tw {
namespace {

/// A fragment of up to this many elements is cheap enough for every thread to hold.
constexpr int64_t kMostReplicated = 32;

/// A loop with run-time extents runs over their bounds if those make up to this many points.
constexpr double kMostMaskedPoints = 1 << 16;

bool joins_global_and_shared(const Copy& copy) {
  const auto [outer, inner] =
      std::minmax(copy.source.buffer->scope, copy.destination.buffer->scope);
  return outer == Scope::Global && inner == Scope::Shared && copy.source.rank() > 0;
}

/// A bound that also sees how `min(start + 64, n) - start` is at most 64.
int64_t most_of(const Expr& extent, const Evaluator& names, const Facts& facts, int depth = 4) {
  int64_t most = facts.range(extent).max;
  if (depth == 0 || !is_index_type(extent.type())) return most;
  for (const auto& [term, factor] : Linear::of(extent).terms) {
    const auto* least = term.as<Binary>();
    std::vector<Expr> bounds{names.definition(term)};
    if (least && least->op == BinaryOp::Min && factor > 0) bounds = {least->a, least->b};
    for (const Expr& bound : bounds) {
      if (!bound || reads_memory(bound)) continue;
      const Expr larger = simplify(extent + (bound - term) * factor, facts);
      most = std::min(most, most_of(larger, names, facts, depth - 1));
    }
  }
  return most;
}

Stmt with_constant_extents(const Parallel& loop, const Stmt& s, const GpuEnv& env) {
  if (std::ranges::all_of(loop.extents, [](const Expr& e) { return as_int(e).has_value(); }))
    return s;
  Code code(s.loc(), env.facts);
  std::vector<Expr> extents;
  std::vector<int64_t> bounds;
  double points = 1;
  for (const Expr& extent : loop.extents) {
    extents.push_back(as_int(extent) ? extent : code.let("extent", max(extent, 0)));
    bounds.push_back(most_of(extent, Evaluator(env.kernel.body), env.facts));
    points *= static_cast<double>(bounds.back());
  }

  const auto run_at = [&](const std::vector<Expr>& point, const Expr& wanted) {
    Substitution values;
    for (size_t axis = 0; axis < point.size(); ++axis) values[loop.vars[axis]] = point[axis];
    code.when(wanted, [&] { code.add(substitute(loop.body, values)); });
  };
  if (points <= kMostMaskedPoints) {
    code.parallel(bounds, [&](const std::vector<Expr>& point) {
      Expr inside = boolean(true);
      for (size_t axis = 0; axis < point.size(); ++axis) {
        inside = both(inside, index_binary(BinaryOp::Lt, point[axis], extents[axis]));
      }
      run_at(point, inside);
    });
    return code.finish();
  }

  // Otherwise the threads go through the points in order, a few each at a time.
  const int64_t step = int64_t{4} * env.threads();
  Expr count = i64(1);
  for (const Expr& extent : extents) count = count * cast(DType::I64, extent);
  code.loop("round", ceil_div(count, step), LoopKind::Rolled, [&](const Var& round) {
    code.parallel({step}, [&](const std::vector<Expr>& within) {
      const Expr number = round * step + cast(DType::I64, within[0]);
      std::vector<Expr> point(extents.size());
      Expr rest = number;
      for (size_t axis = extents.size(); axis-- > 0;) {
        const Expr extent = cast(DType::I64, extents[axis]);
        point[axis] = cast(DType::I32, axis == 0 ? rest : rest % extent);
        rest = rest / extent;
      }
      run_at(point, lt(number, count));
    });
  });
  return code.finish();
}

/// A tile may be much larger than the tensor that a loop's test keeps it to. If no fragment fixes
/// the loop's shape, the threads then share only what is left.
Parallel within_its_test(Parallel loop, Facts& facts) {
  const auto* test = loop.body.as<If>();
  const auto is_fragment = [](const Buffer& buffer) { return buffer.in(Scope::Fragment); };
  if (!test || test->else_body || loop.layout ||
      std::ranges::any_of(effects_of(loop.body).touched(), is_fragment))
    return loop;
  const Facts::Given given(facts, simplify(test->condition, facts));
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    const int64_t last = std::clamp<int64_t>(facts.range(loop.vars[axis]).max, 0, INT32_MAX / 2);
    loop.extents[axis] =
        min(loop.extents[axis], static_cast<int64_t>(std::bit_ceil<uint64_t>(last + 1)));
  }
  return loop;
}

Stmt test_in_body(const While& loop, const Stmt& s) {
  if (!reads_memory(loop.condition)) return s;
  const Stmt leave(s.loc(), If{negation(loop.condition), {s.loc(), Jump{true}}});
  return {s.loc(), While{boolean(true), block({leave, loop.body})}};
}

Stmt demote_fragments(const Stmt& body, const GpuEnv& env, Report& report) {
  const std::set<Buffer> indexed = fragments_indexed_serially(body);
  const Effects by_threads =
      effects_of(block(Uniformity(body, {env.kernel.thread}).per_thread_parts(body)));
  std::map<Buffer, int> roles;
  for (const auto& [threads, effects] : effects_by_role(body, env.role)) {
    for (const Buffer& buffer : effects.touched()) ++roles[buffer];
  }
  BufferMap demoted;
  for_each_stmt(body, [&](const Stmt& s) {
    const auto* op = s.as<Allocate>();
    if (!op || !op->buffer.in(Scope::Fragment)) return;
    const Buffer& fragment = op->buffer;
    const bool all_can_hold = fragment->fragment
                                  ? fragment->fragment->slots() == product(fragment.static_shape())
                                  : fragment.storage_size() <= kMostReplicated;
    if (roles[fragment] <= 1 &&
        (!indexed.contains(fragment) || (all_can_hold && !by_threads.writes.contains(fragment))))
      return;
    demoted[fragment] = in_memory(fragment);
    report.remark(s.loc(), "the fragment '", fragment->name, "' is kept in shared memory, because ",
                  roles[fragment] > 1 ? "different groups of threads use it"
                                      : "it is indexed outside T.Parallel");
  });
  return replace_buffers(body, demoted);
}

class StoreOnce final : public Mutator {
 public:
  StoreOnce(const Stmt& body, const GpuEnv& env)
      : env_(env), uniformity_(body, {env.kernel.thread}) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (s.as<Parallel>() || uniformity_.is_per_thread(s)) return s;
    if (only_stores_to_memory(s)) {
      // The program cannot have a barrier for what it does not know of.
      const Stmt barrier = env_.options.automatic_barriers
                               ? Stmt()
                               : Stmt(s.loc(), Instruction{Opcode::BarrierSync});
      return block({barrier, {s.loc(), If{eq(env_.kernel.thread, first_), s}}, barrier});
    }
    const int outer =
        std::exchange(first_, s.as<WarpRole>() ? s.as<WarpRole>()->threads.first : first_);
    Stmt result = mutate_children(s);
    first_ = outer;
    return result;
  }

 private:
  /// A whole loop of such stores is left to one thread, so that no barrier stands within it.
  bool only_stores_to_memory(const Stmt& s) const {
    if (const auto* op = s.as<Store>())
      return op->buffer->scope <= Scope::Shared && !uniformity_.is_per_thread(s);
    const auto* loop = s.as<For>();
    const auto suits = [&](const Stmt& part) {
      return !uniformity_.is_per_thread(part) && (part.as<Let>() || only_stores_to_memory(part));
    };
    return loop && !env_.options.automatic_barriers &&
           std::ranges::all_of(statements(loop->body), suits);
  }

  const GpuEnv& env_;
  Uniformity uniformity_;
  int first_ = 0;
};

Stmt leave_ordering_to_program(const Stmt& body) {
  BufferMap marked;
  for_each<Allocate>(body, [&](const Allocate& op) {
    BufferInfo info = *op.buffer;
    info.ordered_by_hand = true;
    if (op.buffer.in(Scope::Shared) && !info.stands_in) marked[op.buffer] = Buffer(info);
  });
  return replace_buffers(body, marked);
}

Stmt grant_wishes(const Stmt& body) {
  BufferMap laid_out;
  for_each<Allocate>(body, [&](const Allocate& op) {
    BufferInfo info = *op.buffer;
    info.fragment = info.wish;
    if (info.wish) laid_out[op.buffer] = Buffer(info);
  });
  return rewrite<Parallel>(replace_buffers(body, laid_out), [](Parallel loop, const Stmt& s) {
    if (loop.wish) loop.layout = loop.wish;
    return Stmt(s.loc(), loop);
  });
}

Stmt forget_wishes(const Stmt& body) {
  const auto forget = [](auto op, const Stmt& s) {
    op.wish.reset();
    return Stmt(s.loc(), op);
  };
  return rewrite<Copy>(rewrite<Parallel>(body, forget), forget);
}

}  // namespace

std::set<Buffer> fragments_indexed_serially(const Stmt& body) {
  struct Finder final : Visitor {
    std::set<Buffer> found;

    using Visitor::visit;
    void visit(const Expr& e) override {
      if (const auto* op = e.as<Load>()) found.insert(op->buffer);
      visit_children(e);
    }
    void visit(const Stmt& s) override {
      if (const auto* op = s.as<Store>()) found.insert(op->buffer);
      if (const auto* op = s.as<Update>()) found.insert(op->buffer);
      if (!s.as<Parallel>()) visit_children(s);
    }
  } finder;
  finder.visit(body);
  std::erase_if(finder.found, [](const Buffer& buffer) { return !buffer.in(Scope::Fragment); });
  return finder.found;
}

Stmt normalize(const Stmt& body, const GpuEnv& env, Report& report) {
  Stmt s = lower_elementwise(body, env.facts, joins_global_and_shared);
  const bool by_hand = !env.options.automatic_barriers;
  if (by_hand) s = leave_ordering_to_program(s);
  s = by_hand || tells_threads_apart(env.kernel) ? grant_wishes(s) : forget_wishes(s);
  s = rewrite_in_roles(s, env, [](const Stmt& part, const GpuEnv& here) {
    return part.as<Parallel>() ? with_constant_extents(*part.as<Parallel>(), part, here) : part;
  });
  if (!tells_threads_apart(env.kernel)) {
    s = rewrite<Parallel>(s, [&](const Parallel& loop, const Stmt& part) {
      return Stmt(part.loc(), within_its_test(loop, env.facts));
    });
  }
  s = rewrite<While>(s, test_in_body);
  s = demote_fragments(s, env, report);
  return simplify(StoreOnce(s, env).mutate(s), env.facts);
}

}  // namespace tw
