#include "lower/gpu/staging_tiles.h"

#include "ir/traverse.h"
#include "lower/gpu/box_stores.h"

namespace tw {
namespace {

bool is_always_bulk(const Parallel& loop, const GpuContext& context) {
  const auto store = as_box_store(loop, context);
  return context.can_use_tma() && store && is_int(store->is_whole, 1);
}

/// The loop with the copy's work folded in, if it fills the copy's source and nothing else.
std::optional<Parallel> fuse(Parallel loop, const Copy& copy) {
  std::vector<Stmt> body = statements(loop.body);
  const Stmt last = body.back();
  const auto* store = last.as<Store>();
  const std::vector<Expr> point(loop.vars.begin(), loop.vars.end());
  if (!store || store->buffer != copy.source.buffer || !copy.source.is_whole() ||
      !equal(store->indices, point) || !equal(loop.extents, store->buffer->shape) ||
      copy.source.rank() != store->buffer.rank()) {
    return std::nullopt;
  }
  const Buffer& tensor = copy.destination.buffer;
  body.back() = {last.loc(),
                 Store{tensor, copy.destination.at(point), cast(tensor->dtype, store->value)}};
  loop.body = block(body);
  return loop;
}

}  // namespace

Stmt skip_staging_tiles(const Stmt& body, GpuContext& context) {
  const Facts& facts = context.facts;
  return rewrite<Block>(body, [&](const Block& op, const Stmt&) {
    std::vector<Stmt> stmts = op.stmts;
    for (size_t i = 0; i + 1 < stmts.size(); ++i) {
      const auto* loop = stmts[i].as<Parallel>();
      const auto* copy = stmts[i + 1].as<Copy>();
      const auto fused = loop && copy ? fuse(*loop, *copy) : std::nullopt;
      if (!fused || contains<Team>(body) || !is_always_bulk(*fused, context) ||
          users_of(copy->source.buffer, body, facts) != 2 ||
          users_of(copy->destination.buffer, body, facts) != 1) {
        continue;
      }
      stmts[i] = {stmts[i + 1].loc(), *fused};
      stmts[i + 1] = {};
    }
    return block(stmts);
  });
}

}  // namespace tw
