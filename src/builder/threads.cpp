/// The builder's per-thread code: thread numbers, shuffles and barriers.

#include "builder/arithmetic.h"
#include "builder/builder.h"

namespace tw {
namespace {

constexpr int kLanes = 32;

}  // namespace

Expr Builder::thread() const {
  require_kernel("a thread's number");
  return thread_;
}

Expr Builder::shuffle(const Expr& value, const Expr& lane) {
  require_whole_block("a shuffle");
  if (threads_ % kLanes != 0)
    refuse("a shuffle needs whole warps of ", kLanes, " threads, but the block has ", threads_);
  const Expr source =
      snapshot("lane", cast(DType::I32, language::as_index(lane, "a lane")) % kLanes);
  const Expr operand = snapshot("value", value);
  return snapshot(
      "shuffled", by_words(operand, [&](const Expr& part) {
        const Buffer word = allocate("word", DType::U32, Scope::Local, {});
        store(word, {i32(0)}, part);
        emit({loc_, Instruction{Opcode::Shuffle,
                                {address(word, {i32(0)}), address(word, {i32(0)}), source}}});
        return load(word, {i32(0)});
      }));
}

void Builder::barrier() {
  require_whole_block("a barrier");
  emit({loc_, Instruction{Opcode::BarrierSync, {i32(0), i32(threads_)}}});
}

void Builder::require_whole_block(std::string_view what) const {
  require_kernel(what);
  if (inside(FrameKind::Parallel))
    refuse(what,
           " cannot be inside a Parallel loop, whose iterations belong to no particular thread");
}

}  // namespace tw
