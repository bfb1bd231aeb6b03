#include "lower/gpu/waves.h"

#include <utility>

#include "analysis/teams.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

constexpr int kHalf = 32;

std::string obstacle(const Stmt& s, const GpuContext& context) {
  const int lanes = context.target.warp_size;
  if (const auto* team = s.as<Team>(); team && team->threads.count > 1) {
    const ThreadRange threads = team->threads;
    if (threads.first % lanes != 0 ||
        (threads.end() % lanes != 0 && threads.end() != context.threads()))
      return cat("give tile operations to part of a wave of ", lanes, " threads");
  }
  if (const auto* op = s.as<Instruction>()) {
    if (op->opcode == Opcode::BarrierArrive ||
        (op->opcode == Opcode::BarrierSync && !is_plain_barrier(s)))
      return "use numbered barriers, or one barrier in several arms of a branch";
    if (op->opcode == Opcode::GridSync) return "use T.sync_grid";
  }
  if (const auto* op = s.as<Print>(); op && !op->fails) return "print";
  return is_communication(s) ? "communicate" : "";
}

}  // namespace

Stmt fit_to_waves(const Stmt& body, const GpuContext& context) {
  if (!context.target.is_amd) return body;
  const Expr first = context.kernel.thread % context.target.warp_size / kHalf * kHalf;
  return rewrite_stmts(body, [&](const Stmt& s) -> Stmt {
    if (const std::string what = obstacle(s, context); !what.empty())
      throw CompileError(s.loc(), "a kernel for ", context.target.arch, " cannot ", what);
    if (!is_instruction(s, Opcode::Shuffle) && !is_instruction(s, Opcode::WarpSync)) return s;
    Instruction op = *s.as<Instruction>();
    if (std::exchange(op.modifiers.count, 1) == 0)
      op.operands.push_back(constant(DType::U32, UINT32_MAX));
    op.operands.back() =
        binary(BinaryOp::Shl, cast(DType::U64, op.operands.back()), cast(DType::U64, first));
    if (op.opcode == Opcode::Shuffle) op.operands[2] = op.operands[2] + first;
    return {s.loc(), op};
  });
}

}  // namespace tw
