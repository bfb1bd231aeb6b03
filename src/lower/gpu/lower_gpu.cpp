/// The passes for a GPU, in order.

#include "analysis/simplify.h"
#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/flatten.h"
#include "lower/gpu/assemble.h"
#include "lower/gpu/barriers.h"
#include "lower/gpu/bulk_stores.h"
#include "lower/gpu/communication.h"
#include "lower/gpu/expand.h"
#include "lower/gpu/hand_scheduling.h"
#include "lower/gpu/infer_layouts.h"
#include "lower/gpu/nan_tests.h"
#include "lower/gpu/normalize.h"
#include "lower/gpu/pair_conversions.h"
#include "lower/gpu/plan_gemms.h"
#include "lower/gpu/registers.h"
#include "lower/gpu/schedule/ping_pong.h"
#include "lower/gpu/schedule/split_k.h"
#include "lower/gpu/shared_layouts.h"
#include "lower/gpu/split_axes.h"
#include "lower/gpu/staging_tiles.h"
#include "lower/gpu/swap_operands.h"
#include "lower/gpu/teams.h"
#include "lower/gpu/waves.h"
#include "lower/tile_guards.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The elements of all the results of products, which within a loop are taken to be live at once.
int64_t sums_in(const Stmt& s) {
  std::map<Buffer, int64_t> sums;
  for_each<Gemm>(s, [&](const Gemm& gemm) { sums[gemm.c.buffer] = gemm.m() * gemm.n(); });
  int64_t total = 0;
  for (const auto& [buffer, count] : sums) total += count;
  return total;
}

/// A block whose products would not fit its threads' registers gets twice as many threads, while
/// that adds registers, unless the program could tell.
void widen_block(const Stmt& body, GpuContext& context) {
  constexpr int64_t kMostSumsPerThread = 191;
  const Var& thread = context.kernel.thread;
  const auto is_particular = [](const Stmt& s) {
    return s.as<Team>() || s.as<Call>() || (s.as<Instruction>() && !is_plain_barrier(s));
  };
  if (uses(body, thread) || any_stmt(body, is_particular) || is_scheduled_by_hand(body) ||
      !Uniformity(body, {thread}).per_thread_parts(body).empty())
    return;
  int64_t total = 0;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Gemm>() || s.as<For>() || s.as<While>()) total = std::max(total, sums_in(s));
  });
  int& threads = context.kernel.threads;
  while (total > kMostSumsPerThread * threads &&
         2 * threads * 256 <= context.target.registers_per_sm)
    threads *= 2;
  if (threads != context.threads()) {
    context.take(context.loc, "a wider block", threads, " threads instead of ", context.threads(),
                 ", so that its ", total, " accumulators fit their registers");
  }
  context.team.count = threads;
  context.facts.define_index(thread, i32(threads));
}

/// Matrix instructions and reductions think in warps and lanes, and their indices simplify best in
/// those terms.
void number_threads(const Stmt& body, GpuContext& context) {
  const int lanes = context.target.warp_size;
  if (context.threads() > context.target.max_threads) {
    throw CompileError(context.loc, "this kernel has ", context.threads(),
                       " threads, but a block on ", context.target.arch, " can have ",
                       context.target.max_threads);
  }
  context.facts.define_index(context.warp, i32(ceil_div(context.threads(), lanes)));
  context.facts.define_index(context.lane, i32(lanes));
  const bool by_warp = contains<Gemm>(body) || contains<Update>(body) || contains<Team>(body);
  context.thread = by_warp ? context.warp * lanes + context.lane : context.kernel.thread;
}

/// Keeps the tiles' layouts, to be shown.
void note_tiles(const Stmt& body, GpuContext& context) {
  for_each_stmt(body, [&](const Stmt& s) {
    const auto* op = s.as<Allocate>();
    if (op && op->buffer.storage_bytes() > 0 &&
        (op->buffer->fragment || op->buffer.in(Scope::Shared)))
      context.tiles.push_back(s);
  });
}

