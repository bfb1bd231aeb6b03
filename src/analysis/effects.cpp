#include "analysis/effects.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

struct Collector final : Visitor {
  Effects effects;

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) effects.reads.insert(op->buffer);
    if (const auto* op = e.as<Address>()) note(op->buffer, op->buffer);
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (const auto* op = s.as<Store>()) effects.writes.insert(op->buffer);
    if (const auto* op = s.as<Update>()) {
      note(op->buffer, op->buffer);
      if (op->previous) effects.writes.insert(op->previous);
    }
    if (const auto* op = s.as<Call>(); op && op->result) effects.writes.insert(op->result);
    if (const auto* op = s.as<Fill>()) effects.writes.insert(op->destination.buffer);
    if (const auto* op = s.as<Copy>()) note(op->source.buffer, op->destination.buffer);
    if (is_instruction(s, Opcode::CopyAsync)) {
      const std::vector<Expr>& operands = s.as<Instruction>()->operands;
      note(operands[1].as<Address>()->buffer, operands[0].as<Address>()->buffer);
      visit_children(operands[0]), visit_children(operands[1]), visit(operands[2]);
      return;
    }
    if (is_instruction(s, Opcode::LoadMatrix) && s.as<Instruction>()->operands[1].as<Address>()) {
      const std::vector<Expr>& operands = s.as<Instruction>()->operands;
      note(operands[1].as<Address>()->buffer, operands[0].as<Address>()->buffer);
      visit_children(operands[0]), visit_children(operands[1]);
      return;
    }
    if (const auto* op = s.as<Instruction>())
      effects.reads.insert(op->reads.begin(), op->reads.end());
    if (const auto* op = s.as<Await>()) {
      effects.reads.insert(op->operands.begin(), op->operands.end());
      for (const Buffer& accumulator : op->accumulators) note(accumulator, accumulator);
    }
    if (const auto* op = s.as<Handover>()) {
      effects.reads.insert(op->slot);
      if (op->step >= Handover::Step::Advance) effects.writes.insert(op->slot);
    }
    if (const auto* op = s.as<MakeTensorMap>()) effects.reads.insert(op->tensor);
    if (is_instruction(s, Opcode::Prefetch))
      return visit_children(s.as<Instruction>()->operands[0]);
    if (const auto* op = s.as<Gemm>()) {
      for (const auto read : op->operands()) note((op->*read).buffer, op->c.buffer);
    }
    visit_children(s);
  }

  void note(const Buffer& read, const Buffer& written) {
    effects.reads.insert(read);
    effects.writes.insert(written);
  }
};

}  // namespace

std::set<Buffer> Effects::touched() const {
  std::set<Buffer> all = reads;
  all.insert(writes.begin(), writes.end());
  return all;
}

void Effects::add(const Effects& other) {
  reads.insert(other.reads.begin(), other.reads.end());
  writes.insert(other.writes.begin(), other.writes.end());
}

Effects effects_of(const Stmt& s) {
  Collector collector;
  collector.visit(s);
  return collector.effects;
}

Effects effects_of(const Expr& e) {
  Collector collector;
  collector.visit(e);
  return collector.effects;
}

std::vector<Access> accesses_in(const Stmt& s) {
  std::vector<Access> result;
  for_each<Store>(s, [&](const Store& op) { result.push_back({op.buffer, op.indices, true}); });
  for_each<Update>(s, [&](const Update& op) {
    result.push_back({op.buffer, op.indices, true, op.op});
    if (op.previous) result.push_back({op.previous, {i32(0)}, true});
  });
  for_each<Call>(s, [&](const Call& op) {
    for (const Expr& argument : op.arguments) {
      if (const auto* at = argument.as<Address>())
        result.push_back({at->buffer, at->indices, true});
    }
  });
  for_each_expr(s, [&](const Expr& e) {
    if (const auto* op = e.as<Load>()) result.push_back({op->buffer, op->indices, false});
  });
  return result;
}

bool may_talk_to_other_blocks(const Stmt& s) {
  return (s.as<Update>() && s.as<Update>()->buffer.in(Scope::Global)) || s.as<Call>() ||
         is_instruction(s, Opcode::GridSync) || is_instruction(s, Opcode::FenceMemory) ||
         is_cluster_barrier(s) || is_communication(s);
}

bool jumps_out(const Stmt& body) {
  if (const auto* op = body.as<If>()) return jumps_out(op->then_body) || jumps_out(op->else_body);
  if (const auto* op = body.as<Block>()) return std::ranges::any_of(op->stmts, jumps_out);
  return body.as<Jump>() != nullptr;
}

Taint::Taint(const Stmt& root, std::function<bool(const Expr&)> is_source)
    : is_source_(std::move(is_source)) {
  for_each<Let>(root, [&](const Let& op) {
    if (reaches(op.value)) names_.insert(op.var.id());
  });
}

Taint::Taint(const Stmt& root, const Var& source)
    : Taint(root, [source](const Expr& e) { return e.same_as(source); }) {}

bool Taint::reaches(const Expr& e) const {
  return any_expr(e,
                  [&](const Expr& part) { return names_.contains(part.id()) || is_source_(part); });
}

bool Taint::reaches(const std::vector<Expr>& any) const {
  return std::ranges::any_of(any, [&](const Expr& e) { return reaches(e); });
}

}  // namespace tw
