#include "analysis/uniformity.h"

#include <algorithm>

#include "analysis/leftovers.h"
#include "analysis/roles.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The statements directly within a block, a branch or a serial loop.
std::vector<Stmt> parts_of(const Stmt& s) {
  if (const auto* op = s.as<Block>()) return op->stmts;
  if (const auto* op = s.as<If>()) return {op->then_body, op->else_body};
  if (const auto* op = s.as<For>()) return {op->body};
  if (const auto* op = s.as<While>()) return {op->body};
  if (const auto* op = s.as<WarpRole>()) return {op->body};
  return {};
}

/// The locals that one role writes, and that are read by threads both within it and outside.
std::set<Buffer> written_by_some(const Stmt& body) {
  if (!contains<WarpRole>(body)) return {};
  std::set<Buffer> result;
  const auto effects = effects_by_role(body, {0, INT32_MAX});
  for (const auto& [writers, written] : effects) {
    for (const auto& [readers, read] : effects) {
      if (!writers.meets(readers) || writers.holds(readers)) continue;
      for (const Buffer& buffer : written.writes) {
        if (buffer.in(Scope::Local) && read.reads.contains(buffer)) result.insert(buffer);
      }
    }
  }
  return result;
}

}  // namespace

Uniformity::Uniformity(const Stmt& body, const std::vector<Var>& sources) {
  for (const Var& source : sources) varying_.insert(source.id());
  for (const Leftover& leftover : find_leftovers(body)) varying_.insert(leftover.local.id());
  for (const Buffer& local : written_by_some(body)) varying_.insert(local.id());
  size_t known = 0;
  do {
    known = varying_.size();
    spread(body, false);
  } while (varying_.size() > known);
}

bool Uniformity::varies(const Expr& e) const {
  return any_expr(e, [&](const Expr& part) {
    const auto* element = part.as<Load>();
    return element ? varies(element->buffer) : varying_.contains(part.id());
  });
}

bool Uniformity::is_per_thread(const Stmt& s) const {
  if (const auto* op = s.as<Let>()) return varies(op->value);
  if (const auto* op = s.as<If>()) return varies(op->condition);
  if (const auto* op = s.as<For>()) return varies(op->extent) || jumps_unevenly(op->body);
  if (const auto* op = s.as<While>()) return varies(op->condition) || jumps_unevenly(op->body);
  if (const auto* op = s.as<Store>()) {
    return varies(op->buffer) || varies(op->value) ||
           std::ranges::any_of(op->indices, [&](const Expr& index) { return varies(index); });
  }
  return s.as<Update>() || s.as<Call>() || s.as<Print>() || is_lane_exchange(s) ||
         is_matrix_instruction(s) || is_instruction(s, Opcode::Prefetch) ||
         is_instruction(s, Opcode::CopyAsync);
}

bool Uniformity::observes_threads(const Stmt& collective) const {
  bool found = any_stmt(collective, is_lane_exchange);
  for_each_expr(collective, [&](const Expr& e) { found |= varying_.contains(e.id()); });
  return found || std::ranges::any_of(effects_of(collective).touched(),
                                      [&](const Buffer& buffer) { return varies(buffer); });
}

std::vector<Stmt> Uniformity::per_thread_parts(const Stmt& body) const {
  if (is_per_thread(body)) return {body};
  std::vector<Stmt> result;
  for (const Stmt& part : parts_of(body)) {
    const std::vector<Stmt> found = per_thread_parts(part);
    result.insert(result.end(), found.begin(), found.end());
  }
  return result;
}

void Uniformity::spread(const Stmt& s, bool diverged) {
  diverged = diverged || is_per_thread(s);
  for (const Stmt& part : parts_of(s)) spread(part, diverged);
  if (!diverged) return;
  if (const auto* op = s.as<Let>()) varying_.insert(op->var.id());
  if (const auto* op = s.as<For>()) varying_.insert(op->var.id());
  if (!s.as<Store>() && !s.as<Update>() && !s.as<Instruction>() && !s.as<Call>()) return;
  for (const Buffer& written : effects_of(s).writes) {
    if (written.in(Scope::Local)) varying_.insert(written.id());
  }
}

bool Uniformity::jumps_unevenly(const Stmt& body) const {
  if (!body.as<If>() && !body.as<Block>()) return false;
  return is_per_thread(body) ? jumps_out(body)
                             : std::ranges::any_of(parts_of(body), [&](const Stmt& part) {
                                 return jumps_unevenly(part);
                               });
}

std::optional<int64_t> only_thread(const Stmt& s, const Var& thread) {
  const auto* branch = s.as<If>();
  const auto* test = branch && !branch->else_body ? branch->condition.as<Binary>() : nullptr;
  if (!test || test->op != BinaryOp::Eq) return std::nullopt;
  return test->a.same_as(thread)   ? as_int(test->b)
         : test->b.same_as(thread) ? as_int(test->a)
                                   : std::nullopt;
}

bool tells_threads_apart(const Kernel& kernel) {
  const Uniformity uniformity(kernel.body, {kernel.thread});
  return any_stmt(kernel.body, [&](const Stmt& s) {
    return s.as<Parallel>() && uniformity.observes_threads(s);
  });
}

}  // namespace tw
