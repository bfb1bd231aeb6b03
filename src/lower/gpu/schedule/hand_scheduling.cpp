#include "lower/gpu/schedule/hand_scheduling.h"

#include <algorithm>

#include "analysis/contiguity.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/tma.h"
#include "lower/gpu/thread/expand_gemm.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

std::optional<Declined> obstacle_to_starting(const Copy& copy, const GpuEnv& env) {
  const Buffer& tensor = copy.source.buffer;
  const Region& tile = copy.destination;
  if (!env.target.has_tma || !env.options.tma) return because("TMA is missing or turned off");
  // TMA would not see what threads have stored to a tensor.
  if (env.facts.may_alias(effects_of(env.kernel.body).writes, tensor))
    return because("the kernel may write '", tensor->name, "'");
  if (tensor->dtype != tile.buffer->dtype) return because("it converts the elements");
  if (auto why = obstacle_to_tma(copy.source, env.facts)) return why;
  if (!box_for(tile, 1) || !starts_a_box(tile, env.facts))
    return because("no boxes make up that part of '", tile.buffer->name, "'");
  return std::nullopt;
}

/// No other copy can stand in for a multicast, since the other blocks need not name its source.
bool tma_can_start(const Copy& copy, const SourceLoc& loc, const GpuEnv& env) {
  const std::optional<Declined> why = obstacle_to_starting(copy, env);
  if (why && copy.cluster_mask != 0)
    throw CompileError(loc, "a multicast needs TMA, which cannot make this copy: ", why->reason);
  return !why;
}

/// The program answers for the indices; the layouts are the compiler's to know.
bool is_aligned(const Instruction& copy, const Facts& facts) {
  const Buffer& from = copy.operands[1].as<Address>()->buffer;
  const int64_t count = copy.modifiers.count / bytes(from->dtype);
  return copy.modifiers.count >= 4 && !from->is_all_memory &&
         vector_limit(from, facts) % count == 0 && facts.divides(count, from->shape.back()) &&
         vector_limit(copy.operands[0].as<Address>()->buffer, facts) % count == 0;
}

/// An instruction that the program has named itself, and that nothing can stand in for.
Stmt for_target(Instruction op, const SourceLoc& loc, const GpuTarget& target) {
  const DType dtype = op.modifiers.dtype;
  const bool is_mma = op.opcode == Opcode::Mma;
  const MmaAtom* atom = target.atoms.empty() ? nullptr : target.atoms.back();
  const bool takes_type = atom && (is_integer(dtype) || atom->takes(dtype) ||
                                   (dtype == DType::F64 && !atom->is_issued_in_halves));
  if (!has_instruction(target, op.opcode) || (is_mma && !takes_type))
    throw CompileError(loc, target.arch, " has no instruction ", op.opcode,
                       is_mma ? cat(" for ", dtype) : "");
  if (is_mma) op.modifiers.count = atom->is_issued_in_halves ? 1 : 0;
  return {loc, op};
}

bool orders_wgmma(const Stmt& s) {
  return is_instruction(s, Opcode::WgmmaWait) || is_instruction(s, Opcode::WgmmaFence) ||
         is_instruction(s, Opcode::WgmmaCommit);
}

class Settler {
 public:
  explicit Settler(const Stmt& body) : has_own_wgmma_(any_stmt(body, is_wgmma)) {}

  Stmt start(const Stmt& s, const GpuEnv& env) {
    Code code(s.loc(), env.facts);
    if (const auto* copy = started<Copy>(s)) {
      if (copy->barrier ? tma_can_start(*copy, s.loc(), env)
                        : threads_can_start(s.as<Async>()->operation, env)) {
        if (!copy->barrier) filling_[env.role].insert(copy->destination.buffer);
        return s;
      }
      code.add(Copy{.source = copy->source, .destination = copy->destination, .wish = copy->wish});
      // Any of the threads may be the one to say that it is done.
      if (copy->barrier) code.run(Opcode::BarrierSync);
      return code.finish();
    }
    if (started<Parallel>(s)) {
      if (!env.target.has_async_copy) return s.as<Async>()->operation;
      filling_[env.role].merge(effects_of(s).writes);
    }
    if (is_instruction(s, Opcode::CopyAsync)) {
      const Instruction& op = *s.as<Instruction>();
      if (!env.target.has_async_copy || !is_aligned(op, env.facts))
        return as_loop(op, s.loc(), env.facts);
      filling_[env.role].insert(op.operands[0].as<Address>()->buffer);
    }
    if (const auto* gemm = started<Gemm>(s)) {
      multiplies_ = true;
      pin_operand(code, gemm->c.buffer, env.role);
      pin_operand(code, gemm->a.buffer, env.role);
    }
    code.add(s);
    if (is_instruction(s, Opcode::WgmmaWait) && env.has_whole_warpgroups()) {
      for (const Buffer& registers : in_flight_[env.role]) pin(code, registers);
      if (s.as<Instruction>()->modifiers.count == 0) in_flight_.erase(env.role);
    }
    return code.finish();
  }

