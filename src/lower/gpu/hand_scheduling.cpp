#include "lower/gpu/hand_scheduling.h"

#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/expand_gemm.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/tma.h"
#include "lower/indexing.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

/// Whether boxes can make up a region of a tile: it must start as the tile's pattern does.
bool starts_a_box(const Region& tile, const Facts& facts) {
  const Buffer& buffer = tile.buffer;
  if (!buffer->panels) {
    const Expr start = simplify(offset_of(buffer, tile.origin) * bytes(buffer->dtype), facts);
    return facts.divides(128, start) &&
           (tile.rank() == 1 || is_int(buffer->shape.back(), tile.shape.back()));
  }
  const int64_t width = buffer->panels->width;
  return tile.rank() == 2 && tile.shape.back() % width == 0 &&
         facts.divides(width, tile.origin.back()) &&
         facts.divides(8, tile.origin[buffer.rank() - 2]);
}

/// The engine would not see what threads have stored to a tensor.
bool engine_can_start(const Copy& copy, const GpuContext& context) {
  return context.target.has_tma && context.options.tma &&
         !context.facts.may_alias(effects_of(context.kernel.body).writes, copy.source.buffer) &&
         copy.source.buffer->dtype == copy.destination.buffer->dtype &&
         tma_can_address(copy.source, context.facts) && box_for(copy.destination, 1) &&
         starts_a_box(copy.destination, context.facts);
}

/// The program answers for the indices; the layouts are the compiler's to know.
bool is_aligned(const Instruction& copy, const Facts& facts) {
  const Buffer& from = copy.operands[1].as<Address>()->buffer;
  const int64_t count = copy.modifiers.count / bytes(from->dtype);
  return copy.modifiers.count >= 4 && vector_limit(from, facts) % count == 0 &&
         facts.divides(count, from->shape.back()) &&
         vector_limit(copy.operands[0].as<Address>()->buffer, facts) % count == 0;
}

/// An instruction that the program has named itself, and that nothing can stand in for.
Stmt for_target(Instruction op, const SourceLoc& loc, const GpuTarget& target) {
  const DType dtype = op.modifiers.dtype;
  const bool is_mma = op.opcode == Opcode::Mma;
  const bool takes_type = is_float8(dtype)
                              ? target.has_float8_mma
                              : target.has_deep_mma || dtype == DType::F16 || is_integer(dtype);
  if (!has_instruction(target, op.opcode) || (is_mma && !takes_type))
    throw CompileError(loc, target.arch, " has no instruction ", op.opcode,
                       is_mma ? cat(" for ", dtype) : "");
  if (is_mma) op.modifiers.count = target.has_deep_mma ? 0 : 1;
  return {loc, op};
}

class Settler {
 public:
  Settler(const Stmt& body, GpuContext& context)
      : context_(context), has_own_wgmma_(any_stmt(body, is_wgmma)) {}

  Stmt start(const Stmt& s) {
    Code code(s.loc(), context_.facts);
    if (const auto* copy = s.as<Copy>(); copy && copy->asynchronous) {
      if (copy->barrier ? engine_can_start(*copy, context_) : threads_can_start(s, context_)) {
        if (!copy->barrier) filling_[context_.team].insert(copy->destination.buffer);
        return s;
      }
      code.add(Copy{.source = copy->source, .destination = copy->destination, .wish = copy->wish});
      // Any of the threads may be the one to say that it is done.
      if (copy->barrier) code.run(Opcode::BarrierSync);
      return code.finish();
    }
    if (is_instruction(s, Opcode::CopyAsync)) {
      const Instruction& op = *s.as<Instruction>();
      if (!context_.target.has_async_copy || !is_aligned(op, context_.facts))
        return as_loop(op, s.loc(), context_.facts);
      filling_[context_.team].insert(op.operands[0].as<Address>()->buffer);
    }
    if (const auto* gemm = s.as<Gemm>(); gemm && gemm->asynchronous) {
      multiplies_ = true;
      pin_operand(code, gemm->c.buffer);
      pin_operand(code, gemm->a.buffer);
    }
    code.add(s);
    if (is_instruction(s, Opcode::WgmmaWait) && context_.has_whole_warpgroups()) {
      for (const Buffer& registers : in_flight_[context_.team]) pin(code, registers);
      if (s.as<Instruction>()->modifiers.count == 0) in_flight_.erase(context_.team);
    }
    return code.finish();
  }

