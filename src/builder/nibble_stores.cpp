#include "builder/nibble_stores.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/facts.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// So many elements may wait in each thread's registers to be packed.
constexpr int64_t kMostStaged = 128;

bool holds_nibbles(const Buffer& buffer) {
  return buffer.in(Scope::Global) && bits(buffer->dtype) == 4;
}

/// The store that ends a loop's body, with the names of its indices and conditions spelt out.
struct LastStore {
  Stmt stmt;
  Store store;
  Expr condition = boolean(true);
};

std::optional<LastStore> last_store(Stmt s) {
  Substitution names;
  for_each<Let>(s, [&](const Let& let) {
    if (const Expr value = substitute(let.value, names); is_short(value)) names[let.var] = value;
  });
  Expr condition = boolean(true);
  while (s && !s.as<Store>()) {
    const auto* branch = s.as<If>();
    if (!s.as<Block>() && (!branch || branch->else_body)) return std::nullopt;
    if (branch) condition = both(condition, substitute(branch->condition, names));
    s = Stmt(branch ? branch->then_body : s.as<Block>()->stmts.back());
  }
  if (!s) return std::nullopt;
  Store store = *s.as<Store>();
  for (Expr& index : store.indices) index = substitute(index, names);
  return LastStore{s, store, condition};
}

class Pairer {
 public:
  Pairer(const Kernel& kernel, Aliases& aliases)
      : aliases_(aliases), threads_(kernel.threads), uniformity_(kernel.body, {kernel.thread}) {
    facts_.learn({SourceLoc(), kernel});
  }

  /// The loop leaves its values in a fragment, so it keeps its layout and its vectors; a second one
  /// packs them. One that is too long for that can be packed if it does nothing else.
  Stmt pair(const Stmt& s) {
    Parallel loop = *s.as<Parallel>();
    facts_.learn(s);
    auto last = last_store(loop.body);
    if (!last || !fills_bytes(loop, *last) || uniformity_.observes_threads(s)) return s;
    double points = 1;
    for (const Expr& extent : loop.extents)
      points *= static_cast<double>(as_int(extent).value_or(INT32_MAX));
    if (points > static_cast<double>(kMostStaged * threads_))
      return loop.body.as<Store>() ? pack(loop, *last, s.loc()) : s;

    const Buffer& tensor = last->store.buffer;
    const Buffer staged({tensor->name + "_nibbles", tensor->dtype, Scope::Fragment, loop.extents});
    const std::vector<Expr> point(loop.vars.begin(), loop.vars.end());
    loop.body = rewrite<Store>(loop.body, [&](const Store& op, const Stmt& at) {
      return at.same_as(last->stmt) ? Stmt(at.loc(), Store{staged, point, op.value}) : at;
    });
    last->store.value = load(staged, point);
    return block({{s.loc(), Allocate{staged}}, {s.loc(), loop}, pack(loop, *last, s.loc())});
  }

 private:
  /// Whether iterations 2n and 2n + 1 of the last axis write one byte, at a place and on a
  /// condition that can be worked out again after the loop.
  bool fills_bytes(const Parallel& loop, const LastStore& last) const {
    const Buffer& tensor = last.store.buffer;
    if (!holds_nibbles(tensor) || loop.vars.empty() || !has_whole_bytes(tensor) ||
        jumps_out(loop.body))
      return false;
    const Var& var = loop.vars.back();
    std::vector<Expr> fixed = last.store.indices;
    fixed.back() = without_unit_term(fixed.back(), var);
    if (!fixed.back() || !facts_.divides(2, fixed.back()) ||
        !facts_.divides(2, loop.extents.back()) ||
        !same_in_all_lanes(simplify(last.condition, facts_), var, 2, facts_) ||
        std::ranges::any_of(fixed, [&](const Expr& index) { return uses(index, var); }))
      return false;
    fixed.push_back(last.condition);
    const Effects effects = effects_of(loop.body);
    const auto may_change = [&](const Expr& e) {
      if (const auto* op = e.as<Load>()) {
        return std::ranges::any_of(effects.writes, [&](const Buffer& written) {
          return aliases_.storage_of(written) == aliases_.storage_of(op->buffer);
        });
      }
      return e.as<Variable>() && any_stmt(loop.body, [&](const Stmt& s) {
               return s.as<Let>() && s.as<Let>()->var.same_as(e);
             });
    };
    return std::ranges::none_of(fixed, [&](const Expr& e) { return any_expr(e, may_change); });
  }

  /// A parameter's shape and strides have been checked, but not those of a view or at a pointer.
  bool has_whole_bytes(const Buffer& tensor) const {
    const auto is_even = [&](const Expr& e) { return facts_.divides(2, e); };
    if (aliases_.is_arranged(tensor) || !is_even(tensor->shape.back())) return false;
    return !aliases_.storage_of(tensor)->is_all_memory ||
           (is_int(tensor->strides.back(), 1) &&
            std::ranges::all_of(std::span(tensor->strides).first(tensor.rank() - 1), is_even));
  }

  Buffer bytes_of(const Buffer& tensor) {
    BufferInfo info = *tensor;
    info.dtype = DType::U8;
    info.shape.back() = info.shape.back() / 2;
    for (Expr& stride : std::span(info.strides).first(tensor.rank() - 1)) stride = stride / 2;
    Buffer bytes(info);
    aliases_.add(bytes, tensor);
    return bytes;
  }

  Stmt pack(const Parallel& loop, const LastStore& last, const SourceLoc& loc) {
    const Var& var = loop.vars.back();
    const Var pair("pair");
    const auto half = [&](const Expr& e, int which) {
      return substitute(e, {{var, pair * 2 + which}});
    };
    const auto nibble = [&](int which) {
      return bitcast(DType::U8, half(last.store.value, which));
    };
    std::vector<Expr> at = last.store.indices;
    at.back() = index_binary(BinaryOp::Add, without_unit_term(at.back(), var) / 2, pair);
    const Expr byte = either(nibble(0), binary(BinaryOp::Shl, nibble(1), 4));
    const Stmt store(last.stmt.loc(), Store{bytes_of(last.store.buffer), at, byte});
    Parallel pairs{loop.vars, loop.extents, {loc, If{half(last.condition, 0), store}}};
    pairs.vars.back() = pair;
    pairs.extents.back() = pairs.extents.back() / 2;
    return clone({loc, pairs});
  }

  Aliases& aliases_;
  int threads_;
  Uniformity uniformity_;
  Facts facts_;
};

}  // namespace

Stmt pair_nibble_stores(const Kernel& kernel, Aliases& aliases) {
  if (std::ranges::none_of(effects_of(kernel.body).writes, holds_nibbles)) return kernel.body;
  Pairer pairer(kernel, aliases);
  return rewrite_stmts(kernel.body, [&](const Stmt& s) {
    const bool is_tile_operation = s.as<Copy>() || s.as<Fill>();
    if (is_tile_operation && std::ranges::any_of(effects_of(s).writes, holds_nibbles))
      return pairer.pair(element_by_element(s));
    return s.as<Parallel>() ? pairer.pair(s) : s;
  });
}

}  // namespace tw
