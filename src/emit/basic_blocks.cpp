#include "emit/basic_blocks.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

// In statements, with loops unrolled. Splits cost a few instructions, so usual kernels get none.
constexpr int64_t kLongestUnsplit = 4000;
constexpr int64_t kPiece = 400;

const For* as_unrolled(const Stmt& s) {
  const auto* loop = s.as<For>();
  return loop && loop->loop_kind == LoopKind::Unrolled ? loop : nullptr;
}

int64_t length_of(const Stmt& s) {
  int64_t length = s.as<Block>() ? 0 : 1;
  if (const For* loop = as_unrolled(s)) {
    length = std::min(as_int(loop->extent).value_or(1), kLongestUnsplit) * length_of(loop->body);
  } else if (const auto* sequence = s.as<Block>()) {
    for (const Stmt& part : sequence->stmts) length += length_of(part);
  }
  return std::min(length, kLongestUnsplit + 1);
}

/// A branch while a wgmma is in flight would make the assembler wait for it.
void split_run(const Stmt& run, int64_t since, std::set<const void*>& splits) {
  bool in_flight = false;
  for (const Stmt& s : statements(run)) {
    const auto* op = s.as<Instruction>();
    if (op && op->opcode == Opcode::WgmmaFence) in_flight = true;
    if (op && op->opcode == Opcode::WgmmaWait && op->modifiers.count == 0) in_flight = false;
    since += length_of(s);
    if (in_flight || since < kPiece || s.as<Allocate>() || s.as<Let>()) continue;
    const For* loop = as_unrolled(s);
    if (loop && length_of(s) > kLongestUnsplit && length_of(loop->body) >= kPiece / 4)
      split_run(loop->body, kPiece, splits);
    splits.insert(s.id());
    since = 0;
  }
}

}  // namespace

std::set<const void*> find_basic_block_splits(const Stmt& body) {
  std::set<const void*> splits;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Block>() && length_of(s) > kLongestUnsplit) split_run(s, 0, splits);
  });
  return splits;
}

}  // namespace tw
