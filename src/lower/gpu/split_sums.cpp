#include "lower/gpu/split_sums.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/dependence.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kRegistersPerStore = 4;
constexpr int64_t kSlack = 2048;  ///< Of shared memory, for alignment.

/// Unasked, a block gets at least so many turns, and the sums take at most so much shared memory.
constexpr int64_t kLeastTurns = 16;
constexpr int64_t kMostBytes = 48 << 10;

/// A loop's store to each element of a buffer in turn, if it is nothing else.
const Store* store_to_all(const Stmt& s) {
  const auto* loop = s.as<Parallel>();
  if (!loop) return nullptr;
  const auto* all = loop->body.as<Block>();
  const auto is_name = [](const Stmt& part) { return part.as<Let>() != nullptr; };
  if (all && !std::all_of(all->stmts.begin(), all->stmts.end() - 1, is_name)) return nullptr;
  const auto* store = (all ? all->stmts.back() : loop->body).as<Store>();
  return store && equal(store->indices, {loop->vars.begin(), loop->vars.end()}) &&
                 equal(loop->extents, store->buffer->shape)
             ? store
             : nullptr;
}

int64_t loads_of(const Buffer& buffer, const Stmt& s) {
  return std::ranges::count_if(accesses_in(s),
                               [&](const Access& a) { return a.buffer == buffer && !a.writes; });
}

bool overwrites(const Stmt& s, const Buffer& buffer) {
  if (const auto* op = s.as<Copy>())
    return op->destination.is_whole() && !effects_of(s).reads.contains(buffer);
  if (const auto* op = s.as<Gemm>())
    return op->c.buffer == buffer && op->a.buffer != buffer && is_int(op->clear, 1);
  const Store* store = store_to_all(s);
  return store && store->buffer == buffer && loads_of(buffer, s) == 0;
}

bool only_adds_to(const Stmt& s, const Buffer& sums) {
  if (const auto* op = s.as<Gemm>())
    return op->c.buffer == sums && op->a.buffer != sums && is_int(op->clear, 0);
  const Store* store = store_to_all(s);
  const auto* sum = store && store->buffer == sums ? store->value.as<Binary>() : nullptr;
  return sum && sum->op == BinaryOp::Add && equal(sum->a, load(sums, store->indices)) &&
         loads_of(sums, s) == 1;
}

/// A kernel as `before; loop; names; epilogue`.
struct Parts {
  std::vector<Stmt> before, names;
  Stmt loop, epilogue;
  std::vector<Buffer> sums;  ///< All that one turn passes to another, or to the epilogue.
};

std::optional<Parts> take_apart(const Stmt& body, const GpuContext& context) {
  Parts parts{.before = statements(body), .names = {}, .loop = {}, .epilogue = {}, .sums = {}};
  const auto take_last = [&] {
    Stmt last = parts.before.empty() ? Stmt() : parts.before.back();
    if (last) parts.before.pop_back();
    return last;
  };
  parts.epilogue = take_last();
  for (parts.loop = take_last(); parts.loop.as<Let>() || parts.loop.as<Allocate>();
       parts.loop = take_last())
    parts.names.insert(parts.names.begin(), parts.loop);
  const auto* loop = parts.loop.as<For>();
  if (!loop || !contains<Gemm>(parts.loop) || !parts.epilogue.as<Parallel>()) return std::nullopt;

  const std::vector<Stmt> turn = statements(loop->body);
  const auto is_plain = [](const Stmt& s) { return s.as<Gemm>() || is_plain_work(s); };
  const auto is_tensor = [](const Buffer& b) { return b.in(Scope::Global); };
  const Dependence dependence(context);
  const Effects ending = dependence.effects(block({block(parts.names), parts.epilogue}));
  const std::set<Buffer> named = effects_of(block(parts.names)).reads;
  if (std::ranges::any_of(named, [&](const Buffer& b) {
        return !is_tensor(b) || context.facts.may_alias(ending.writes, b);
      }))
    return std::nullopt;
  if (!std::ranges::all_of(turn, is_plain) || !std::ranges::all_of(parts.before, is_plain) ||
      std::ranges::any_of(dependence.effects(block({block(parts.before), parts.loop})).writes,
                          is_tensor) ||
      std::ranges::any_of(ending.writes, [](const Buffer& b) { return b.in(Scope::Shared); }))
    return std::nullopt;

  for (const Buffer& buffer : dependence.effects(parts.loop).writes) {
    std::vector<Stmt> users;
    std::ranges::copy_if(turn, std::back_inserter(users),
                         [&](const Stmt& s) { return dependence.effects(s).touches(buffer); });
    if (overwrites(users.front(), buffer) && !ending.touches(buffer)) continue;
    if (!buffer.in(Scope::Fragment) || bytes(buffer->dtype) != 4 || buffer->fragment->overhangs() ||
        buffer->fragment->threads() != context.threads() ||
        buffer.storage_size() % kRegistersPerStore != 0 ||
        !std::ranges::all_of(users, [&](const Stmt& s) { return only_adds_to(s, buffer); }))
      return std::nullopt;
    parts.sums.push_back(buffer);
  }
  return parts;
}

