#include "sim/gemms.h"

#include "support/integer.h"

namespace tw::sim {

GemmRig::GemmRig(int threads, int64_t grid, int m, int n, int k)
    : Rig(threads, grid),
      m(m),
      n(n),
      k(k),
      a(tensor("A", BF16, {m, k}, small_integers(int64_t{m} * k, 1))),
      b(tensor("B", BF16, {n, k}, small_integers(int64_t{n} * k, 2))),
      c(tensor("C", F32, {m, n})) {}

Numbers GemmRig::expected() const {
  const Numbers left = tensors.at(a).numbers();
  const Numbers right = tensors.at(b).numbers();
  return tabulate(int64_t{m} * n, [&](int64_t i) {
    const double* row = &left[i / n * k];
    const double* column = &right[i % n * k];
    double sum = 0;
    for (int j = 0; j < k; ++j) sum += row[j] * column[j];
    return sum;
  });
}

GemmRig hopper_gemm(int m, int n, int k, int cluster) {
  constexpr int kStages = 2;
  constexpr int kTile = 128 * 64;  // Elements of A or B in a stage.
  const int64_t columns = ceil_div(n, 128);
  const int64_t tiles = ceil_div(m, int64_t{128} * cluster) * columns;
  const int64_t steps = ceil_div(k, 64);

  GemmRig g(384, tiles * cluster, m, n, k);
  g.launch.cluster = cluster;
  g.launch.persistent = true;
  g.launch.blocks_per_sm = 1;
  const Var a_map = g.map(g.a, {64, 128}, 128);
  const Var b_map = g.map(g.b, {64, 128 / cluster}, 128);
  const Var c_map = g.map(g.c, {32, 64}, 128);
  const Buffer as = g.shared("As", BF16, int64_t{kStages} * kTile);
  const Buffer bs = g.shared("Bs", BF16, int64_t{kStages} * kTile);
  const Buffer cs = g.shared("Cs", F32, int64_t{2} * 64 * 32);
  const Buffer full = g.shared("full", U64, kStages);
  const Buffer empty = g.shared("empty", U64, kStages);
  const Buffer acc = g.local("acc", F32, 64);
  const Buffer leader = g.local("leader", I32, 1);

  const Expr rank = g.block % cluster;
  const Expr lane = g.thread % 32;
  const Expr consumer = g.thread / 128 - 1;
  const Var row("row");
  const Var column("column");
  const Var first_step("first_step");
  const auto for_each_tile = [&](const Stmts& body) {
    const Expr first = g.block / cluster;
    const Expr stride = g.blocks / cluster;
    return loop((tiles - first + stride - 1) / stride, [&](const Expr& i) -> Stmts {
      const Expr tile = first + i * stride;
      return {let(row, (tile / columns * cluster + rank) * 128), let(column, tile % columns * 128),
              let(first_step, i * steps), block(body)};
    });
  };

  const Stmt produce = loop(steps, [&](const Expr& step) -> Stmts {
    const Expr stage = (first_step + step) % kStages;
    const Expr bar = at(full, stage);
    const Expr half = at(bs, stage * kTile + rank * (kTile / cluster));
    return {op(MbarrierWait, {at(empty, stage), (first_step + step) / kStages % 2 ^ 1}),
            op(MbarrierArriveExpect, {bar, i32(int64_t{4} * kTile)}),
            op(TmaLoad, {at(as, stage * kTile), a_map, bar, step * 64, row}, {2}),
            cluster == 1 ? op(TmaLoad, {half, b_map, bar, step * 64, column}, {2})
                         : op(TmaLoadMulticast,
                              {half, b_map, bar, i32(3), step * 64, column + rank * 64}, {2})};
  });

  const auto release = [&](const Expr& step) {
    const Expr bar = at(empty, (first_step + step) % kStages);
    return when(lt(lane, cluster),
                {cluster == 1 ? op(MbarrierArrive, {bar}) : op(MbarrierArriveRemote, {bar, lane})});
  };
  const Stmt multiply = loop(steps, [&](const Expr& step) -> Stmts {
    const Expr stage = (first_step + step) % kStages;
    const Expr da = descriptor(at(as, stage * kTile + consumer * (kTile / 2)), 16, 1024, 128);
    const Expr db = descriptor(at(bs, stage * kTile), 16, 1024, 128);
    return {
        op(MbarrierWait, {at(full, stage), (first_step + step) / kStages % 2}),
        op(WgmmaFence),
        unrolled(4,
                 [&](int i) -> Stmts {
                   const Expr accumulate = cast(I32, gt(step + i, 0));
                   return {op(Wgmma, {at(acc), da + 2 * i, db + 2 * i, accumulate}, {128, BF16})};
                 }),
        op(WgmmaCommit),
        op(WgmmaWait, {}, {1}),
        when(gt(step, 0), {release(step - 1)})};
  });

  const Expr issues = eq(g.thread % 128, 0);
  const Stmt meet = op(BarrierSync, {consumer + 1, i32(128)});
  const Stmt store = unrolled(4, [&](int panel) -> Stmts {
    const Stmt stage = unrolled(8, [&](int i) -> Stmts {
      const Expr r = g.thread % 128 / 32 * 16 + lane / 4 + i % 2 * 8;
      const Expr piece = (i / 2 * 2 + lane % 4 / 2) ^ r % 8;
      return {put(cs, consumer * 2048 + r * 32 + piece * 4 + lane % 2 * 2,
                  get(acc, 16 * panel + 2 * i, 2))};
    });
    const Stmt send = op(
        TmaStore, {at(cs, consumer * 2048), c_map, column + 32 * panel, row + consumer * 64}, {2});
    return {when(issues, {op(TmaWaitRead)}),    meet, stage, op(FenceProxyAsync), meet,
            when(issues, {send, op(TmaCommit)})};
  });

  g.body = {when(eq(g.thread, 0), {loop(kStages,
                                        [&](const Expr& s) -> Stmts {
                                          return {op(MbarrierInit, {at(full, s), i32(1)}),
                                                  op(MbarrierInit,
                                                     {at(empty, s), i32(int64_t{8} * cluster)})};
                                        }),
                                   op(FenceBarrierInit)}),
            cluster == 1 ? sync(0, 384) : op(ClusterSync),
            when(lt(g.thread, 128),
                 {op(ReleaseRegisters, {}, {40}), op(Elect, {at(leader)}),
                  when(both(lt(g.thread, 32), ne(get(leader, 0), 0)), {for_each_tile({produce})})},
                 {op(AcquireRegisters, {}, {232}),
                  for_each_tile({multiply, op(WgmmaWait), op(PinRegisters, {at(acc)}, {64, F32}),
                                 release(i32(steps - 1)), store}),
                  op(TmaWaitRead)}),
            cluster == 1 ? Stmt() : op(ClusterSync)};
  return g;
}

GemmRig ampere_gemm(int m, int n, int k) {
  constexpr int kTile = 64 * 32;  // Elements of A or B in a stage.
  GemmRig g(128, int64_t{m / 64} * (n / 64), m, n, k);
  g.target = GpuTarget::named("sm_80");
  const Buffer as = g.shared("As", BF16, int64_t{2} * kTile);
  const Buffer bs = g.shared("Bs", BF16, int64_t{2} * kTile);
  const Buffer acc = g.local("acc", F32, 32);
  const Buffer ar = g.local("ar", BF16, 8);
  const Buffer br = g.local("br", BF16, 8);

  const Expr row = g.block / (n / 64) * 64;
  const Expr column = g.block % (n / 64) * 64;
  const Expr warp = g.thread / 32;
  const Expr lane = g.thread % 32;

  const auto fetch = [&](const Expr& step) {
    const Stmt copies = loop(2, [&](const Expr& i) -> Stmts {
      const Expr piece = i * 128 + g.thread;
      const Expr to = step % 2 * kTile + piece * 8;
      const Expr from = piece / 4 * k + step * 32 + piece % 4 * 8;
      return {op(CopyAsync, {at(as, to), at(g.a, row * k + from), i32(16)}, {16}),
              op(CopyAsync, {at(bs, to), at(g.b, column * k + from), i32(16)}, {16})};
    });
    return block({when(lt(step, k / 32), {copies}), op(CopyAsyncCommit)});
  };
  const auto multiply = [&](const Expr& base) {
    return block(
        {op(LoadMatrix, {at(ar), at(as, base + (warp * 16 + lane % 16) * 32 + lane / 16 * 8)}, {4}),
         unrolled(4, [&](int j) -> Stmts {
           const Expr r = j * 16 + lane % 8 + lane / 16 * 8;
           return {op(LoadMatrix, {at(br), at(bs, base + r * 32 + lane / 8 % 2 * 8)}, {4}),
                   op(Mma, {at(acc, 8L * j), at(ar), at(br)}, {0, BF16}),
                   op(Mma, {at(acc, 8L * j + 4), at(ar), at(br, 4)}, {0, BF16})};
         })});
  };

  g.body = {unrolled(32, [&](int i) -> Stmts { return {put(acc, i, i32(0))}; }), fetch(i32(0)),
            loop(k / 32,
                 [&](const Expr& step) -> Stmts {
                   return {fetch(step + 1),
                           op(CopyAsyncWait, {}, {1}),
                           sync(0, 128),
                           multiply(step % 2 * kTile),
                           multiply(step % 2 * kTile + 16),
                           sync(0, 128)};
                 }),
            unrolled(16, [&](int i) -> Stmts {
              const Expr r = row + warp * 16 + lane / 4 + i % 2 * 8;
              return {put(g.c, r * n + column + i / 2 * 8 + lane % 4 * 2, get(acc, 2L * i, 2))};
            })};
  return g;
}

}  // namespace tw::sim
