#include "lower/gpu/memory/forwarding.h"

#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/dependence_graph.h"
#include "analysis/simplify.h"
#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/memory/box_stores.h"

namespace tw {
namespace {

/// The indices in `to` of an element of the whole tile `from`.
std::vector<Expr> counterpart(const std::vector<Expr>& indices, const Region& from,
                              const Region& to) {
  std::vector<Expr> point;
  for (const int axis : from.axes) point.push_back(indices[axis]);
  return to.at(point);
}

class Forwarder final : public Mutator {
 public:
  explicit Forwarder(const GpuEnv& env) : env_(env) {}

  Expr mutate(const Expr& e) override { return e; }
  Stmt mutate(const Stmt& s) override {
    const bool outer = is_pipelined_;
    is_pipelined_ |= s.as<For>() && s.as<For>()->stages > 0;
    Stmt result = mutate_children(s);
    is_pipelined_ = outer;
    if (!s.as<Block>() || !result.as<Block>()) return result;
    std::vector<Stmt> stmts = statements(result);
    for (size_t i = 0; i < stmts.size(); ++i) forward(stmts, i);
    return block(stmts);
  }

 private:
  int users(const Buffer& buffer) const { return users_of(buffer, env_.kernel.body, env_.facts); }

  void forward(std::vector<Stmt>& stmts, size_t at) const {
    if (!stmts[at].as<Copy>()) return;
    const Copy copy = *stmts[at].as<Copy>();
    const bool loads = copy.source.buffer.in(Scope::Global);
    const Region& tensor = loads ? copy.source : copy.destination;
    const Region& tile = loads ? copy.destination : copy.source;
    if (!has_bounds(tensor.buffer) || !tile.buffer.in(Scope::Shared) || !tile.is_whole() ||
        copy.wish || tile.buffer->escapes || tile.buffer->is_pinned || (loads && is_pipelined_) ||
        users(tile.buffer) != 2)
      return;
    const std::optional<size_t> partner = find_partner(stmts, at, tile.buffer, loads);
    if (!partner) return;
    const Stmt loop = stmts[*partner];
    const Effects effects = effects_of(loop);
    if (env_.facts.may_alias(loads ? effects.writes : effects.touched(), tensor.buffer)) return;
    if (const Stmt direct = loads ? reading(loop, copy) : writing(loop, copy)) {
      stmts[*partner] = {loads ? loop.loc() : stmts[at].loc(), *direct.as<Parallel>()};
      stmts[at] = {};
    }
  }

  /// The other user of the tile, if it is a loop to which the copy could move.
  std::optional<size_t> find_partner(const std::vector<Stmt>& stmts, size_t copy,
                                     const Buffer& tile, bool is_later) const {
    const auto are_ordered = [&](const Stmt& a, const Stmt& b) {
      return DependenceGraph(block({a, b}), env_.facts).edge(0, 1).has_value();
    };
    const Effects places = effects_of(stmts[copy]);
    for (size_t i = copy; is_later ? ++i < stmts.size() : i-- > 0;) {
      const Stmt& s = stmts[i];
      if (effects_of(s).touches(tile)) {
        const auto moves_copy = [&](const Buffer& b) {
          return b != tile && places.reads.contains(b);
        };
        const bool suits =
            s.as<Parallel>() && std::ranges::none_of(effects_of(s).writes, moves_copy);
        return suits ? std::optional(i) : std::nullopt;
      }
      if (!s || (is_plain_barrier(s) && env_.options.automatic_barriers)) continue;
      // A load that waited for a reduction or a GEMM would no longer be under way meanwhile.
      if (is_later ? contains<Instruction>(s) || contains<Gemm>(s) || are_ordered(stmts[copy], s)
                   : are_ordered(s, stmts[copy]))
        break;
    }
    return std::nullopt;
  }

  bool is_coalesced(const Parallel& loop, const Access& access) const {
    const FragmentLayout& layout = loop.layout.value();
    return !layout.is_replicated() && coalescing_of(loop, layout, access).fills_sectors;
  }

  Stmt reading(const Stmt& s, const Copy& copy) const {
    const Buffer& tile = copy.destination.buffer;
    const Buffer& tensor = copy.source.buffer;
    bool suits = false;
    const Stmt direct = rewrite_exprs(s, [&](const Expr& e) {
      const auto* op = e.as<Load>();
      if (!op || op->buffer != tile) return e;
      const Expr element = simplify(
          load(tensor, counterpart(op->indices, copy.destination, copy.source)), env_.facts);
      suits = element.as<Load>() && covers(*s.as<Parallel>(), tile, op->indices, env_.facts) &&
              is_coalesced(*s.as<Parallel>(), {tensor, element.as<Load>()->indices, false});
      return cast(tile->dtype, element);
    });
    return suits ? direct : Stmt();
  }

  Stmt writing(const Stmt& s, const Copy& copy) const {
    Parallel loop = *s.as<Parallel>();
    std::vector<Stmt> body = statements(loop.body);
    const Stmt last = body.back();
    const auto* store = last.as<Store>();
    if (!store || store->buffer != copy.source.buffer ||
        !covers(loop, store->buffer, store->indices, env_.facts))
      return {};
    const Buffer& tensor = copy.destination.buffer;
    const std::vector<Expr> place = counterpart(store->indices, copy.source, copy.destination);
    body.back() = {last.loc(), Store{tensor, place, cast(tensor->dtype, store->value)}};
    loop.body = block(body);
    const auto box = env_.can_use_tma() ? as_box_store(loop, env_) : std::nullopt;
    const bool is_always_bulk = box && is_int(box->is_whole, 1) && users(tensor) == 1;
    return is_always_bulk || is_coalesced(loop, {tensor, place, true}) ? Stmt(s.loc(), loop)
                                                                       : Stmt();
  }

  const GpuEnv& env_;
  bool is_pipelined_ = false;
};

}  // namespace

Stmt forward_tiles(const Stmt& body, const GpuEnv& env) {
  return contains<WarpRole>(body) ? body : Forwarder(env).mutate(body);
}

}  // namespace tw
