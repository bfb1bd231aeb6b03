/// The builder's per-thread code: thread numbers, shuffles and barriers.

#include <algorithm>
#include <span>

#include "analysis/effects.h"
#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int kLanes = 32;
constexpr int kBarriers = 16;

}  // namespace

Expr Builder::thread() const {
  require_kernel("a thread's number");
  return kernel_.thread;
}

bool Builder::may_be_in_role() const {
  std::vector<Stmt> written;
  const auto kernel = std::ranges::find(frames_, FrameKind::Kernel, &Frame::kind);
  for (const Frame& frame : std::span(kernel, frames_.end()))
    written.insert(written.end(), frame.stmts.begin(), frame.stmts.end());
  const Stmt so_far = block(written);
  const Taint by_thread(so_far, kernel_.thread);
  const auto divides = [&](const Frame& f) {
    return f.condition && by_thread.reaches(f.condition);
  };
  const auto returns = [](const Stmt& s) { return s.as<Jump>() && s.as<Jump>()->ends_thread; };
  return std::any_of(kernel, frames_.end(), divides) || any_stmt(so_far, returns);
}

/// Nothing, for all lanes.
Expr Builder::lane_mask(const Expr& mask) {
  require_usable(mask);
  const Expr lanes = cast(DType::U32, language::as_index(mask, "a mask of lanes"));
  return is_int(lanes, UINT32_MAX) ? Expr() : snapshot("mask", lanes);
}

Expr Builder::shuffle(const Expr& value, const Expr& lane, const Expr& mask) {
  require_kernel("a shuffle");
  const Expr lanes = lane_mask(mask);
  if (!lanes) require_whole_warps("a shuffle");
  const Expr source =
      snapshot("lane", cast(DType::I32, language::as_index(lane, "a lane")) % kLanes);
  const Expr operand = snapshot("value", value);
  return snapshot(
      "shuffled", by_words(operand, [&](const Expr& part) {
        const Buffer word = allocate("word", DType::U32, Scope::Local, {});
        store(word, {i32(0)}, part);
        Instruction op{Opcode::Shuffle, {address(word, {i32(0)}), address(word, {i32(0)}), source}};
        if (lanes) op.operands.push_back(lanes), op.modifiers.count = 1;
        emit({loc_, op});
        return load(word, {i32(0)});
      }));
}

Expr Builder::ballot(const Expr& predicate, const Expr& mask) {
  const Expr lanes = lane_mask(mask);
  const Expr holds = cast(DType::I32, language::truth(predicate));
  if (lanes) return both(vote(Opcode::Ballot, {holds, lanes}, 1), lanes);
  require_whole_warps("a vote");
  return vote(Opcode::Ballot, {holds}, 0);
}

Expr Builder::match(const Expr& value, const Expr& mask) {
  const Expr named = lane_mask(mask);
  if (!named) require_whole_warps("a vote");
  const Expr lanes = named ? named : constant(DType::U32, UINT32_MAX);
  Expr peers = lanes;
  by_words(snapshot("value", value), [&](const Expr& word) {
    peers = both(peers, vote(Opcode::Match, {word, lanes}, 32));
    return word;
  });
  return peers;
}

Expr Builder::match(const Expr& value, int bits) {
  require_whole_warps("a vote");
  return vote(Opcode::Match, {value}, bits);
}

Expr Builder::active_lanes() { return vote(Opcode::ActiveLanes, {}, 0); }

Expr Builder::vote(Opcode opcode, std::vector<Expr> operands, int count) {
  require_kernel("a vote");
  for (Expr& operand : operands) operand = snapshot("vote", operand);
  const Buffer word = allocate("votes", DType::U32, Scope::Local, {});
  store(word, {i32(0)}, i32(0));
  operands.insert(operands.begin(), address(word, {i32(0)}));
  emit({loc_, Instruction{opcode, operands, {.count = count}}});
  return snapshot("votes", load(word, {i32(0)}));
}

void Builder::require_whole_warps(std::string_view what) const {
  if (kernel_.threads % kLanes != 0)
    refuse(what, " needs whole warps of ", kLanes, " threads, but the block has ", kernel_.threads);
}

void Builder::end_thread() {
  require_whole_block("T.thread_return");
  emit({loc_, Jump{.leaves_loop = true, .ends_thread = true}});
}

void Builder::barrier() {
  require_whole_block("a barrier");
  emit({loc_, Instruction{Opcode::BarrierSync}});
}

void Builder::warp_barrier(const Expr& mask) {
  require_kernel("T.sync_warp");
  const Expr lanes = lane_mask(mask);
  emit({loc_, lanes ? Instruction{Opcode::WarpSync, {lanes}, {.count = 1}}
                    : Instruction{Opcode::WarpSync}});
}

void Builder::numbered_barrier(const Expr& id, const Expr& threads, bool waits) {
  require_whole_block("a barrier");
  std::vector operands{language::as_index(id, "a barrier's number"),
                       language::as_index(threads, "a barrier's count of threads")};
  for (Expr& operand : operands) require_usable(operand = cast(DType::I32, operand));
  if (const auto n = as_int(operands[0]); n && (*n < 0 || *n >= kBarriers))
    refuse("barriers are numbered from 0 to ", kBarriers - 1, ", not ", *n);
  if (const auto n = as_int(operands[1]);
      n && *n != kernel_.threads && (*n < kLanes || *n % kLanes != 0 || *n > kernel_.threads)) {
    refuse("a barrier counts whole warps of the block's ", kernel_.threads, " threads, not ", *n);
  }
  emit({loc_, Instruction{waits ? Opcode::BarrierSync : Opcode::BarrierArrive, operands}});
}

void Builder::grid_barrier() {
  barrier();
  emit({loc_, If{eq(kernel_.thread, 0), {loc_, Instruction{Opcode::GridSync}}}});
  barrier();
}

void Builder::require_whole_block(std::string_view what) const {
  require_kernel(what);
  if (inside(FrameKind::Parallel))
    refuse(what,
           " cannot be inside a Parallel loop, whose iterations belong to no particular thread");
}

}  // namespace tw
