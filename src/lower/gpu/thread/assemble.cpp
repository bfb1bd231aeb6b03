#include "lower/gpu/thread/assemble.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/block_order.h"
#include "lower/gpu/layout/conversions.h"
#include "lower/gpu/memory/streaming.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/thread/tile_scheduler.h"
#include "lower/passes.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The GPU starts blocks that admit later kernels at little more than half its usual rate.
constexpr int64_t kMostBlocksThatAdmit = 1024;

/// Defines the names for a thread's place that `body` uses.
void identify_thread(Code& code, const Stmt& body, const Launch& launch, const GpuEnv& env) {
  const int lanes = env.target.warp_size;
  if (uses(body, env.lane)) code.add(Let{env.lane, launch.thread % lanes});
  if (uses(body, env.kernel.warp)) {
    Expr warp = launch.thread / lanes;
    if (env.target.has_tma && !env.has_partial_warp()) {
      // After a shuffle the assembler knows the value to be uniform, and keeps it out of the lanes.
      // The remainder gives its range back.
      const auto most = std::bit_ceil<uint64_t>(ceil_div(launch.threads, lanes));
      warp = shuffle(code, warp, i32(0)) % static_cast<int64_t>(most);
    }
    code.add(Let{env.kernel.warp, warp});
  }
  if (uses(body, env.leader)) {
    const Buffer elected = code.local("elected", DType::I32);
    code.run(Opcode::Elect, {address(elected, {i32(0)})});
    code.add(Let{env.leader, ne(value_of(elected), 0)});
  }
}

/// While the first warp sets the barriers up, the producer's fetches what describes the tensors.
void prefetch_maps(Code& code, const Stmt& kernel, const GpuEnv& env) {
  std::set<Var> maps;
  for_each_expr(kernel, [&](const Expr& e) {
    if (e.dtype() == DType::TensorMap) maps.insert(Var::from(e));
  });
  code.when(drives_tma(env), [&] {
    for (const Var& map : maps) code.run(Opcode::TmaPrefetchMap, {map});
  });
}

/// Whether threads load an input in many iterations of a loop, or in a few between which they store
/// to a tensor. The assembler keeps such loads under way together only if it knows them to be
/// read-only, which they are not under programmatic dependent launch.
bool streams_through_threads(const Stmt& body) {
  constexpr int64_t kFewIterations = 4;
  constexpr int64_t kManyIterations = 64;
  const std::set<Buffer> written = effects_of(body).writes;
  const auto is_store = [](const Access& a) { return a.buffer.in(Scope::Global) && a.writes; };
  const auto is_input = [&](const Access& a) {
    return a.buffer.in(Scope::Global) && !written.contains(a.buffer);
  };
  return any_stmt(body, [&](const Stmt& s) {
    const auto* loop = s.as<For>();
    if (!loop || loop->loop_kind == LoopKind::Rolled) return false;
    const std::vector<Access> accesses = accesses_in(loop->body);
    const int64_t enough =
        std::ranges::any_of(accesses, is_store) ? kFewIterations : kManyIterations;
    return as_int(loop->extent).value_or(kFewIterations) >= enough &&
           std::ranges::any_of(accesses, is_input);
  });
}

bool is_cooperative(const Stmt& kernel) {
  return contains(kernel, Opcode::GridSync) || contains(kernel, Opcode::AwaitSignal);
}

/// Roles become the arms of one branch, so that the assembler sees that no thread has two. They
/// stand in the order of falling numbers.
Stmt as_branches(const Stmt& kernel, const GpuEnv& env) {
  std::vector<Stmt> stmts = statements(kernel);
  for (size_t i = stmts.size(); i-- > 0;) {
    const auto* role = stmts[i].as<WarpRole>();
    if (!role) continue;
    const Expr is_mine = ge(env.warp, role->threads.first / env.target.warp_size);
    stmts[i] = role->threads.first == 0
                   ? Stmt(role->body)
                   : Stmt(stmts[i].loc(), If{is_mine, role->body, std::exchange(stmts[i + 1], {})});
  }
  return block(stmts);
}

