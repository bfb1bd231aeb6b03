#include "check/threads.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/roles.h"
#include "analysis/uniformity.h"
#include "check/exchanges.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

[[noreturn]] void refuse_operand(const Stmt& collective, const std::string& name) {
  throw CompileError(collective.loc(), "this is the work of the whole block, so it cannot use '",
                     name, "', which differs from thread to thread");
}

void check_operands(const Stmt& collective, const Uniformity& uniformity) {
  for_each_expr(collective, [&](const Expr& e) {
    if (e.as<Variable>() && uniformity.varies(e))
      refuse_operand(collective, e.as<Variable>()->name);
  });
  for (const Buffer& buffer : effects_of(collective).touched()) {
    if (uniformity.varies(buffer)) refuse_operand(collective, buffer->name);
  }
}

/// A loop would take each thread's own place for its share of the elements.
void check_numbers(const Stmt& loop, const Uniformity& uniformity, const Taint& by_number,
                   const Taint& by_data) {
  for_each_expr(loop, [&](const Expr& e) {
    if (e.as<Variable>() && uniformity.varies(e) && by_number.reaches(e) && !by_data.reaches(e))
      refuse_operand(loop, e.as<Variable>()->name);
  });
}

/// Whether threads part at a branch or loop by their numbers alone.
bool parts_by_number(const Stmt& region, const Taint& by_number, const Taint& by_data) {
  const auto parts = [&](const Expr& e) { return by_number.reaches(e) && !by_data.reaches(e); };
  if (const auto* branch = region.as<If>()) return parts(branch->condition);
  const auto* loop = region.as<For>();
  const bool leaves_early = loop && std::ranges::any_of(statements(loop->body), [&](const Stmt& s) {
                              return jumps_out(s) && parts_by_number(s, by_number, by_data);
                            });
  return leaves_early || (loop && parts(loop->extent));
}

void check_attendance(const Stmt& region) {
  for_each_stmt(region, [&](const Stmt& s) {
    const bool is_barrier = is_plain_barrier(s);
    if (!is_collective(s) && !is_barrier) return;
    throw CompileError(
        s.loc(),
        "all threads must get here together, but only some take the branch or loop at line ",
        region.loc().line(),
        is_barrier ? "; for whole warps, count them: T.sync_threads(id, threads)"
                   : "; shared work can be given to one thread, or to a run of whole warps");
  });
}

void check_communication(const Kernel& kernel, const Uniformity& uniformity) {
  std::vector<Stmt> parts = uniformity.per_thread_parts(kernel.body);
  for_each<WarpRole>(kernel.body, [&](const WarpRole& role) { parts.push_back(role.body); });
  for_each_stmt(block(parts), [](const Stmt& s) {
    if (!is_instruction(s, Opcode::Publish)) return;
    throw CompileError(s.loc(),
                       "the whole block communicates together, but only some threads may get here; "
                       "for an operation of each, use a T.Parallel loop");
  });
}

void check_sole_writer(const Stmt& s, const Uniformity& uniformity) {
  const auto* store = s.as<Store>();
  const auto varies = [&](const Expr& e) { return uniformity.varies(e); };
  if (!store || !store->buffer.in(Scope::Fragment) || std::ranges::any_of(store->indices, varies))
    return;
  throw CompileError(s.loc(), "all threads store values of their own to the same element of '",
                     store->buffer->name,
                     "', which they share; give each its own with T.alloc_var or T.alloc_local");
}

}  // namespace

void check_threads(const Kernel& kernel) {
  const Uniformity uniformity(kernel.body, {kernel.thread});
  check_communication(kernel, uniformity);
  const Taint by_number(kernel.body, kernel.thread);
  const Taint by_data(kernel.body, [](const Expr& e) { return e.as<Load>() != nullptr; });
  std::set<const void*> stores;
  for (const Stmt& region : uniformity.per_thread_parts(kernel.body)) {
    if (region.as<Store>()) stores.insert(region.id());
    if (parts_by_number(region, by_number, by_data)) check_attendance(region);
    if (!any_stmt(region, is_collective)) check_exchanges(kernel, region, uniformity);
  }
  for_each_with_role(kernel.body, {0, kernel.threads}, [&](const Stmt& s, ThreadRange threads) {
    if (threads.count > 1 && stores.contains(s.id())) check_sole_writer(s, uniformity);
  });
  for_each_stmt(kernel.body, [&](const Stmt& s) {
    if (const auto* loop = s.as<Parallel>()) {
      if (loop->is_tile_operation) check_numbers(s, uniformity, by_number, by_data);
    } else if (is_collective(s) || is_instruction(s, Opcode::Publish)) {
      check_operands(s, uniformity);
    }
  });
}

}  // namespace tw