  Stmt finish(const Stmt& s, const GpuEnv& env) const {
    if (!env.target.has_async_copy) {
      if (is_instruction(s, Opcode::MbarrierInit))
        throw CompileError(s.loc(), env.target.arch, " has no mbarriers");
      if (is_instruction(s, Opcode::CopyAsyncCommit) || is_instruction(s, Opcode::CopyAsyncWait))
        return {};
    }
    if (is_matrix_instruction(s) || is_instruction(s, Opcode::TmaLoad) ||
        is_instruction(s, Opcode::MbarrierExpect) ||
        is_instruction(s, Opcode::MbarrierArriveExpect))
      return for_target(*s.as<Instruction>(), s.loc(), env.target);
    if (orders_wgmma(s)) {
      const bool is_needed = has_own_wgmma_ || (multiplies_ && env.has_whole_warpgroups());
      return is_needed ? s : Stmt();
    }
    if (!is_instruction(s, Opcode::CopyAsyncWait)) return s;
    Instruction wait = *s.as<Instruction>();
    for (const auto& [role, tiles] : filling_) {
      if (role.meets(env.role))
        wait.completes.insert(wait.completes.end(), tiles.begin(), tiles.end());
    }
    return {s.loc(), wait};
  }

  /// Any wait may end the filling of a tile, so those tiles must be known everywhere.
  Stmt allocate_first(const Stmt& body, const GpuEnv& env) const {
    std::set<Buffer> filled;
    for (const auto& [role, tiles] : filling_) filled.insert(tiles.begin(), tiles.end());
    if (filled.empty()) return body;
    Code code(body.loc(), env.facts);
    for (const Buffer& tile : filled) code.allocate(tile);
    code.add(drop_allocations(body, [&](const Buffer& buffer) { return filled.contains(buffer); }));
    return code.finish();
  }

 private:
  void pin_operand(Code& code, const Buffer& operand, ThreadRange role) {
    if (!operand.in(Scope::Fragment)) return;
    const Buffer registers = operand.registers();
    if (in_flight_[role].insert(registers).second) pin(code, registers);
  }

  bool has_own_wgmma_;
  bool multiplies_ = false;
  std::map<ThreadRange, std::set<Buffer>> filling_, in_flight_;
};

}  // namespace

Stmt take_over_gemms(const Stmt& body) {
  const Stmt plain = rewrite_stmts(body, [](const Stmt& s) {
    return started<Gemm>(s) ? s.as<Async>()->operation : orders_wgmma(s) ? Stmt() : s;
  });
  const auto is_pipelined = [](const Stmt& s) { return s.as<For>() && s.as<For>()->stages > 1; };
  const bool suits = any_stmt(body, is_pipelined) && !contains<WarpRole>(body) &&
                     !contains<Call>(body) && !is_scheduled_by_hand(plain);
  return suits ? plain : body;
}

Kernel settle_asynchrony(Kernel kernel, const GpuEnv& env) {
  kernel.schedules_itself = is_scheduled_by_hand(kernel.body);
  Settler settler(kernel.body);
  const Stmt begun = rewrite_in_roles(kernel.body, env, std::bind_front(&Settler::start, &settler));
  kernel.body = rewrite_in_roles(settler.allocate_first(begun, env), env,
                                 std::bind_front(&Settler::finish, &settler));
  return kernel;
}

std::set<Buffer> tiles_in_unknown_use(const Stmt& body, const GpuEnv& env) {
  std::set<Buffer> tiles;
  const bool roles_overlap = has_own_barriers(body);
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* op = s.as<Allocate>(); op && op->buffer->is_pinned) tiles.insert(op->buffer);
    if ((roles_overlap && s.as<WarpRole>()) || (env.kernel.schedules_itself && s.as<Async>()) ||
        s.as<Instruction>() || s.as<Call>()) {
      tiles.merge(effects_of(s).touched());
    }
  });
  // Split-K's blocks write each other's tiles only between two barriers, if the first comes before
  // those exist.
  for_each<Block>(env.kernel.splits > 1 ? body : Stmt(), [&](const Block& op) {
    auto s = std::ranges::find_if(op.stmts, is_cluster_barrier);
    if (std::count_if(s, op.stmts.end(), is_cluster_barrier) != 2) return;
    while ((++s)->as<Allocate>()) tiles.erase(s->as<Allocate>()->buffer);
  });
  return tiles;
}

}  // namespace tw
