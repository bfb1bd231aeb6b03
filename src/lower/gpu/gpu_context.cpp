#include "lower/gpu/gpu_context.h"

#include "ir/traverse.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {

const Buffer& GpuContext::registers(const Buffer& fragment) {
  Buffer& array = register_arrays[fragment];
  if (!array) array = storage_for(fragment, Scope::Local, team.first);
  return array;
}

DependenceGraph GpuContext::graph_of(const Stmt& body) const {
  BufferMap fragments;
  for (const auto& [fragment, array] : register_arrays) fragments[array] = fragment;
  return {body, facts, fragments};
}

bool GpuContext::has_whole_warpgroups() const {
  const int group = kWarpgroupWarps * target.warp_size;
  return team.first % group == 0 && team.count % group == 0;
}

double GpuContext::most_tiles() const {
  double tiles = 1;
  for (const Expr& extent : kernel.grid) tiles *= static_cast<double>(facts.range(extent).max);
  return tiles;
}

InTeam::InTeam(GpuContext& context, ThreadRange team)
    : context_(context), team_(context.team), warp_(context.warp), thread_(context.thread) {
  if (team == context.team) return;
  const int lanes = context.target.warp_size;
  context.team = team;
  context.warp = context.team_warps.try_emplace(team, "team_warp").first->second;
  context.facts.define_index(context.warp, i32(ceil_div(team.count, lanes)));
  context.thread = team.count == 1 ? i32(0) : context.warp * lanes + context.lane;
}

InTeam::~InTeam() {
  context_.team = team_;
  context_.warp = warp_;
  context_.thread = thread_;
}

Stmt rewrite_in_teams(const Stmt& body, GpuContext& context,
                      const std::function<Stmt(const Stmt&)>& f) {
  struct Rewriter final : Mutator {
    GpuContext* context = nullptr;
    const std::function<Stmt(const Stmt&)>* f = nullptr;

    Expr mutate(const Expr& e) override { return e; }
    Stmt mutate(const Stmt& s) override {
      Stmt result;
      {
        const InTeam inside(*context, s.as<Team>() ? s.as<Team>()->threads : context->team);
        result = mutate_children(s);
      }
      return result && result.kind() == s.kind() ? (*f)(result) : result;
    }
  } rewriter;
  rewriter.context = &context;
  rewriter.f = &f;
  return rewriter.mutate(body);
}

}  // namespace tw
