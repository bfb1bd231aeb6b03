#include "lower/gpu/schedule/stream_k.h"

#include <algorithm>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/simplify.h"
#include "cost/gemm_time.h"
#include "lower/block_order.h"
#include "lower/gpu/schedule/main_loop.h"
#include "lower/gpu/schedule/producer.h"
#include "lower/gpu/schedule/waits.h"
#include "lower/passes.h"

namespace tw {
namespace {

/// The tile scheduler counts iterations in int32.
constexpr int kMostIterations = 8192;
/// On a shorter axis, the tiles that pad it would cost more than multicast gains.
constexpr int64_t kShortestPadded = 15;

/// A kernel whose persistent blocks only multiply, tile after tile.
struct Parts {
  Stmt prologue, loop, epilogue;
  std::vector<Buffer> accumulators;
  LiveRanges produced;
};

Choice<Parts> parts_of(const std::vector<Stmt>& stmts, int node, const GpuEnv& env) {
  const Stmt& body = env.kernel.body;
  if (!only_multiplies(*stmts[node].as<For>())) return because("the loop does more than multiply");
  const auto accumulators = find_accumulators(DependenceGraph(body, env.facts), node, env);
  if (!accumulators) return accumulators.why();
  const Choice<EarlyLoads> loads = loads_for_producer(body, env);
  if (!loads || loads->ranges.empty()) return because("the kernel has no producer");
  const auto scheduling = choose_tile_scheduler(body, loads->ranges, env);
  if (!scheduling) return scheduling.why();
  if (*scheduling != TileScheduling::Static) return because("the tiles differ in length");
  return Parts{block({stmts.begin(), stmts.begin() + node}), stmts[node],
               block({stmts.begin() + node + 1, stmts.end()}), *accumulators, loads->ranges};
}

/// The loop's extent in terms that the host knows, if there are any.
Expr on_host(const Expr& extent, const Stmt& prologue, const GpuEnv& env) {
  Substitution names;
  for (const Stmt& s : statements(prologue)) {
    const auto* let = s.as<Let>();
    const Expr value = let ? substitute(let->value, names) : Expr();
    if (let) names[let->var] = is_short(value) ? value : Expr(env.kernel.thread);
  }
  const Expr count = substitute(extent, names);
  const auto is_used = [&](const Var& var) { return uses(count, var); };
  const bool is_known = count.type() == DType::I32 && !reads_memory(count) &&
                        !is_used(env.kernel.thread) &&
                        std::ranges::none_of(env.kernel.blocks, is_used);
  return is_known ? count : Expr();
}

/// Whether the SMs that the last wave leaves idle could do more than the handovers cost.
Expr pays(const Stmt& loop, const Expr& iterations, const Gemm& gemm, int resident,
          const GpuEnv& env) {
  const int sms = env.target.typical_sms;
  Expr tiles = i64(1);
  for (const Expr& extent : env.kernel.grid) tiles = tiles * cast(DType::I64, max(extent, 0));
  const int64_t depth = gemm.k() * bytes(gemm.a.buffer->dtype);
  const Expr idle = sms - 1 - (tiles + (sms - 1)) % sms;
  const int64_t shared = std::max(static_cast<int64_t>(footprints(env.kernel, loop)[0]) / depth,
                                  std::min(gemm.m(), gemm.n()));
  const Expr gain =
      (idle - static_cast<int>(sms * kLinesLost / shared)) * cast(DType::I64, iterations) * depth;
  return simplify(both(both(gt(tiles, resident), le(iterations, kMostIterations)),
                       both(gt(iterations, 1), ge(gain, sms * kHandoverBytes))),
                  env.facts);
}

/// Where a warp leaves its accumulators for the same warp of another block. Each warp has a bit of
/// its slot's flag.
class Relay {
 public:
  Relay(Code& code, const Expr& is_wanted, const std::vector<Buffer>& accumulators,
        const TileShare& share, const GpuEnv& env)
      : slot_(share.slot), env_(env) {
    flags_ = code.allocate(Buffer(BufferInfo{.name = "handed_over",
                                             .dtype = DType::I32,
                                             .scope = Scope::Global,
                                             .shape = {select(is_wanted, i32(share.slots), i32(0))},
                                             .ordered_by_hand = true,
                                             .unguarded = true,
                                             .is_counter = true}));
    for (const Buffer& fragment : accumulators) {
      scratch_[fragment.registers()] = code.allocate(
          Buffer(BufferInfo{.name = fragment->name + "_so_far",
                            .dtype = fragment->dtype,
                            .scope = Scope::Global,
                            .shape = {select(is_present(flags_), i32(share.slots), i32(0)),
                                      i32(fragment.storage_size() / kRegistersPerMove),
                                      i32(env.threads()), i32(kRegistersPerMove)},
                            .ordered_by_hand = true,
                            .unguarded = true}));
    }
  }