Stmt lower_kernel(GpuContext& context, const std::string& name) {
  Stmt s = context.after("input", context.kernel.body);
  widen_block(s, context);
  number_threads(s, context);
  s = context.after("recognize copies", recognize_copies(s, context));
  s = context.after("shorten loops", shorten_loops(s, context));
  s = context.after("fit to waves", fit_to_waves(s, context));

  // Decide where every element lives.
  s = context.after("normalize", normalize(s, context));
  s = context.after("split masks", split_masks(s, context));
  s = context.after("swap operands", swap_operands(s, context));
  s = context.after("plan gemms", plan_gemms(s, context));
  s = context.after("split axes", split_axes(s, context));
  s = context.after("infer layouts", infer_layouts(s, context));
  s = context.after("skip staging tiles", skip_staging_tiles(s, context));
  s = context.after("choose shared layouts", choose_shared_layouts(s, context));
  if (context.options.explains) note_tiles(s, context);

  // Decide who moves it, and when.
  s = context.after("settle asynchrony", settle_asynchrony(s, context));
  s = context.after("hoist observations", hoist_observations(s, context));
  s = context.after("split k", split_k(s, context));
  Pipeline pipeline = plan_pipeline(s, context);
  const Pipes& pipes = pipeline.pipes;
  Role& consumer = pipeline.roles.consumer;
  pipeline.blocks_per_sm = blocks_per_sm(pipeline, context);
  context.entry_registers = entry_registers(pipeline, context);

  const int concurrent = context.target.typical_sms * std::max(pipeline.blocks_per_sm, 1);
  const BlockOrder order(context, s, concurrent, pipes.paired_axis);
  consumer.body = context.after("pipeline", consumer.body);
  consumer.body = context.after(
      "insert barriers",
      insert_barriers(consumer.body, pipeline.placement, pipes.persistent(), context));
  consumer =
      use_bulk_stores(consumer, pipeline.placement, shared_budget(pipeline, context), context);
  consumer.body = context.after("use bulk stores", consumer.body);
  if (!pipes.empty()) consumer = ping_pong(consumer, context);

  consumer.body = context.after("grant registers", grant_registers(consumer.body, context));
  if (contains(consumer.body, Opcode::AcquireRegisters)) pipeline.blocks_per_sm = 1;

  // Say what each thread does.
  consumer.body =
      context.after("expand communication", expand_communication(consumer.body, context));
  consumer.body = context.after("expand to threads", expand_to_threads(consumer.body, context));
  consumer.body = context.after("lower teams", lower_teams(consumer.body, !pipes.empty(), context));
  if (context.target.has_deep_mma) {
    consumer.body =
        context.after("pair conversions",
                      pair_conversions(simplify(consumer.body, context.facts), context.facts));
  }
  BufferMap flat;
  for (Stmt* part : {&pipeline.roles.producer.body, &consumer.body}) {
    *part = guard_tensors(pipeline.placement.apply(*part), context.facts);
    *part = flatten(guard_tiles(*part, context.facts), flat);
    *part = spell_out_nan_tests(simplify(*part, context.facts));
  }
  pipeline.roles.setup = flatten(pipeline.placement.apply(pipeline.roles.setup), flat);

  Launch launch = assemble(pipeline, order, context);
  launch.name = name;
  return make_launch(std::move(launch), context);
}

}  // namespace

Lowered lower(const Function& function, const GpuTarget& target, const Assumptions& assumptions,
              const Options& options) {
  Options settled = options;
  settled.exact_float32 |= function.exact_float32;
  return lower_kernels(function, assumptions, settled,
                       [&](Context& common, const std::string& name) {
                         GpuContext context{common, target};
                         Stmt launch = lower_kernel(context, name);
                         common.remarks = context.remarks;
                         common.hints = context.hints;
                         common.tiles = context.tiles;
                         return launch;
                       });
}

}  // namespace tw