/// Moves scratch tensors and tensor maps to the host, and equal maps only once.
Stmt lift_host_part(const Stmt& body, Code& host) {
  std::vector<MakeTensorMap> maps;
  Substitution twins;
  const Stmt rest = rewrite_stmts(body, [&](const Stmt& s) {
    if (const auto* op = s.as<MakeTensorMap>()) {
      const auto twin = std::ranges::find_if(maps, [&](const MakeTensorMap& other) {
        return other.tensor == op->tensor && other.box == op->box && other.walks == op->walks &&
               other.swizzle_bytes == op->swizzle_bytes && equal(other.extents, op->extents) &&
               equal(other.byte_strides, op->byte_strides);
      });
      if (twin != maps.end()) {
        twins[op->map] = twin->map;
        return Stmt();
      }
      maps.push_back(*op);
    } else if (!s.as<Allocate>() || !s.as<Allocate>()->buffer.in(Scope::Global)) {
      return s;
    }
    host.add(s);
    return Stmt();
  });
  return substitute(rest, twins);
}

}  // namespace

Stmt launch_early(const Stmt& kernel, const GpuEnv& env) {
  if (!env.target.has_tma || !env.options.early_launch || is_cooperative(kernel)) return kernel;
  Expr tiles = i64(1);
  for (const Expr& extent : env.kernel.grid) tiles = tiles * cast(DType::I64, extent);
  return rewrite<TileLoop>(kernel, [&](const TileLoop& loop, const Stmt& s) {
    const Expr is_few = loop.scheduling == TileScheduling::OneEach
                            ? simplify(le(tiles, kMostBlocksThatAdmit), env.facts)
                            : boolean(true);
    Code code(env.loc, env.facts);
    if (has_producer(kernel) || !streams_through_threads(loop.body))
      code.run(Opcode::AwaitEarlierKernels);
    code.when(is_few, [&] { code.run(Opcode::AdmitLaterKernels); });
    return block({code.finish(), s});
  });
}

Stmt assemble(const Kernel& kernel, const GpuEnv& env) {
  Code host(env.loc, env.facts);
  const Stmt roles = lift_host_part(kernel.body, host);
  const TileLoop consumer = consumer_loop(roles);
  const BlockOrder order(consumer.order, host, env);
  Launch launch{.name = {},
                .parameters = {},
                .grid = order.tiles() * kernel.splits,
                .block = Var("block"),
                .block_count = Var("blocks"),
                .thread = kernel.thread,
                .body = {},
                .threads = launched_threads(kernel),
                .shared_bytes = Placement::of(roles).bytes,
                .cluster = order.cluster_size() * kernel.splits,
                .blocks_per_sm = kernel.blocks_per_sm,
                .persistent = consumer.scheduling != TileScheduling::OneEach,
                .cooperative = is_cooperative(roles)};
  const Expr tiles = cast(DType::I32, order.tiles());
  env.facts.define_index(launch.block, tiles * kernel.splits);
  env.facts.define_index(launch.thread, i32(launch.threads));

  Code code(env.loc, env.facts);
  const TileScheduler scheduler(consumer.scheduling, launch, tiles, consumer.mailbox, host, env);
  const auto expand = [&](const TileLoop& loop, const Stmt&) {
    return code.capture([&] {
      scheduler.run(code, loop.is_producer, [&](const Expr& tile, Substitution share) {
        if (kernel.split) share[kernel.split] = launch.block % kernel.splits;
        code.add(substitute(order.at(tile, loop.body), share));
      });
    });
  };
  const Stmt body = code.capture([&] {
    if (has_producer(roles)) prefetch_maps(code, roles, env);
    code.add(as_branches(rewrite<TileLoop>(roles, expand), env));
  });
  identify_thread(code, body, launch, env);
  code.add(body);
  launch.body = code.finish();
  launch.streamed = streamed_inputs(consumer.body, env);
  return make_launch(host.finish(), std::move(launch), env);
}

}  // namespace tw
