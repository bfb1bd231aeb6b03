#include <algorithm>
#include <array>
#include "conformance/cases.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

/// Two groups, of which each thread reads its own part; every third copy reads nothing.
Experiment copy_async(int size) {
  const int run = size / 4;
  const int count = 64 * run;
  Experiment e(32);
  const Buffer in = e.tensor("in", I32, {count}, tabulate(count, [](int i) { return i + 1; }));
  const Buffer s = e.shared("s", I32, count);
  const Buffer out =
      e.output(I32, tabulate(count, [&](int i) { return i / run % 3 == 0 ? 0 : i + 1; }));
  const auto start = [&](const Expr& piece) {
    const Expr absent = eq(piece % 3, 0);
    const Expr from = select(absent, i32(-1024), piece * run);
    return block({op(CopyAsync,
                     {at(s, piece * run), at(in, from), select(absent, i32(0), i32(size))}, {size}),
                  op(CopyAsyncCommit)});
  };
  const auto finish = [&](const Expr& piece, int pending) {
    return block(
        {op(CopyAsyncWait, {}, {pending}), put(out, piece * run, get(s, piece * run, run))});
  };
  e.body = {start(e.thread), start(e.thread + 32), finish(e.thread, 1), finish(e.thread + 32, 0)};
  return e;
}

/// A box in a tensor whose rows are padded. Everything goes outermost first.
struct Transfer {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape, box, corner;
  int swizzle = 0;

  int rank() const { return static_cast<int>(shape.size()); }

  std::vector<int64_t> strides() const {
    std::vector<int64_t> result(rank(), 1);
    for (int axis = rank() - 1; axis > 0; --axis) {
      result[axis - 1] = round_up(result[axis] * shape[axis] + 1, 16);
    }
    return result;
  }

  /// Calls `f` with the index in shared memory of each element of the box, and that in the tensor
  /// or -1. Rows count as ending at a multiple of `row_unit` elements.
  void for_each_element(const std::function<void(int64_t, int64_t)>& f,
                        int64_t row_unit = 1) const {
    const std::vector<int64_t> pitch = strides();
    const int size = bytes(dtype);
    const auto width = static_cast<int>(box.back());
    for (int i = 0; i < product(box); ++i) {
      int64_t index = 0;
      bool inside = true;
      int64_t rest = i;
      for (int axis = rank() - 1; axis >= 0; rest /= box[axis--]) {
        const int64_t coordinate = corner[axis] + rest % box[axis];
        inside &= coordinate >= 0 &&
                  coordinate < (axis == rank() - 1 ? round_up(shape[axis], row_unit) : shape[axis]);
        index += coordinate * pitch[axis];
      }
      f(swizzle == 0 ? i : panel_offset(i / width, i % width * size, 0, swizzle) / size,
        inside ? index : -1);
    }
  }

  /// Distinct from their neighbours, never 0, and exact in the type.
  Numbers numbers(int64_t count) const {
    const int period = dtype == U8 || dtype == BF16 ? 251 : 2039;
    return tabulate(count, [&](int i) { return 1 + i % period; });
  }

  Var map(Rig& rig, const Buffer& tensor) const {
    return rig.map(tensor, {box.rbegin(), box.rend()}, swizzle);
  }

  std::vector<Expr> with_corner(std::vector<Expr> operands) const {
    for (int axis = rank() - 1; axis >= 0; --axis) operands.push_back(i32(corner[axis]));
    return operands;
  }
};

Stmt start_barrier(const Experiment& e, const Buffer& bar) {
  return when(eq(e.thread, 0), {op(MbarrierInit, {at(bar), i32(1)}), op(FenceBarrierInit)});
}

