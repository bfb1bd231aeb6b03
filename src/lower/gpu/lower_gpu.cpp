/// The passes for a GPU, in order.

#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/flatten.h"
#include "lower/gpu/assemble.h"
#include "lower/gpu/barriers.h"
#include "lower/gpu/block_size.h"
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
#include "lower/gpu/schedule/plan.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/schedule/split_k.h"
#include "lower/gpu/shared_layouts.h"
#include "lower/gpu/split_axes.h"
#include "lower/gpu/staging_tiles.h"
#include "lower/gpu/swap_operands.h"
#include "lower/gpu/teams.h"
#include "lower/gpu/waves.h"
#include "lower/tile_guards.h"

namespace tw {
namespace {

using Run = std::function<Stmt(const Stmt&, GpuContext&)>;

struct Pass {
  std::string_view name;
  Run run;
  Indexing leaves = Indexing::ByAxis;
};

/// A pass over what the consumer does for each tile.
Run in_consumer(const Run& run) {
  return [=](const Stmt& kernel, GpuContext& context) {
    return rewrite_consumer(kernel, [&](TileLoop loop) {
      loop.body = run(loop.body, context);
      return Stmt(context.loc, loop);
    });
  };
}

/// The same for every role.
Run in_roles(const std::function<Stmt(const Stmt&, Facts&)>& run) {
  return [=](const Stmt& kernel, GpuContext& context) {
    return rewrite<TileLoop>(kernel, [&](TileLoop loop, const Stmt& s) {
      loop.body = run(loop.body, context.facts);
      return Stmt(s.loc(), loop);
    });
  };
}

/// Keeps the tiles' layouts, to be shown.
Stmt note_tiles(const Stmt& body, GpuContext& context) {
  for_each_stmt(context.options.explains ? body : Stmt(), [&](const Stmt& s) {
    const auto* op = s.as<Allocate>();
    if (op && op->buffer.storage_bytes() > 0 &&
        (op->buffer->fragment || op->buffer.in(Scope::Shared)))
      context.tiles.push_back(s);
  });
  return body;
}

Stmt convert_in_pairs(const Stmt& body, GpuContext& context) {
  return context.target.has_deep_mma
             ? pair_conversions(simplify(body, context.facts), context.facts)
             : body;
}

Stmt tidy(const Stmt& body, Facts& facts) { return spell_out_nan_tests(simplify(body, facts)); }

const std::vector<Pass>& passes() {
  static const std::vector<Pass> table{
      // Tile level: one form for one meaning.
      {"number threads", number_threads},
      {"recognize copies", recognize_copies},
      {"shorten loops", shorten_loops},
      {"fit to waves", fit_to_waves},
      {"normalize", normalize},
      {"split masks", split_masks},
      // Where every element lives.
      {"swap operands", swap_operands},
      {"plan gemms", plan_gemms},
      {"split axes", split_axes},
      {"infer layouts", infer_layouts},
      {"skip staging tiles", skip_staging_tiles},
      {"choose shared layouts", choose_shared_layouts},
      {"note tiles", note_tiles},
      // Who moves it, and when.
      {"settle asynchrony", settle_asynchrony},
      {"hoist observations", hoist_observations},
      {"split k", split_k},
      {"schedule", schedule},
      // Scheduled level.
      {"insert barriers", insert_barriers},
      {"use bulk stores", use_bulk_stores},
      {"ping-pong", ping_pong},
      {"share registers", share_registers},
      {"grant registers", in_consumer(grant_registers)},
      // What each thread does.
      {"expand communication", in_consumer(expand_communication)},
      {"expand to threads", in_consumer(expand_to_threads)},
      {"lower teams", lower_teams},
      {"pair conversions", in_consumer(convert_in_pairs)},
      {"guard tensors", in_roles(guard_tensors)},
      {"guard tiles", in_roles(guard_tiles)},
      {"flatten", [](const Stmt& kernel, GpuContext&) { return flatten(kernel); }, Indexing::Flat},
      {"simplify", in_roles(tidy), Indexing::Flat},
      {"launch early", launch_early, Indexing::Flat},
  };
  return table;
}

Stmt lower_kernel(GpuContext& context, const std::string& name) {
  Stmt kernel = context.after("input", context.kernel.body);
  for (const auto& [pass, run, leaves] : passes())
    kernel = context.after(pass, run(kernel, context), leaves);
  Launch launch = assemble(kernel, context);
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
                         common.decisions = context.decisions;
                         common.tiles = context.tiles;
                         return launch;
                       });
}

}  // namespace tw
