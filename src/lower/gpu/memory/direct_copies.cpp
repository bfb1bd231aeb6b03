#include "lower/gpu/memory/direct_copies.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/uniformity.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/touches.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/place.h"

namespace tw {
namespace {

/// So many are fetched sooner through registers.
constexpr int64_t kVectorsThatRegistersHold = 8;

bool has_copies_under_way(const Stmt& s) {
  return contains(s, Opcode::CopyAsyncCommit) || contains(s, Opcode::CopyAsync) ||
         any_stmt(s, [](const Stmt& part) { return starts_filling(part) && is_dealt(part); });
}

class Copier {
 public:
  Copier(const Stmt& body, const GpuEnv& env)
      : placement_(Placement::of(env.kernel.body)),
        is_warp_specialized_(has_producer(env.kernel.body)),
        written_(effects_of(body).writes),
        uniformity_(body, env.thread_names()) {}

  Stmt run(const Stmt& body, const GpuEnv& env) const {
    std::vector<Stmt> result;
    std::vector<Buffer> filling;
    const auto await = [&](const SourceLoc& loc) {
      if (filling.empty()) return;
      Instruction wait{Opcode::CopyAsyncWait, {}, {.count = 0}};
      wait.completes = std::exchange(filling, {});
      result.emplace_back(loc, Instruction{Opcode::CopyAsyncCommit});
      result.emplace_back(loc, wait);
    };
    for (const Stmt& s : statements(body)) {
      if (!may_run_beside(s, filling)) await(s.loc());
      const bool starts = suits(s, env);
      if (starts) filling.push_back(*effects_of(s).writes.begin());
      result.push_back(starts ? Stmt(s.loc(), Async{s}) : within(s, env));
    }
    if (!filling.empty()) await(result.back().loc());
    return block(result);
  }

 private:
  /// A wait within a pipeline of cp.async would drain it.
  Stmt within(const Stmt& s, const GpuEnv& env) const {
    if (const auto* role = s.as<WarpRole>())
      return {s.loc(), WarpRole{role->threads, run(role->body, env.within(role->threads))}};
    if (uniformity_.is_per_thread(s) || has_copies_under_way(s)) return s;
    if (const auto* op = s.as<If>())
      return {s.loc(), If{op->condition, run(op->then_body, env), run(op->else_body, env)}};
    if (const auto* op = s.as<While>()) return {s.loc(), While{op->condition, run(op->body, env)}};
    if (!s.as<For>()) return s;
    For loop = *s.as<For>();
    loop.body = run(loop.body, env);
    return {s.loc(), loop};
  }

  bool suits(const Stmt& s, const GpuEnv& env) const {
    if (!(s.as<Copy>() || s.as<Parallel>()) || !is_dealt(s) || !threads_can_start(s, env) ||
        uniformity_.observes_threads(s))
      return false;
    const auto is_steady = [&](const Buffer& b) {
      return b.in(Scope::Local) || (has_bounds(b) && !env.facts.may_alias(written_, b));
    };
    if (is_warp_specialized_ && !env.is_helper()) return false;
    const int64_t held = env.is_helper() ? 1 : kVectorsThatRegistersHold;
    return bytes_surely_filled(s, env.facts) > held * kVectorBytes * env.threads() &&
           std::ranges::all_of(effects_of(s).reads, is_steady);
  }

  bool may_run_beside(const Stmt& s, const std::vector<Buffer>& filling) const {
    const auto is_plain = [](const Stmt& part) {
      return part.as<Let>() || part.as<Allocate>() || part.as<Store>() || part.as<Copy>() ||
             part.as<Parallel>() || part.as<Block>() || part.as<If>();
    };
    const auto is_being_filled = [&](const Buffer& b) {
      return b.in(Scope::Shared) && std::ranges::any_of(filling, [&](const Buffer& tile) {
               return placement_.overlap(b, tile);
             });
    };
    return filling.empty() || (!any_stmt(s, std::not_fn(is_plain)) &&
                               std::ranges::none_of(effects_of(s).touched(), is_being_filled));
  }

  Placement placement_;
  bool is_warp_specialized_;
  std::set<Buffer> written_;
  Uniformity uniformity_;
};

}  // namespace

Stmt copy_directly(const Stmt& body, const GpuEnv& env) {
  const bool counts_own_groups =
      !env.kernel.sources.empty() || (env.kernel.schedules_itself && has_copies_under_way(body));
  return counts_own_groups || !env.options.automatic_barriers ? body
                                                              : Copier(body, env).run(body, env);
}

}  // namespace tw