  Stmt finish(const Stmt& s) const {
    if (!context_.target.has_async_copy) {
      if (is_instruction(s, Opcode::MbarrierInit))
        throw CompileError(s.loc(), context_.target.arch, " has no mbarriers");
      if (is_instruction(s, Opcode::CopyAsyncCommit) || is_instruction(s, Opcode::CopyAsyncWait))
        return {};
    }
    if (is_matrix_instruction(s) || is_instruction(s, Opcode::TmaLoad) ||
        is_instruction(s, Opcode::MbarrierExpect) ||
        is_instruction(s, Opcode::MbarrierArriveExpect))
      return for_target(*s.as<Instruction>(), s.loc(), context_.target);
    if (is_instruction(s, Opcode::WgmmaWait) || is_instruction(s, Opcode::WgmmaFence) ||
        is_instruction(s, Opcode::WgmmaCommit)) {
      const bool is_needed = has_own_wgmma_ || (multiplies_ && context_.has_whole_warpgroups());
      return is_needed ? s : Stmt();
    }
    if (!is_instruction(s, Opcode::CopyAsyncWait)) return s;
    Instruction wait = *s.as<Instruction>();
    for (const auto& [team, tiles] : filling_) {
      if (team.meets(context_.team))
        wait.completes.insert(wait.completes.end(), tiles.begin(), tiles.end());
    }
    return {s.loc(), wait};
  }

  /// Any wait may end the filling of a tile, so those tiles must be known everywhere.
  Stmt allocate_first(const Stmt& body) const {
    std::set<Buffer> filled;
    for (const auto& [team, tiles] : filling_) filled.insert(tiles.begin(), tiles.end());
    if (filled.empty()) return body;
    Code code(body.loc(), context_.facts);
    for (const Buffer& tile : filled) code.allocate(tile);
    code.add(drop_allocations(body, [&](const Buffer& buffer) { return filled.contains(buffer); }));
    return code.finish();
  }

 private:
  void pin_operand(Code& code, const Buffer& operand) {
    if (!operand.in(Scope::Fragment)) return;
    const Buffer& registers = context_.registers(operand);
    if (in_flight_[context_.team].insert(registers).second) pin(code, registers);
  }

  GpuContext& context_;
  bool has_own_wgmma_;
  bool multiplies_ = false;
  std::map<ThreadRange, std::set<Buffer>> filling_, in_flight_;
};

}  // namespace

Stmt settle_asynchrony(const Stmt& body, GpuContext& context) {
  Settler settler(body, context);
  const Stmt started =
      rewrite_in_teams(body, context, [&](const Stmt& s) { return settler.start(s); });
  return rewrite_in_teams(settler.allocate_first(started), context,
                          [&](const Stmt& s) { return settler.finish(s); });
}

std::set<Buffer> tiles_in_unknown_use(const Stmt& body) {
  std::set<Buffer> tiles;
  const bool teams_overlap = has_own_barriers(body);
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* op = s.as<Allocate>(); op && op->buffer->is_pinned) tiles.insert(op->buffer);
    if ((teams_overlap && s.as<Team>()) || starts_filling(s) ||
        (s.as<Gemm>() && s.as<Gemm>()->asynchronous) || s.as<Instruction>() || s.as<Call>()) {
      tiles.merge(effects_of(s).touched());
    }
  });
  return tiles;
}

Stmt expand_bulk_copy(const Copy& copy, const SourceLoc& loc, GpuContext& context) {
  const Region& tile = copy.destination;
  const std::vector<int64_t> box = box_for(tile, 1).value();
  const Var map = make_tensor_map(copy.source, box, tile.buffer, context);
  Code code(loc, context.facts);
  code.when(eq(context.thread, 0), [&] {
    code.run(Opcode::MbarrierExpect,
             {copy.barrier, i32(product(tile.shape) * bytes(tile.buffer->dtype))});
    code.unrolled("box", product(tile.shape) / product(box), [&](const Var& number) {
      const std::vector<Expr> corner = corner_of_box(tile, box, number);
      code.add(tma_instruction(Opcode::TmaLoad,
                               {address(tile.buffer, tile.at(corner)), map, copy.barrier},
                               copy.source, corner));
    });
  });
  return code.finish();
}

}  // namespace tw
