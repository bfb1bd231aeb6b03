#include "analysis/handshakes.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/evaluator.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool are_for_different_threads(const If& a, const If& b, const Kernel& kernel) {
  Evaluator evaluator(kernel.body);
  for (int thread = 0; thread < kernel.threads; ++thread) {
    evaluator.set(kernel.thread, thread);
    if (evaluator(a.condition) != 0 && evaluator(b.condition) != 0) return false;
  }
  return true;
}

}  // namespace

std::vector<Buffer> polled_by(const Stmt& s) {
  std::vector<Buffer> polled;
  for_each<While>(s, [&](const While& loop) {
    for_each<Update>(loop.body, [&](const Update& op) {
      if (op.previous) polled.push_back(op.buffer);
    });
  });
  return polled;
}

size_t handshake_length(std::span<const Stmt> stmts, const Kernel& kernel) {
  const auto* waiter = stmts.front().as<If>();
  const std::vector<Buffer> polled = waiter ? polled_by(stmts.front()) : std::vector<Buffer>();
  size_t length = 0;
  for (size_t i = 1; i < stmts.size() && !polled.empty(); ++i) {
    const auto* other = stmts[i].as<If>();
    if (!other || !are_for_different_threads(*waiter, *other, kernel)) break;
    const std::set<Buffer> written = effects_of(stmts[i]).writes;
    if (std::ranges::any_of(polled, [&](const Buffer& flag) { return written.contains(flag); }))
      length = i + 1;
  }
  return length;
}

Stmt first_handshake(const Kernel& kernel) {
  Stmt waiter;
  for_each<Block>(kernel.body, [&](const Block& op) {
    for (size_t i = 0; i < op.stmts.size() && !waiter; ++i) {
      if (handshake_length(std::span(op.stmts).subspan(i), kernel) > 0) waiter = op.stmts[i];
    }
  });
  return waiter;
}

}  // namespace tw
