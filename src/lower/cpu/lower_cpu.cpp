/// The passes for a CPU, in order. A block is one task, and all its tiles are scratch memory.

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/block_order.h"
#include "lower/cpu/feeds.h"
#include "lower/cpu/micro_kernels.h"
#include "lower/cpu/pack.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/reductions.h"
#include "lower/cpu/stream.h"
#include "lower/cpu/threads.h"
#include "lower/cpu/transposes.h"
#include "lower/cpu/vector_loops.h"
#include "lower/elementwise.h"
#include "lower/flatten.h"
#include "lower/place.h"
#include "lower/tile_guards.h"

namespace tw {
namespace {

/// About how many tasks run at once and share a last-level cache.
constexpr int kConcurrentTasks = 16;

/// A private array of more than this many bytes does not go on the stack.
constexpr int64_t kLargestOnStack = 4096;

/// Fragments, and local arrays too large for the stack, join the shared tiles.
Stmt keep_tiles_in_scratch(const Stmt& body) {
  BufferMap moved;
  for_each<Allocate>(body, [&](const Allocate& op) {
    const Buffer& buffer = op.buffer;
    if (buffer.in(Scope::Fragment) ||
        (buffer.in(Scope::Local) && buffer.storage_bytes() > kLargestOnStack)) {
      moved[buffer] = sibling(buffer, Scope::Shared, buffer.static_shape());
    }
  });
  return replace_buffers(body, moved);
}

/// The copies that the passes for products may move, cut or look ahead of.
bool loads_a_tile(const Copy& copy) {
  const Buffer& from = copy.source.buffer;
  const Buffer& to = copy.destination.buffer;
  return from.in(Scope::Global) && from->role == TeamRole::None &&
         (to.in(Scope::Shared) || to.in(Scope::Fragment)) && from->dtype == to->dtype;
}

Stmt lower_kernel(Context& context, const CpuTarget& target, const std::string& name) {
  Facts& facts = context.facts;
  Stmt s = context.after("input", context.kernel.body);
  const BlockOrder order(context, choose_tile_order(context.kernel, s, kConcurrentTasks));

  s = context.after("loop over threads", loop_over_threads(s, context));
  s = context.after("bypass copies of tiles", bypass_copies_of_tiles(s, facts));
  s = context.after("lower elementwise", lower_elementwise(s, facts, loads_a_tile));
  s = context.after("keep tiles in scratch", keep_tiles_in_scratch(s));
  s = context.after("lower private updates", lower_private_updates(s, target, context));
  s = context.after("pack operands", pack_operands(s, target, context));
  s = context.after("stream operands", stream_operands(s, target, context));
  s = context.after("prefetch tensors", prefetch_tensors(s, target, context));
  s = context.after("lower loads", lower_elementwise(s, facts, [](const Copy&) { return false; }));
  s = context.after("transpose in registers", transpose_in_registers(s, target, context));
  const Placement placement = place_shared(s, {});
  s = context.after("expand to vector loops", expand_to_vector_loops(placement.apply(s), context));
  s = context.after("guard tensors", guard_tensors(s, facts));
  s = context.after("guard tiles", guard_tiles(s, facts));
  s = context.after("expand micro-kernels",
                    simplify(expand_micro_kernels(s, target, context), facts));
  s = context.after("specialize vector loops", specialize_vector_loops(s, context));
  s = simplify(flatten(without_marks(s)), facts);

  Launch launch{.name = name,
                .parameters = {},
                .grid = order.tiles(),
                .block = Var("block"),
                .block_count = Var("blocks"),
                .thread = context.kernel.thread,
                .body = {},
                .shared_bytes = placement.bytes,
                .cooperative = contains(s, Opcode::AwaitSignal)};
  facts.define_index(launch.block, cast(DType::I32, order.tiles()));
  launch.body = order.at(launch.block, s);
  return make_launch(std::move(launch), context);
}

}  // namespace

Lowered lower(const Function& function, const CpuTarget& target, const Assumptions& assumptions,
              const Options& options) {
  return lower_kernels(function, assumptions, options,
                       [&](Context& context, const std::string& name) {
                         return lower_kernel(context, target, name);
                       });
}

}  // namespace tw