/// Shows the raw contents of shared memory after a load.
Experiment tma_load(const Transfer& t, bool hinted = false) {
  Experiment e(64);
  const Buffer in = e.tensor("in", t.dtype, t.shape, {}, t.strides());
  const Numbers source = t.numbers(e.tensors.at(in).size());
  for (int i = 0; i < std::ssize(source); ++i) e.tensors.at(in).set_number(i, source[i]);
  Numbers image(product(t.box));
  t.for_each_element([&](int64_t to, int64_t from) { image[to] = from < 0 ? 0 : source[from]; });

  const Var map = t.map(e, in);
  const Buffer s = e.shared("s", t.dtype, product(t.box));
  const Buffer bar = e.shared("bar", U64, 1);
  std::vector<Expr> operands{at(s), map, at(bar)};
  if (hinted) operands.push_back(constant(U64, 0x12F0000000000000));
  e.body = {
      start_barrier(e, bar), sync(0, 64),
      when(eq(e.thread, 0),
           {op(TmaPrefetchMap, {map}), op(MbarrierArriveExpect, {at(bar), i32(s.storage_bytes())}),
            op(TmaLoad, t.with_corner(operands), {.count = t.rank(), .cache_hint = hinted})}),
      op(MbarrierWait, {at(bar), i32(0)}), e.copy(s, e.output(t.dtype, image))};
  return e;
}

/// 40 pixels of three images of 5 x 6, as a filter of 3 x 3 meets them with a padding of 1. The
/// start is that of a channel, a column, a row and an image; the tap is a column and a row.
Experiment im2col(int stride, std::array<int, 4> start, std::array<int, 2> tap) {
  constexpr int kPixels = 40, kRun = 16, kChannels = 24, kWide = 6, kHigh = 5;
  Experiment e(64);
  const Numbers source =
      tabulate(int64_t{3} * kHigh * kWide * kChannels, [](int i) { return i + 1; });
  const Var map =
      e.map(e.tensor("in", I16, {3, kHigh, kWide, kChannels}, source), {kRun, kPixels, 1, 1});
  e.maps.back().walks.assign(2, {-1, -1, stride});

  const int across = (kWide - 1) / stride + 1, down = (kHigh - 1) / stride + 1;
  const int first = (start[2] + 1) / stride * across + (start[1] + 1) / stride;
  const Numbers image = tabulate(int64_t{kPixels} * kRun, [&](int i) {
    const int pixel = first + i / kRun, channel = start[0] + i % kRun;
    const int x = pixel % across * stride - 1 + tap[0],
              y = pixel / across % down * stride - 1 + tap[1];
    const int n = start[3] + pixel / across / down;
    const bool inside =
        std::min({channel, x, y, n}) >= 0 && channel < kChannels && x < kWide && y < kHigh && n < 3;
    return inside ? source[((n * kHigh + y) * kWide + x) * kChannels + channel] : 0;
  });

  const Buffer s = e.shared("s", I16, std::ssize(image));
  const Buffer bar = e.shared("bar", U64, 1);
  std::vector<Expr> operands{at(s), map, at(bar), i32(tap[0]), i32(tap[1])};
  for (const int coordinate : start) operands.push_back(i32(coordinate));
  e.body = {start_barrier(e, bar), sync(0, 64),
            when(eq(e.thread, 0), {op(MbarrierArriveExpect, {at(bar), i32(s.storage_bytes())}),
                                   op(TmaLoad, operands, {.count = 4, .im2col = true})}),
            op(MbarrierWait, {at(bar), i32(0)}), e.copy(s, e.output(I16, image))};
  return e;
}

Experiment tma_store(const Transfer& t, Opcode wait) {
  Experiment e(64);
  const Numbers image = t.numbers(product(t.box));
  const Buffer in = e.tensor("in", t.dtype, {product(t.box)}, image);
  const Buffer out = e.tensor("out", t.dtype, t.shape, {}, t.strides());
  Numbers result(e.tensors.at(out).size());
  t.for_each_element(
      [&](int64_t from, int64_t to) {
        if (to >= 0) result[to] = image[from];
      },
      16 / bytes(t.dtype));
  e.expect(out, result);

  const Buffer s = e.shared("s", t.dtype, product(t.box));
  e.body = {e.copy(in, s), op(FenceProxyAsync), sync(0, 64),
            when(eq(e.thread, 0), {op(TmaStore, t.with_corner({at(s), t.map(e, out)}), {t.rank()}),
                                   op(TmaCommit), op(wait), put(s, 0, i32(0))})};
  return e;
}