  void hand_over(Code& code) const {
    for_each_vector(code, [&](const Buffer& registers, const Buffer& scratch, const Expr& i) {
      code.store(scratch, place(i), load(registers, {i * kRegistersPerMove}, kRegistersPerMove));
    });
    code.run(Opcode::WarpSync);
    code.when(env_.leader, [&] {
      code.run(Opcode::FenceMemory);
      code.add(Update{flags_, {slot_}, bit(), BinaryOp::Xor});
    });
  }

  void take_over(Code& code) const {
    code.when(env_.leader, [&] {
      const Buffer seen = code.local("seen", DType::I32);
      code.store(seen, {i32(0)}, i32(0));
      code.add(While{
          eq(binary(BinaryOp::And, value_of(seen), bit()), 0),
          {env_.loc, Update{flags_, {slot_}, i32(0), BinaryOp::Add, seen, UpdateKind::Read}}});
      code.run(Opcode::FenceMemory);
      code.add(Update{flags_, {slot_}, bit(), BinaryOp::Xor});
    });
    code.run(Opcode::WarpSync);
    for_each_vector(code, [&](const Buffer& registers, const Buffer& scratch, const Expr& i) {
      code.store(registers, {i * kRegistersPerMove}, load(scratch, place(i), kRegistersPerMove));
    });
  }

 private:
  Expr bit() const { return binary(BinaryOp::Shl, i32(1), env_.warp); }
  std::vector<Expr> place(const Expr& i) const { return {slot_, i, env_.thread, i32(0)}; }

  template <class Move>
  void for_each_vector(Code& code, Move move) const {
    for (const auto& entry : scratch_) {
      code.unrolled("i", entry.first.storage_size() / kRegistersPerMove,
                    [&](const Var& i) { move(entry.first, entry.second, i); });
    }
  }

