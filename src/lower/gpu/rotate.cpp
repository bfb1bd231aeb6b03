#include "lower/gpu/rotate.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/dependence.h"

namespace tw {
namespace {

/// The statements of a loop's body, by their places after rotation.
struct Phases {
  std::vector<Stmt> first;  ///< Up to the last product that does not need `last`.
  std::vector<Stmt> work;   ///< What else does not.
  std::vector<Stmt> rest;
  std::vector<Stmt> last;  ///< With its copies, and the names that they use.
};

class Rotator {
 public:
  Rotator(const Episodes& streamed, int registers, GpuContext& context)
      : streamed_(streamed), registers_(registers), context_(context), dependence_(context) {}

  Stmt rotate(const For& loop, const Stmt& s) const {
    const std::optional<Phases> phases = divide(loop);
    if (!phases || registers_in(loop.body) > registers_) return s;

    // Fragments, and all that `last` reads, outlive the iteration that made them.
    Code code(s.loc(), context_.facts);
    const Effects carried = dependence_.effects(block(phases->last));
    const auto lasts = [&](const Buffer& b) { return b.in(Scope::Fragment) || carried.touches(b); };
    for_each<Allocate>(loop.body, [&](const Allocate& op) {
      if (lasts(op.buffer)) code.add(op);
    });
    const auto at = [&](const Expr& index, const Stmt& part) {
      return substitute(clone(drop_allocations(part, lasts)), {{loop.var, index}});
    };
    const Stmt first = block(phases->first);
    const Stmt work = block({block(phases->work), block(phases->rest)});
    const Stmt last = block(phases->last);

    const Var count = code.let("count", loop.extent);
    code.when(gt(count, 0), [&] { code.add(at(constant(count.type(), 0), block({first, work}))); });
    const Var turn(loop.var.name(), loop.var.type());
    code.add(For{turn, count - 1, at(turn + 1, block({first, at(loop.var - 1, last), work})),
                 loop.loop_kind, loop.stages});
    code.when(gt(count, 0), [&] { code.add(at(count - 1, last)); });
    return code.finish();
  }

 private:
  std::optional<Phases> divide(const For& loop) const {
    std::vector<Stmt> stmts = statements(loop.body);
    if (loop.stages == 0 || stmts.empty() || !is_warpgroup_product(stmts.back()))
      return std::nullopt;
    const Stmt product = stmts.back();
    stmts.pop_back();
    if (!std::ranges::all_of(
            stmts, [](const Stmt& s) { return is_warpgroup_product(s) || is_plain_work(s); }))
      return std::nullopt;

    Phases phases;
    std::vector<Stmt> own_copies;
    std::erase_if(stmts, [&](const Stmt& s) {
      if (feeds_only(s, product)) own_copies.push_back(s);
      return feeds_only(s, product);
    });
    own_copies.push_back(product);
    const Stmt last = block(own_copies);
    phases.last = own_copies;
    for (const Stmt& s : std::vector(stmts.rbegin(), stmts.rend())) {
      if (!s.as<Let>() || !uses(block(phases.last), s.as<Let>()->var)) continue;
      if (!is_steady(s, loop)) return std::nullopt;
      phases.last.insert(phases.last.begin(), s);
    }

    for (const Stmt& s : stmts) {
      const auto comes_before = [&](const Stmt& other) { return dependence_.orders(other, s); };
      const bool waits = comes_before(last) || std::ranges::any_of(phases.rest, comes_before);
      (waits ? phases.rest : phases.work).push_back(s);
      if (waits || !is_warpgroup_product(s)) continue;
      phases.first.insert(phases.first.end(), phases.work.begin(), phases.work.end());
      phases.work.clear();
    }
    const bool pays = !phases.first.empty() && contains<Parallel>(block(phases.work)) &&
                      !contains<Gemm>(block(phases.rest));
    return pays ? std::optional(phases) : std::nullopt;
  }

  /// Whether a statement is a streamed copy whose value only `product` uses.
  bool feeds_only(const Stmt& s, const Stmt& product) const {
    const auto* copy = s.as<Copy>();
    if (!copy || !streamed_.contains(copy->destination.buffer)) return false;
    return std::ranges::any_of(streamed_.at(copy->destination.buffer), [&](const Episode& e) {
      return e.copy.same_as(s) && e.first_use.same_as(product);
    });
  }

  /// Whether a name would get the same value at any time during the loop.
  bool is_steady(const Stmt& let, const For& loop) const {
    const std::set<Buffer> written = dependence_.effects(loop.body).writes;
    return std::ranges::none_of(dependence_.effects(let).reads, [&](const Buffer& b) {
      return context_.facts.may_alias(written, b);
    });
  }

  int64_t registers_in(const Stmt& body) const {
    int64_t total = 0;
    for (const Buffer& buffer : dependence_.effects(body).touched()) {
      if (buffer.in(Scope::Fragment)) total += buffer.storage_bytes() / 4;
    }
    return total;
  }

  const Episodes& streamed_;
  int registers_;
  GpuContext& context_;
  Dependence dependence_;
};

}  // namespace

Stmt rotate_loops(const Stmt& body, const Episodes& streamed, int registers, GpuContext& context) {
  const Rotator rotator(streamed, registers, context);
  return rewrite<For>(body,
                      [&](const For& loop, const Stmt& s) { return rotator.rotate(loop, s); });
}

}  // namespace tw