/// Two blocks add a box to the same place.
Experiment tma_add() {
  Experiment e(32, 2);
  const Buffer in = e.tensor("in", F32, {32}, tabulate(32, [](int i) { return i; }));
  const Buffer out = e.tensor("out", F32, {24}, Numbers(24, 100));
  e.expect(out, tabulate(24, [](int i) { return i < 4 ? 100 : 100 + 2 * (i - 4); }));
  const Buffer s = e.shared("s", F32, 32);
  e.body = {e.copy(in, s), op(FenceProxyAsync), sync(0, 32),
            when(eq(e.thread, 0), {op(TmaAdd, {at(s), e.map(out, {32}), i32(4)}, {1}),
                                   op(TmaCommit), op(TmaWaitRead)})};
  return e;
}

/// Each block of a cluster writes its number to the next one's memory.
Experiment remote_stores() {
  Experiment e(32, 4);
  e.launch.cluster = 4;
  const Buffer s = e.shared("s", I32, 128);
  const Buffer r = e.local("r", I32, 4);
  const Buffer out = e.output(I32, tabulate(512, [](int i) { return (i + 384) % 512; }));
  e.body = {op(AwaitEarlierKernels),
            op(AdmitLaterKernels),
            unrolled(4, [&](int i) { return Stmts{put(r, i, e.block * 128 + e.thread * 4 + i)}; }),
            op(ClusterSync),
            op(StoreRemote, {at(s, e.thread * 4), at(r), (e.block + 1) % 4}, {16}),
            op(ClusterSync),
            unrolled(4, [&](int i) {
              return Stmts{put(out, e.block * 128 + e.thread + 32 * i, get(s, e.thread + 32 * i))};
            })};
  return e;
}

/// The same by a bulk copy, between the halves of the cluster's barrier.
Experiment remote_copy() {
  Experiment e(32, 4);
  e.launch.cluster = 4;
  const Buffer mine = e.shared("mine", I32, 32);
  const Buffer theirs = e.shared("theirs", I32, 32);
  const Buffer bar = e.shared("bar", U64, 1);
  const Buffer out = e.output(I32, tabulate(128, [](int i) { return (i + 96) % 128; }));
  const Expr i = e.block * 32 + e.thread;
  const Expr next = (e.block + 1) % 4;
  e.body = {
      start_barrier(e, bar),
      op(ClusterArrive, {}, {1}),
      put(mine, e.thread, i),
      op(FenceProxyAsync),
      sync(0, 32),
      op(ClusterWait),
      when(eq(e.thread, 0), {op(MbarrierArriveExpectRemote, {at(bar), i32(128), next}),
                             op(CopyRemote, {at(theirs), at(mine), at(bar), i32(128), next})}),
      op(MbarrierWait, {at(bar), i32(0)}, {.cluster_wide = true}),
      op(ClusterArrive),
      put(out, i, get(theirs, e.thread)),
      op(ClusterWait)};
  return e;
}

/// Of four blocks, each loads a quarter of a tile for the blocks in `mask`.
Experiment multicast(int mask) {
  constexpr int kQuarter = 8 * 32;
  Experiment e(32, 4);
  e.launch.cluster = 4;
  const Buffer in = e.tensor("in", I32, {32, 32}, tabulate(1024, [](int i) { return i; }));
  const Var map = e.map(in, {32, 8});
  const Buffer s = e.shared("s", I32, 1024);
  const Buffer bar = e.shared("bar", U64, 1);
  const Buffer out = e.output(
      I32, tabulate(4096, [&](int i) { return (mask >> i / 1024 & 1) != 0 ? i % 1024 : 77; }));
  const Expr receives = eq(binary(BinaryOp::Shr, i32(mask), e.block) % 2, 1);
  const Stmt show = loop(32, [&](const Expr& row) -> Stmts {
    return {put(out, e.block * 1024 + row * 32 + e.thread, get(s, row * 32 + e.thread))};
  });
  e.body = {
      start_barrier(e, bar), op(ClusterSync),
      when(eq(e.thread, 0),
           {when(receives, {op(MbarrierArriveExpect, {at(bar), i32(4096)})}),
            op(TmaLoadMulticast,
               {at(s, e.block * kQuarter), map, at(bar), i32(mask), i32(0), e.block * 8}, {2})}),
      when(receives, {op(MbarrierWait, {at(bar), i32(0)}), show}), op(ClusterSync)};
  return e;
}

}  // namespace

