#include "lower/cpu/feeds.h"

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/cpu/fills.h"

namespace tw {

Feeds::Feeds(const Stmt& kernel, const Facts& facts) : facts_(facts) {
  struct Counter final : Visitor {
    std::map<Buffer, int> mentions;

    using Visitor::visit;
    void visit(const Buffer& buffer) override { ++mentions[buffer]; }
    void visit(const Stmt& s) override {
      if (!s.as<Allocate>()) visit_children(s);
    }
  } counter;
  counter.visit(kernel);
  mentions_ = std::move(counter.mentions);
  for_each_stmt(kernel, [&](const Stmt& s) {
    if (const auto fill = TileFill::of(s)) filled_.insert(fill->tile());
    if (const auto* copy = s.as<Copy>(); copy && copy->destination.is_whole())
      filled_.insert(copy->destination.buffer);
  });
  for_each<Block>(kernel, [&](const Block& op) {
    for (size_t at = 0; at < op.stmts.size(); ++at) {
      const auto* gemm = op.stmts[at].as<Gemm>();
      if (gemm && find(gemm->b, op.stmts, at)) streams_.insert(gemm->b.buffer);
    }
  });
}

bool Feeds::is_only_filled(const Region& operand) const {
  return operand.is_whole() && mentions_.at(operand.buffer) == 2 &&
         filled_.contains(operand.buffer);
}

std::optional<size_t> Feeds::find(const Region& operand, const std::vector<Stmt>& stmts,
                                  size_t at) const {
  if (!operand.is_whole() || mentions_.at(operand.buffer) != 2) return std::nullopt;
  Effects since;
  for (size_t from = at; from-- > 0;) {
    if (any_stmt(stmts[from + 1], orders_memory)) break;
    since.add(effects_of(stmts[from + 1]));
    const auto* copy = stmts[from].as<Copy>();
    if (!copy || copy->destination.buffer != operand.buffer) continue;
    if (copy->destination.is_whole() && copy->source.shape == operand.shape &&
        !facts_.may_alias(since.writes, copy->source.buffer))
      return from;
    break;
  }
  return std::nullopt;
}

Stmt bypass_copies_of_tiles(const Stmt& body, const Facts& facts) {
  const Feeds feeds(body, facts);
  return rewrite<Block>(body, [&](const Block& op, const Stmt&) {
    std::vector<Stmt> stmts = op.stmts;
    for (size_t at = 0; at < stmts.size(); ++at) {
      if (!stmts[at].as<Gemm>()) continue;
      Gemm gemm = *stmts[at].as<Gemm>();
      const auto from = feeds.find(gemm.a, stmts, at);
      if (!from) continue;
      const Region source = stmts[*from].as<Copy>()->source;
      if (source.buffer.in(Scope::Global) || source.buffer.in(Scope::Local) || !source.is_whole() ||
          source.buffer->dtype != gemm.a.buffer->dtype)
        continue;
      gemm.a = source;
      stmts[at] = {stmts[at].loc(), gemm};
      stmts[*from] = {};
    }
    return block(stmts);
  });
}

}  // namespace tw