  Var slot_;
  const GpuEnv& env_;
  Buffer flags_;
  BufferMap scratch_;  ///< For each accumulator's registers.
};

Choice<Kernel> stream(Kernel kernel, const std::vector<Stmt>& stmts, int node, const GpuEnv& env) {
  const For& loop = *stmts[node].as<For>();
  const Expr iterations = on_host(loop.extent, block({stmts.begin(), stmts.begin() + node}), env);
  if (!iterations) return because("the loop's extent is not known before the launch");
  Gemm gemm;
  for_each<Gemm>(stmts[node], [&](const Gemm& op) { gemm = op; });
  if (is_integer(gemm.c.buffer->dtype))
    return because("the assembler would serialise the wgmma of integers that are handed on");
  if (gemm.m() * gemm.n() < kLeastIntensityToStream * (gemm.m() + gemm.n()))
    return because("tiles so small are bound by their loads");
  // Two small blocks may share an SM.
  const int resident = env.target.typical_sms * (env.whole_warps() <= kWarpgroupWarps ? 2 : 1);
  const Expr is_wanted = pays(stmts[node], iterations, gemm, resident, env);
  if (is_int(is_wanted, 0)) return because("the last wave leaves too little idle");
  const Choice<Parts> parts = parts_of(stmts, node, env);
  if (!parts) return parts.why();

  const TileShare& share =
      kernel.share = {max(iterations, 0), Var("first"), Var("end"), Var("relay"), resident};
  env.facts.learn({env.loc, kernel});
  Code code(stmts[node].loc(), env.facts);
  const Relay relay(code, is_wanted, parts->accumulators, share, env);
  code.add(parts->prologue);
  code.when(gt(share.first, 0), [&] { relay.take_over(code); });
  const Var index(loop.var.name());
  code.add(For{index, share.end - share.first,
               substitute(loop.body, {{loop.var, share.first + index}}), loop.loop_kind,
               loop.stages});
  code.when(
      lt(share.end, share.iterations), [&] { relay.hand_over(code); },
      [&] { code.add(parts->epilogue); });
  kernel.body = code.finish();
  return kernel;
}

/// The node of the main loop, if there is one and blocks may take several tiles each.
std::optional<int> repeated_loop(const std::vector<Stmt>& stmts, const GpuEnv& env) {
  const int node = main_loop_in(stmts);
  const bool is_repeated = node < std::ssize(stmts) && stmts[node].as<For>() && env.can_use_tma() &&
                           env.most_tiles() > env.target.typical_sms;
  return is_repeated ? std::optional(node) : std::nullopt;
}

}  // namespace

Kernel stream_k(Kernel kernel, const GpuEnv& env, Report& report) {
  const std::vector<Stmt> stmts = statements(kernel.body);
  const std::optional<int> node = repeated_loop(stmts, env);
  if (!node) return kernel;
  const SourceLoc loc = stmts[*node].loc();
  const Choice<Kernel> streamed = stream(kernel, stmts, *node, env);
  if (!streamed) {
    report.decline(loc, "stream-K", streamed.why());
    return kernel;
  }
  report.take(loc, "stream-K", "blocks share the last two waves evenly, if the last is thin");
  return *streamed;
}

Kernel pad_grid(Kernel kernel, const GpuEnv& env, Report& report) {
  const std::vector<Stmt> stmts = statements(kernel.body);
  const std::optional<int> node = repeated_loop(stmts, env);
  const auto length = [](const Expr& extent) { return as_int(extent).value_or(0); };
  const auto is_odd = [&](const Expr& extent) { return length(extent) % 2 == 1; };
  const auto longest = std::ranges::max_element(kernel.grid, {}, length);
  if (!node || !std::ranges::all_of(kernel.grid, is_odd) || length(*longest) < kShortestPadded)
    return kernel;
  const Choice<Parts> parts = parts_of(stmts, *node, env);
  if (!parts || !any_range(parts->produced, straddles_cache_lines)) return kernel;

  // A tile that pads would read what its twin writes.
  const std::set<Buffer> written = effects_of(parts->epilogue).writes;
  for (const Buffer& read : effects_of(block({parts->prologue, parts->loop})).reads) {
    if (read.in(Scope::Global) && env.facts.may_alias(written, read)) return kernel;
  }
  const Expr extent = *longest;
  Var& index = kernel.blocks[longest - kernel.grid.begin()];
  const Var own = std::exchange(index, Var(index.name()));
  *longest = extent + 1;
  const Stmt epilogue(env.loc, If{lt(index, extent), parts->epilogue});
  kernel.body =
      block({{env.loc, Let{own, min(index, extent - 1)}}, parts->prologue, parts->loop, epilogue});
  const GpuEnv padded = env_of<GpuEnv>(kernel, env, env.target);
  const Choice<Parts> same = parts_of(statements(kernel.body), *node + 1, padded);
  if (!same || !pair_blocks(kernel.body, same->produced, padded)) return env.kernel;
  report.take(env.loc, "a padded grid", "the axis of ", extent,
              " tiles gets one more, for multicast");
  return kernel;
}

}  // namespace tw
