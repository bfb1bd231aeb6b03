/// The passes for a GPU, in order.

#include "analysis/simplify.h"

#include <utility>
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/flatten.h"
#include "lower/gpu/block_size.h"
#include "lower/gpu/clusters.h"
#include "lower/gpu/layout/infer_layouts.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/layout/shared_layouts.h"
#include "lower/gpu/layout/split_axes.h"
#include "lower/gpu/layout/swap_operands.h"
#include "lower/gpu/memory/barriers.h"
#include "lower/gpu/memory/bulk_stores.h"
#include "lower/gpu/memory/direct_copies.h"
#include "lower/gpu/memory/forwarding.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/memory/spill.h"
#include "lower/gpu/memory/tile_stores.h"
#include "lower/gpu/normalize.h"
#include "lower/gpu/schedule/hand_scheduling.h"
#include "lower/gpu/schedule/look_ahead.h"
#include "lower/gpu/schedule/ping_pong.h"
#include "lower/gpu/schedule/planner.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/schedule/software_pipeline.h"
#include "lower/gpu/schedule/split_k.h"
#include "lower/gpu/schedule/stream_k.h"
#include "lower/gpu/thread/assemble.h"
#include "lower/gpu/thread/communication.h"
#include "lower/gpu/thread/early_loads.h"
#include "lower/gpu/thread/expand.h"
#include "lower/gpu/thread/flags.h"
#include "lower/gpu/thread/nan_tests.h"
#include "lower/gpu/thread/pair_conversions.h"
#include "lower/gpu/thread/pipes.h"
#include "lower/gpu/thread/pointers.h"
#include "lower/gpu/thread/role_branches.h"
#include "lower/gpu/thread/shared_tests.h"
#include "lower/gpu/thread/unrolling.h"
#include "lower/gpu/waves.h"
#include "lower/passes.h"
#include "lower/tile_guards.h"

namespace tw {
namespace {

/// A pass over what the consumer does for each tile.
auto in_consumer(Stmt (*pass)(const Stmt&, const GpuEnv&)) {
  return [=](const Stmt& kernel, const GpuEnv& env) {
    return rewrite_consumer(kernel, env, [&](TileLoop loop) {
      loop.body = pass(loop.body, env);
      return Stmt(env.loc, loop);
    });
  };
}

/// The same for every role.
template <class F>
auto in_roles(F pass) {
  return [=](const Stmt& kernel, const GpuEnv& env) {
    return rewrite_roles(kernel, env, [&](TileLoop loop) {
      loop.body = pass(loop.body, env.facts);
      return Stmt(env.loc, loop);
    });
  };
}

Stmt show_tiles(const Stmt& body, const GpuEnv& /*env*/, Report& report) {
  for_each_stmt(body, [&](const Stmt& s) {
    const auto* op = s.as<Allocate>();
    if (op && (op->buffer->fragment || op->buffer.in(Scope::Shared)) &&
        op->buffer.storage_bytes() > 0)
      report.show_tile(s);
  });
  return body;
}

Stmt convert_in_pairs(const Stmt& body, const GpuEnv& env) {
  return env.target.has_pair_conversions
             ? pair_conversions(simplify(body, env.facts), env.target, env.facts)
             : body;
}

Stmt tidy(const Stmt& body, Facts& facts) { return simplify(body, facts); }

Kernel lay_out(const Env& env, const GpuTarget& target, Report& report) {
  static const std::vector<Pass<GpuEnv>> table{
      // Tile level: one form for one meaning.
      {"number threads", number_threads},
      {"name variables", name_variables},
      {"scope cluster barriers", scope_cluster_barriers},
      {"recognize copies", recognize_copies},
      {"drop dead copies", drop_dead_copies},
      {"rename tiles", rename_tiles},
      {"straighten loops", straighten_loops},
      {"shorten loops", shorten_loops},
      {"fit loops to tiles", fit_loops_to_tiles},
      {"fit to waves", fit_to_waves},
      {"normalize", normalize},
      {"split masks", split_masks},
      // Where every element lives.
      {"swap operands", swap_operands},
      {"plan gemms", plan_gemms},
      {"split axes", split_axes},
      {"infer layouts", infer_layouts},
      {"forward tiles", forward_tiles},
      {"choose shared layouts", choose_shared_layouts},
  };
  return run_passes(table, env, target, report);
}

Kernel size_block(Kernel kernel, const GpuEnv& env, Report& report) {
  return widen_block(std::move(kernel), env, report, lay_out);
}

const std::vector<Pass<GpuEnv>>& passes() {
  static const std::vector<Pass<GpuEnv>> table{
      {"take over gemms", take_over_gemms},
      {"widen block", size_block},
      {"lay out", [](const Kernel&, const GpuEnv& env,
                     Report& report) { return lay_out(env, env.target, report); }},
      {"show tiles", show_tiles},
      // Who moves it, and when.
      {"settle asynchrony", settle_asynchrony},
      {"hoist observations", hoist_observations},
      {"split k", split_k},
      {"pad grid", pad_grid},
      {"stream k", stream_k},
      {"spill stand-ins", spill_stand_ins},
      {"overlap gemms", overlap_gemms},
      {"schedule", schedule},
      // Scheduled level.
      {"look ahead", in_consumer(look_ahead)},
      {"copy directly", in_consumer(copy_directly)},
      {"insert barriers", insert_barriers},
      {"use bulk stores", use_bulk_stores},
      {"store tiles", in_consumer(store_tiles)},
      {"grant registers", grant_registers},
      {"ping-pong", ping_pong},
      {"share registers", share_registers},
      {"fit to occupancy", fit_to_occupancy},
      // What each thread does.
      {"lower pipes", lower_pipes},
      {"expand communication", in_consumer(expand_communication)},
      {"align pointers", in_consumer(align_pointers)},
      {"expand to threads", in_consumer(expand_to_threads)},
      {"lower roles", lower_roles},
      {"pair conversions", in_consumer(convert_in_pairs)},
      {"guard tensors", in_roles(guard_tensors)},
      {"guard tiles", in_roles(guard_tiles)},
      {"keep arrays in registers", keep_arrays_in_registers},
      {"flatten", flatten, Indexing::Flat},
      {"simplify offsets", in_roles(tidy), Indexing::Flat},
      {"load early", in_roles(load_early), Indexing::Flat},
      {"share tests", in_roles(share_tests), Indexing::Flat},
      {"spell out NaN tests", spell_out_nan_tests, Indexing::Flat},
      {"name flags", in_roles(name_flags), Indexing::Flat},
      {"launch early", launch_early, Indexing::Flat},
  };
  return table;
}

}  // namespace

Lowered lower(const Function& function, const GpuTarget& target, const Assumptions& assumptions,
              const Options& options) {
  Options settled = options;
  settled.exact_float32 |= function.exact_float32;
  return lower_kernels(function, assumptions, settled, [&](const Env& env, Report& report) {
    const Kernel kernel = run_passes(passes(), env, target, report);
    return assemble(kernel, env_of<GpuEnv>(kernel, env, target));
  });
}

}  // namespace tw