int count_splits(const Stmt& body, const Parts& parts, const GpuContext& context) {
  const auto exchanged = [&](int splits) {
    int64_t size = 0;
    for (const Buffer& sums : parts.sums) size += sums.storage_bytes() * context.target.warp_size;
    return size * ceil_div(context.whole_warps(), splits) * (splits - 1);
  };
  const int64_t room =
      context.target.shared_bytes_per_block - place_shared(body, {}).bytes - kSlack;
  const For& loop = *parts.loop.as<For>();
  if (loop.splits > 0) return exchanged(loop.splits) <= room ? loop.splits : 1;
  for (const int splits : {4, 2}) {
    if (loop.stages > 1 && context.most_tiles() * splits <= context.target.typical_sms &&
        context.facts.range(loop.extent).min >= splits * kLeastTurns &&
        exchanged(splits) <= std::min(kMostBytes, room / 2))
      return splits;
  }
  return 1;
}

/// Where the other blocks leave their parts of a fragment for the warps that this block finishes.
class Exchange {
 public:
  Exchange(const Buffer& sums, GpuContext& context)
      : context_(context),
        registers_(context.registers(sums)),
        stores_(registers_.storage_size() / kRegistersPerStore),
        parts_(sibling(sums, Scope::Shared,
                       {context.splits - 1, ceil_div(context.whole_warps(), context.splits),
                        stores_, context.target.warp_size, kRegistersPerStore})) {}

  const Buffer& parts() const { return parts_; }

  void send(Code& code, const Expr& owner) const {
    const Expr sender = (context_.split - owner + context_.splits - 1) % context_.splits;
    code.unrolled("i", stores_, [&](const Var& i) {
      code.run(Opcode::StoreRemote, {address(parts_, place(sender, i)),
                                     address(registers_, {i * kRegistersPerStore}), owner});
    });
  }

  void add_up(Code& code) const {
    code.unrolled("sender", context_.splits - 1, [&](const Var& sender) {
      code.unrolled("i", stores_, [&](const Var& i) {
        const Buffer part = code.local("part", parts_->dtype, kRegistersPerStore);
        code.store(part, {i32(0)}, load(parts_, place(sender, i), kRegistersPerStore));
        code.unrolled("e", kRegistersPerStore, [&](const Var& e) {
          const Expr slot = i * kRegistersPerStore + e;
          code.store(registers_, {slot}, load(registers_, {slot}) + load(part, {e}));
        });
      });
    });
  }

 private:
  std::vector<Expr> place(const Expr& sender, const Expr& store) const {
    return {sender, context_.warp / context_.splits, store, context_.lane, i32(0)};
  }

  const GpuContext& context_;
  Buffer registers_;
  int64_t stores_;
  Buffer parts_;
};

}  // namespace

Stmt split_sums(const Stmt& body, GpuContext& context) {
  if (!context.can_use_tma() || !context.options.automatic_barriers || is_scheduled_by_hand(body) ||
      !context.facts.tensors_are_distinct())
    return body;
  const std::optional<Parts> parts = take_apart(body, context);
  if (!parts || (context.splits = count_splits(body, *parts, context)) == 1) return body;
  context.facts.define_index(context.split, i32(context.splits));
  For loop = *parts->loop.as<For>();

  Code code(parts->loop.loc(), context.facts);
  code.add(block(parts->before));
  std::vector<Exchange> exchanges;
  for (const Buffer& sums : parts->sums) {
    code.allocate(exchanges.emplace_back(sums, context).parts());
    code.when(gt(context.split, 0), [&] {
      code.parallel(*sums->fragment,
                    [&](const std::vector<Expr>& i) { code.store(sums, i, i32(0)); });
    });
  }
  const Var share = code.let("share", ceil_div(max(loop.extent, 0), context.splits));
  const Var first = code.let("first", share * cast(share.dtype(), context.split));
  const Var turn(loop.var.name(), loop.var.type());
  code.add(For{turn, min(loop.extent - first, share),
               substitute(loop.body, {{loop.var, first + turn}}), loop.loop_kind, loop.stages});

  const Expr owner = context.warp % context.splits;
  code.when(ne(owner, context.split), [&] {
    for (const Exchange& exchange : exchanges) exchange.send(code, owner);
  });
  code.run(Opcode::ClusterSync);
  code.when(eq(owner, context.split), [&] {
    for (const Exchange& exchange : exchanges) exchange.add_up(code);
    code.add(block({block(parts->names), parts->epilogue}));
  });
  return code.finish();
}

}  // namespace tw