Cases copy_cases() {
  const std::vector<Transfer> both_ways{
      {"plain", F32, {40, 50}, {5, 12}, {3, 8}},
      {"swizzle32", F16, {40, 100}, {24, 16}, {3, 8}, 32},
      {"swizzle64", BF16, {40, 100}, {24, 32}, {3, 8}, 64},
      {"swizzle128", F16, {40, 100}, {24, 64}, {3, 8}, 128},
      {"swizzle128_of_bytes", U8, {40, 200}, {13, 128}, {3, 16}, 128},
      {"swizzle128_of_doubles", F64, {20, 30}, {16, 16}, {1, 2}, 128},
      {"rank1", I32, {300}, {256}, {12}},
      {"rank3", F16, {5, 9, 40}, {3, 4, 32}, {1, 2, 8}, 64},
      {"rank4", F32, {3, 4, 5, 12}, {2, 3, 2, 8}, {1, 1, 2, 4}},
      {"rank5", I16, {3, 3, 3, 3, 16}, {2, 2, 2, 2, 8}, {1, 0, 1, 0, 8}},
      {"over_the_edge", F16, {10, 24}, {16, 64}, {4, 8}, 128},
      {"over_the_edge_within_a_piece", F16, {10, 21}, {8, 64}, {1, 8}, 128},
      {"over_the_edge_in_the_middle", F32, {4, 3, 8}, {2, 4, 8}, {1, 1, 0}},
      {"wholly_outside", F32, {8, 8}, {4, 8}, {8, 16}}};
  const Transfer negative{"", F32, {8, 9}, {8, 16}, {-3, -4}};

  Cases cases;
  for (const int size : {4, 8, 16}) {
    cases.push_back({cat("cp_async_", size), [=] { return copy_async(size); }});
  }
  for (const Transfer& t : both_ways) {
    cases.push_back({"tma_load_" + t.name, [=] { return tma_load(t); }});
    cases.push_back({"tma_store_" + t.name, [=] { return tma_store(t, TmaWaitRead); }});
  }
  cases.push_back({"tma_load_before_the_start", [=] { return tma_load(negative); }});
  cases.push_back({"tma_store_to_the_end", [=] { return tma_store(both_ways[0], TmaWait); }});
  cases.push_back({"tma_multicast_to_all", [] { return multicast(0b1111); }});
  cases.push_back({"tma_multicast_to_some", [] { return multicast(0b0110); }});
  cases.push_back({"tma_load_with_a_hint", [=] { return tma_load(both_ways[0], true); }});
  cases.push_back({"im2col", [] { return im2col(1, {0, 2, 1, 0}, {2, 0}); }});
  cases.push_back({"im2col_by_two_past_the_ends", [] {
                     return im2col(2, {16, 1, -1, 1}, {0, 1});
                   }});
  cases.push_back({"im2col_before_the_first_image", [] {
                     return im2col(1, {8, -1, 2, -1}, {1, 1});
                   }});
  cases.push_back({"im2col_before_the_first_channel", [] {
                     return im2col(1, {-16, 0, 0, 0}, {0, 0});
                   }});
  cases.push_back({"tma_add", tma_add});
  cases.push_back({"remote_stores", remote_stores});
  cases.push_back({"remote_copy", remote_copy});
  return cases;
}

}  // namespace tw::sim
