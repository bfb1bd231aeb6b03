#include "emit/seams.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

// In statements, with loops unrolled. Seams cost a few instructions, so usual kernels get none.
constexpr int64_t kLongestUncut = 4000;
constexpr int64_t kPiece = 400;

const For* as_unrolled(const Stmt& s) {
  const auto* loop = s.as<For>();
  return loop && loop->loop_kind == LoopKind::Unrolled ? loop : nullptr;
}

int64_t length_of(const Stmt& s) {
  int64_t length = s.as<Block>() ? 0 : 1;
  if (const For* loop = as_unrolled(s)) {
    length = std::min(as_int(loop->extent).value_or(1), kLongestUncut) * length_of(loop->body);
  } else if (const auto* sequence = s.as<Block>()) {
    for (const Stmt& part : sequence->stmts) length += length_of(part);
  }
  return std::min(length, kLongestUncut + 1);
}

/// A branch while a wgmma is in flight would make the assembler wait for it.
void cut(const Stmt& run, int64_t since, std::set<const void*>& seams) {
  bool in_flight = false;
  for (const Stmt& s : statements(run)) {
    const auto* op = s.as<Instruction>();
    if (op && op->opcode == Opcode::WgmmaFence) in_flight = true;
    if (op && op->opcode == Opcode::WgmmaWait && op->modifiers.count == 0) in_flight = false;
    since += length_of(s);
    if (in_flight || since < kPiece || s.as<Allocate>() || s.as<Let>()) continue;
    const For* loop = as_unrolled(s);
    if (loop && length_of(s) > kLongestUncut && length_of(loop->body) >= kPiece / 4)
      cut(loop->body, kPiece, seams);
    seams.insert(s.id());
    since = 0;
  }
}

}  // namespace

std::set<const void*> find_seams(const Stmt& body) {
  std::set<const void*> seams;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Block>() && length_of(s) > kLongestUncut) cut(s, 0, seams);
  });
  return seams;
}

}  // namespace tw
