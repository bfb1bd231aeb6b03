#include "check/check.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

void check_reducers(const Stmt& loop) {
  const std::vector<Access> accesses = accesses_in(loop);
  for (const Access& access : accesses) {
    const auto otherwise = [&](const Access& other) {
      return other.buffer == access.buffer && !other.update;
    };
    if (access.update && access.buffer.in(Scope::Fragment) &&
        std::ranges::any_of(accesses, otherwise)) {
      throw CompileError(
          loop.loc(), "the reducer '", access.buffer->name,
          "' has no value until this loop has ended, so the loop cannot also read or set it");
    }
  }
}

void check_for_lost_updates(const Parallel& loop) {
  for (const Stmt& s : statements(loop.body)) {
    const auto* store = s.as<Store>();
    if (!store || store->buffer.in(Scope::Local)) continue;
    const Expr element = load(store->buffer, store->indices);
    if (!any_expr(store->value, [&](const Expr& e) { return equal(e, element); })) continue;
    for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
      const Var& var = loop.vars[axis];
      const Taint varies(loop.body, [&](const Expr& e) { return e.same_as(var) || e.as<Load>(); });
      if (as_int(loop.extents[axis]).value_or(0) < 2 || varies.reaches(store->indices)) continue;
      throw CompileError(
          s.loc(), "the iterations ", var.name(), " = 0 and ", var.name(),
          " = 1 of a Parallel loop race to change the same element of '", store->buffer->name,
          "'; use T.reduce_sum or its kin, T.alloc_reducer, T.atomic_add, or a serial loop over ",
          var.name());
    }
  }
}

/// Follows the local buffers in which different threads may hold different values.
class Divergence {
 public:
  void follow(const Stmt& s) {
    if (const auto* parallel = s.as<Parallel>()) {
      for (const Expr& extent : parallel->extents) read(effects_of(extent), s);
      for (const Buffer& written : effects_of(s).writes) {
        if (written.in(Scope::Local)) written_at_[written] = s.loc();
      }
    } else if (const auto* sequence = s.as<Block>()) {
      for (const Stmt& part : sequence->stmts) follow(part);
    } else if (const auto* branch = s.as<If>()) {
      read(effects_of(branch->condition), s);
      perhaps(branch->then_body);
      perhaps(branch->else_body);
    } else if (s.as<For>() || s.as<While>()) {
      for (int turn = 0; turn < 2; ++turn) {
        if (!s.as<For>() || turn == 0)
          read(effects_of(s.as<For>() ? s.as<For>()->extent : s.as<While>()->condition), s);
        perhaps(s.as<For>() ? s.as<For>()->body : s.as<While>()->body);
      }
    } else if (s) {
      read(effects_of(s), s);
      if (const auto* allocate = s.as<Allocate>()) written_at_.erase(allocate->buffer);
      const auto* store = s.as<Store>();
      if (store && store->buffer.in(Scope::Local) && store->buffer.storage_size() == 1)
        written_at_.erase(store->buffer);
    }
  }

 private:
  void perhaps(const Stmt& s) {
    const auto before = written_at_;
    follow(s);
    written_at_.insert(before.begin(), before.end());
  }

  void read(const Effects& effects, const Stmt& s) const {
    for (const auto& [buffer, loc] : written_at_) {
      if (!effects.reads.contains(buffer)) continue;
      throw CompileError(
          s.loc(), "each thread has its own '", buffer->name, "', and the Parallel loop at line ",
          loc.line(),
          " left different values in them; use T.alloc_reducer to combine the iterations' values, "
          "or T.alloc_fragment to keep one for each");
    }
  }

  std::map<Buffer, SourceLoc> written_at_;
};

}  // namespace

void check_kernel(const Kernel& kernel) {
  for_each_stmt(kernel.body, [](const Stmt& s) {
    if (!s.as<Parallel>()) return;
    check_reducers(s);
    check_for_lost_updates(*s.as<Parallel>());
  });
  Divergence().follow(kernel.body);
}

}  // namespace tw
