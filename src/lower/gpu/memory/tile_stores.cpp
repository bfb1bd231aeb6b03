#include "lower/gpu/memory/tile_stores.h"

#include <algorithm>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "lower/gpu/memory/tma.h"
#include "lower/indexing.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int64_t kLeastBytes = 4096;

/// Afterwards the warp's lanes and TMA each know of what the other has done to tensors.
void settle(Code& code, const GpuEnv& env) {
  code.when(env.leader, [&] { code.run(Opcode::TmaWait, {}, {.count = 0}); });
  code.run(Opcode::FenceProxyAsync, {}, {.count = 1});
  code.run(Opcode::WarpSync);
}

Stmt by_tma(const Stmt& s, bool must_land, const GpuEnv& env) {
  const Copy& copy = *s.as<Copy>();
  const Region& tile = copy.source;
  const std::vector<int64_t> box = box_for(tile, 1).value();
  Expr starts_inside = boolean(true);
  for (const Expr& start : copy.destination.origin)
    starts_inside = both(starts_inside, ge(start, 0));

  Code code(s.loc(), env.facts);
  const Var map = make_tensor_map(code, copy.destination, box, tile.buffer, env.facts);
  const auto issue = [&] {
    code.run(
        Opcode::FenceProxyAsync);  // For what cp.async has written, whose threads cannot fence.
    code.unrolled("box", product(tile.shape) / product(box), [&](const Var& number) {
      const std::vector<Expr> corner = corner_of_box(tile, box, number);
      code.add(tma_instruction(Opcode::TmaStore, {address(tile.buffer, tile.at(corner)), map},
                               copy.destination, corner));
    });
    code.run(Opcode::TmaCommit);
    code.run(Opcode::TmaWaitRead, {}, {.count = 0});
  };
  code.when(
      simplify(starts_inside, env.facts), [&] { code.when(env.leader, issue); },
      [&] { code.add(s); });
  must_land ? settle(code, env) : code.run(Opcode::WarpSync);
  return code.finish();
}

}  // namespace

bool is_tile_store(const Stmt& s, const GpuEnv& env) {
  const auto* copy = s.as<Copy>();
  if (!copy || !env.is_helper() || !env.can_use_tma() || !env.options.automatic_barriers)
    return false;
  const Region& tile = copy->source;
  const Buffer& tensor = copy->destination.buffer;
  // TMA clips a store in whole pieces.
  return has_bounds(tensor) && tile.buffer.in(Scope::Shared) &&
         tile.buffer->dtype == tensor->dtype &&
         product(tile.shape) * bytes(tensor->dtype) >= kLeastBytes &&
         env.facts.divides(kVectorBytes / bytes(tensor->dtype), tensor->shape.back()) &&
         tma_can_address(copy->destination, env.facts) && box_for(tile, 1) &&
         starts_a_box(tile, env.facts) && can_prove(in_bounds(tile.buffer, tile.origin), env.facts);
}

Stmt store_tiles(const Stmt& body, const GpuEnv& env) {
  std::map<ThreadRange, std::set<Buffer>> stored;
  for_each_with_role(body, env.role, [&](const Stmt& s, ThreadRange role) {
    if (s.as<Copy>() && is_tile_store(s, env.within(role)))
      stored[role].insert(s.as<Copy>()->destination.buffer);
  });
  if (stored.empty()) return body;
  const bool tells_other_blocks =
      !env.kernel.cluster.empty() || any_stmt(body, may_talk_to_other_blocks);
  const auto effects = effects_by_role(body, env.role);
  const std::set<Buffer> stored_singly = effects_of(rewrite_stmts(body, [](const Stmt& s) {
                                           return s.as<Copy>() || s.as<Parallel>() ? Stmt() : s;
                                         })).writes;
  const auto is_shared_with_others = [&](const Buffer& tensor, ThreadRange role) {
    return env.facts.may_alias(stored_singly, tensor) ||
           std::ranges::any_of(effects, [&](const auto& other) {
             return env.facts.may_alias(
                 other.first == role ? other.second.reads : other.second.touched(), tensor);
           });
  };
  return rewrite_in_roles(body, env, [&](const Stmt& s, const GpuEnv& here) {
    if (!stored.contains(here.role) || !(s.as<Copy>() || s.as<Parallel>())) return s;
    const auto is_stored = [&](const Buffer& b) {
      return env.facts.may_alias(stored.at(here.role), b);
    };
    if (std::ranges::none_of(effects_of(s).writes, is_stored)) return s;
    Code code(s.loc(), env.facts);
    settle(code, here);
    code.add(!is_tile_store(s, here)
                 ? s
                 : by_tma(s,
                          tells_other_blocks ||
                              is_shared_with_others(s.as<Copy>()->destination.buffer, here.role),
                          here));
    return code.finish();
  });
}

}  // namespace tw
