/// The passes for a CPU, in order. A block is one task, and all its tiles are scratch memory.

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "lower/block_order.h"
#include "lower/cpu/feeds.h"
#include "lower/cpu/interleave.h"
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
#include "lower/passes.h"
#include "lower/place.h"
#include "lower/sparse.h"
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

/// The copies that the passes for GEMMs may move, cut or look ahead of.
bool loads_a_tile(const Copy& copy) {
  const Buffer& from = copy.source.buffer;
  const Buffer& to = copy.destination.buffer;
  return from.in(Scope::Global) && from->role == TeamRole::None &&
         (to.in(Scope::Shared) || to.in(Scope::Fragment)) && from->dtype == to->dtype;
}

Stmt keep_only_loads(const Stmt& body, Facts& facts) {
  return lower_elementwise(body, facts, loads_a_tile);
}

Stmt lower_loads(const Stmt& body, Facts& facts) {
  return lower_elementwise(body, facts, [](const Copy&) { return false; });
}

Stmt place_tiles(const Stmt& body) { return place_shared(lifetimes_in(body)).apply(body); }

Stmt tidy(const Stmt& body, Facts& facts) { return simplify(body, facts); }

const std::vector<Pass<CpuEnv>>& passes() {
  static const std::vector<Pass<CpuEnv>> table{
      {"fill in zeros", fill_in_zeros},
      {"loop over threads", loop_over_threads},
      {"bypass copies of tiles", bypass_copies_of_tiles},
      {"lower elementwise", keep_only_loads},
      {"keep tiles in scratch", keep_tiles_in_scratch},
      {"lower private updates", lower_private_updates},
      {"pack operands", pack_operands},
      {"stream operands", stream_operands},
      {"prefetch tensors", prefetch_tensors},
      {"lower loads", lower_loads},
      {"interleave operands", interleave_operands},
      {"transpose in registers", transpose_in_registers},
      {"place tiles", place_tiles},
      {"expand to vector loops", expand_to_vector_loops},
      {"guard tensors", guard_tensors},
      {"guard tiles", guard_tiles},
      {"expand micro-kernels", expand_micro_kernels},
      {"simplify", tidy},
      {"specialize vector loops", specialize_vector_loops},
      {"drop marks", without_marks},
      {"flatten", flatten, Indexing::Flat},
      {"simplify offsets", tidy, Indexing::Flat},
  };
  return table;
}

Stmt assemble(const Kernel& kernel, const TileOrder& tile_order, const Env& env) {
  Code host(env.loc, env.facts);
  const BlockOrder order(tile_order, host, env);
  Launch launch{.name = {},
                .parameters = {},
                .grid = order.tiles(),
                .block = Var("block"),
                .block_count = Var("blocks"),
                .thread = kernel.thread,
                .body = {},
                .shared_bytes = Placement::of(kernel.body).bytes,
                .cooperative = contains(kernel.body, Opcode::AwaitSignal)};
  env.facts.define_index(launch.block, cast(DType::I32, order.tiles()));
  launch.body = order.at(launch.block, kernel.body);
  return make_launch(host.finish(), std::move(launch), env);
}

}  // namespace

Lowered lower(const Function& function, const CpuTarget& target, const Assumptions& assumptions,
              const Options& options) {
  return lower_kernels(function, assumptions, options, [&](const Env& env, Report& report) {
    const TileOrder order = choose_tile_order(env.kernel, env.kernel.body, kConcurrentTasks);
    const Kernel kernel = run_passes(passes(), env, target, report);
    return assemble(kernel, order, env_of<CpuEnv>(kernel, env, target));
  });
}

}  // namespace tw
