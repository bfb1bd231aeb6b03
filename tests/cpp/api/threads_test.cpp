#include <algorithm>
#include <bit>
#include <numeric>

#include "api/support.h"

namespace tilewright {
namespace {

using enum DType;
using Ints = std::vector<int32_t>;

constexpr int kCount = 128;

/// Kernels from 128 numbers to as many.
class Constructs : public OnEachTarget {
 protected:
  void expect(const std::function<int(int)>& element) {
    Ints found = poisoned<int32_t>(kCount), wanted;
    Kernel(b.finish(), GetParam())(x, found);
    for (int i = 0; i < kCount; ++i) wanted.push_back(element(i));
    EXPECT_EQ(found, wanted);
  }

  void in_block(const std::function<void()>& body) {
    b.kernel({1}, kCount, [&](Value) { body(); });
  }

  Buffer loaded() {
    const Buffer tile = b.fragment("tile", Int32, {kCount});
    b.copy(X, tile);
    return tile;
  }

  Builder b{"constructs"};
  const Buffer X = b.tensor("X", Int32, {kCount}), Y = b.tensor("Y", Int32, {kCount});
  const Ints x = random_numbers<int32_t>(kCount, 1, 100);
};
INSTANTIATE_FOR_EACH_TARGET(Constructs);

TEST_P(Constructs, WhileAndJumps) {
  in_block([&] {
    const Value i = threads::index(b);
    const Element rest = b.variable("rest", Int32, X(i)), ones = b.variable("ones", Int32);
    b.while_([&] { return rest > 0; },
             [&] {
               const Value bit = rest % 2;
               rest = rest / 2;
               b.when(bit == 0, [&] { b.continue_(); });
               ones += 1;
               b.when(ones == 3, [&] { b.break_(); });
             });
    Y(i) = ones;
  });
  expect([&](int i) { return std::min(std::popcount(static_cast<unsigned>(x[i])), 3); });
}

TEST_P(Constructs, ViewsPaddingAndReducers) {
  in_block([&] {
    b.pad(X, 1000);
    b.prefetch(X);
    const Buffer sum = b.reducer("sum", Int32, {1}, Reduction::Sum),
                 rows = b.view(Y, Int32, {8, 16});
    b.fill(sum, 0);
    b.parallel({kCount}, [&](Value i) { sum(0) += X(i + 2); });
    b.parallel({8, 16}, [&](Value i, Value j) { rows(i, j) = sum(0) + i; });
  });
  expect([&](int i) { return std::accumulate(x.begin() + 2, x.end(), 2000) + i / 16; });
}

TEST_P(Constructs, AFragmentLiesWhereItIsPlaced) {
  if (GetParam() == "cpu") GTEST_SKIP() << "a CPU deals no loops to threads";
  in_block([&] {
    const Buffer tile = b.fragment("tile", Int32, {8, 16});
    b.place(tile, [](Value at) { return at[1] * 8 + at[0]; });
    b.parallel({8, 16}, [&](Value i, Value j) { tile(i, j) = threads::index(b); });
    b.copy(tile, b.view(Y, Int32, {8, 16}));
  });
  expect([](int i) { return i % 16 * 8 + i / 16; });
}

TEST_P(Constructs, LanesExchangeValues) {
  in_block([&] {
    const Value i = threads::index(b), own = X(i);
    const Value votes = threads::ballot(b, own > 50), peers = threads::match(b, own % 3);
    Y(i) = threads::shuffle(b, own, (i + 1) % 32) + 100 * cast(Int32, popcount(votes & peers));
  });
  expect([&](int i) {
    const auto warp = x.begin() + (i - i % 32);
    const auto counts = [&](int other) { return other > 50 && other % 3 == x[i] % 3; };
    return warp[(i + 1) % 32] + 100 * static_cast<int>(std::count_if(warp, warp + 32, counts));
  });
}

TEST_P(Constructs, OneRoleLoadsForAnother) {
  b.kernel({1}, 2 * kCount, [&](Value) {
    const Buffer tile = b.shared("tile", Int32, {kCount}),
                 full = threads::barriers(b, "full", {kCount});
    b.when_else(
        threads::index(b) >= kCount,
        [&] {
          threads::start_copy(b, X, tile, full(0));
          threads::arrive(b, full(0));
        },
        [&] {
          threads::wait(b, full(0), 0);
          b.parallel({kCount}, [&](Value i) { Y(i) = tile(kCount - 1 - i); });
        });
  });
  expect([&](int i) { return x[kCount - 1 - i]; });
}

TEST_P(Constructs, BlocksOfAClusterSwapHalves) {
  if (GetParam() == "cpu") GTEST_SKIP() << "a CPU has no clusters";
  b.cluster_kernel({2}, {2}, 64, [&](Value block) {
    const Buffer mine = b.shared("mine", Int32, {64}), theirs = b.shared("theirs", Int32, {64});
    threads::start_copy(b, X(block * 64), mine);
    threads::wait_for_copies(b);
    threads::sync_cluster(b);
    threads::copy_to_block(b, mine, theirs, 1 - threads::cluster_rank(b));
    threads::sync_cluster(b);
    b.copy(theirs, Y(block * 64));
  });
  expect([&](int i) { return x[i ^ 64]; });
}

TEST_P(Constructs, TilesAreSortedAndScanned) {
  in_block([&] {
    const Buffer tile = loaded();
    tiles::sort(b, tile, {.less = [](Value p, Value q) { return p % 10 < q % 10; }});
    tiles::scan(b, std::plus(), tile, tile, {.initial = 5, .exclusive = true});
    b.copy(tile, Y);
  });
  Ints sorted = x;
  std::ranges::stable_sort(sorted, {}, [](int value) { return value % 10; });
  expect([&](int i) { return std::accumulate(sorted.begin(), sorted.begin() + i, 5); });
}

TEST_P(Constructs, TilesAreSearchedAndCounted) {
  in_block([&] {
    const Buffer tile = loaded(), counts = b.shared("counts", Int32, {kCount});
    const auto one = [&](const char* name) { return b.fragment(name, Int32, {1}); };
    const Buffer least = one("least"), top = one("top"), place = one("place"), bits = one("bits");
    tiles::histogram(b, tile, counts);
    tiles::argmin(b, tile, least);
    tiles::top_k(b, tile, top, place);
    tiles::reduce(b, std::bit_xor(), tile, bits);
    b.parallel({kCount}, [&](Value i) {
      Y(i) = ((counts(i) * 128 + least(0)) * 128 + top(0)) * 128 + bits(0);
    });
  });
  const auto rest = ((std::ranges::min_element(x) - x.begin()) * 128 + std::ranges::max(x)) * 128 +
                    std::accumulate(x.begin(), x.end(), 0, std::bit_xor());
  expect([&](int i) { return static_cast<int>((std::ranges::count(x, i) << 21) + rest); });
}

TEST(Foreign, SourceIsCompiledWithTheKernel) {
  Builder b("foreign");
  const Buffer y = b.tensor("y", Int32, {32});
  b.kernel({1}, 32, [&](Value) {
    threads::include(b, "__device__ int twice(int x) { return 2 * x; }");
    y(threads::index(b)) = threads::call(b, Int32, "twice", {threads::index(b)});
  });
  EXPECT_THAT(Kernel(b.finish(), "cuda -arch=sm_80").source(), HasSubstr("twice(thread)"));
}

}  // namespace
}  // namespace tilewright
