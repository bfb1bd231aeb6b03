#include "lower/gpu/gpu_env.h"

#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/gpu/schedule/roles.h"
#include "support/integer.h"

namespace tw {
namespace {

class RoleRewriter final : public Mutator {
 public:
  RoleRewriter(const GpuEnv& env, const std::function<Stmt(const Stmt&, const GpuEnv&)>& f)
      : env_(env), f_(f) {}

  Expr mutate(const Expr& e) override { return e; }
  Stmt mutate(const Stmt& s) override {
    const auto* role = s.as<WarpRole>();
    Stmt result = role            ? RoleRewriter(env_.within(role->threads), f_).mutate_children(s)
                  : s.as<Async>() ? s
                                  : mutate_children(s);
    return result && result.kind() == s.kind() ? f_(result, env_) : result;
  }

 private:
  const GpuEnv& env_;
  const std::function<Stmt(const Stmt&, const GpuEnv&)>& f_;
};

}  // namespace

GpuEnv::GpuEnv(const Env& env, const GpuTarget& target) : Env(env), target(target) {
  const int lanes = target.warp_size;
  thread = kernel.counts_by_warp ? warp * lanes + lane : Expr(kernel.thread);
  if (!warp) return;
  facts.define_index(kernel.warp, i32(ceil_div(launched_threads(kernel), lanes)));
  facts.define_index(lane, i32(lanes));
}

GpuEnv GpuEnv::within(ThreadRange other) const {
  GpuEnv inner = *this;
  if (other == role) return inner;
  const int lanes = target.warp_size;
  const int warps = ceil_div(other.count, lanes);
  inner.role = other;
  // As a remainder, its range is known wherever it stands.
  inner.warp = (kernel.warp + (warps - other.first / lanes % warps) % warps) % warps;
  inner.thread = other.count == 1 ? i32(0) : inner.warp * lanes + lane;
  return inner;
}

bool GpuEnv::has_whole_warpgroups() const {
  const int group = kWarpgroupWarps * target.warp_size;
  return role.first % group == 0 && role.count % group == 0;
}

double GpuEnv::most_tiles() const {
  double tiles = 1;
  for (const Expr& extent : kernel.grid) tiles *= static_cast<double>(facts.range(extent).max);
  return tiles;
}

Stmt rewrite_in_roles(const Stmt& body, const GpuEnv& env,
                      const std::function<Stmt(const Stmt&, const GpuEnv&)>& f) {
  return RoleRewriter(env, f).mutate(body);
}

}  // namespace tw
