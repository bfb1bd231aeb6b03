#include "lower/gpu/clusters.h"

#include <algorithm>

#include "ir/traverse.h"

namespace tw {
namespace {

bool threads_write_for_other_blocks(const Stmt& body, const Facts& facts) {
  const Effects effects = effects_of(body);
  return contains(body, Opcode::StoreRemote) ||
         std::ranges::any_of(effects.reads, [&](const Buffer& read) {
           return read.in(Scope::Global) && facts.may_alias(effects.writes, read);
         });
}

}  // namespace

Stmt scope_cluster_barriers(const Stmt& body, const GpuEnv& env) {
  if (env.kernel.cluster.empty()) return body;
  if (!env.target.has_tma) {
    throw CompileError(env.loc, env.target.arch,
                       " has no thread block clusters; they need sm_90 or later");
  }
  const bool releases = contains(body, Opcode::MbarrierArriveRemote) &&
                        threads_write_for_other_blocks(body, env.facts);
  const bool acquires = releases || contains(body, Opcode::CopyRemote);
  return rewrite<Instruction>(body, [&](Instruction op, const Stmt& s) {
    op.modifiers.cluster_wide |= (releases && op.opcode == Opcode::MbarrierArriveRemote) ||
                                 (acquires && op.opcode == Opcode::MbarrierWait);
    return Stmt(s.loc(), op);
  });
}

}  // namespace tw
