#include "check/threads.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool is_collective(const Stmt& s) {
  return s.as<Parallel>() || s.as<Copy>() || s.as<Fill>() || s.as<Gemm>();
}

void check_operands(const Stmt& collective, const Uniformity& uniformity) {
  const auto refuse = [&](const std::string& name) {
    throw CompileError(collective.loc(), "this is the work of the whole block, so it cannot use '",
                       name, "', which differs from thread to thread");
  };
  for_each_expr(collective, [&](const Expr& e) {
    if (e.as<Variable>() && uniformity.varies(e)) refuse(e.as<Variable>()->name);
  });
  for (const Buffer& buffer : effects_of(collective).touched()) {
    if (uniformity.varies(buffer)) refuse(buffer->name);
  }
}

void check_exchanges(const Stmt& region, const Uniformity& uniformity) {
  std::vector<std::pair<Stmt, Access>> earlier;
  for_each_stmt(region, [&](const Stmt& s) {
    if (!s.as<Let>() && !s.as<Store>()) return;
    std::vector<std::pair<Stmt, Access>> own;
    for (const Access& access : accesses_in(s)) {
      const auto varies = [&](const Expr& index) { return uniformity.varies(index); };
      if (!access.buffer.in(Scope::Shared) || std::ranges::none_of(access.indices, varies))
        continue;
      own.emplace_back(s, access);
      for (const auto& [writer, write] : earlier) {
        if (!write.writes || access.writes || write.buffer != access.buffer ||
            equal(write.indices, access.indices))
          continue;
        throw CompileError(
            s.loc(), "this may read what another thread wrote to '", access.buffer->name,
            "' at line ", writer.loc().line(),
            ", but no barrier can stand in the branch or loop at line ", region.loc().line(),
            ", which only some threads take; end it between the two, and begin it again");
      }
    }
    earlier.insert(earlier.end(), own.begin(), own.end());
  });
}

}  // namespace

void check_threads(const Kernel& kernel) {
  const Uniformity uniformity(kernel.body, {kernel.thread});
  for (const Stmt& region : uniformity.per_thread_parts(kernel.body)) {
    if (region.as<Instruction>()) continue;
    for_each_stmt(region, [&](const Stmt& s) {
      if (!is_collective(s) && !s.as<Instruction>()) return;
      throw CompileError(
          s.loc(),
          "all threads must get here together, but only some take the branch or loop at line ",
          region.loc().line());
    });
    check_exchanges(region, uniformity);
  }
  for_each_stmt(kernel.body, [&](const Stmt& s) {
    if (is_collective(s)) check_operands(s, uniformity);
  });
}

}  // namespace tw
