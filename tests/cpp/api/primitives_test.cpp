#include <algorithm>
#include <numeric>

#include "api/support.h"

namespace tilewright::primitives {
namespace {

using Ints = std::vector<int32_t>;
using Longs = std::vector<int64_t>;

constexpr size_t kCount = 5003;

class Primitives : public OnEachTarget {
 protected:
  const Execution on{.target = GetParam()};
  const Ints x = random_numbers<int32_t>(kCount, -1000, 1000);
  const Ints keys = random_numbers<int32_t>(kCount, 0, 2);
  Ints out = poisoned<int32_t>(kCount);
  Ints other = poisoned<int32_t>(kCount);
  Longs places = poisoned<int64_t>(kCount);
  int64_t count = kPoison;
};
INSTANTIATE_FOR_EACH_TARGET(Primitives);

/// As a result of `kCount` items holds them.
template <class T>
std::vector<T> padded(std::vector<T> items) {
  items.resize(kCount, kPoison);
  return items;
}

template <class Less>
Longs stable_order(Less less) {
  Longs order(kCount);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, less);
  return order;
}

Ints gathered(const Ints& items, const Longs& order) {
  Ints result;
  for (const int64_t i : order) result.push_back(items[i]);
  return result;
}

TEST_P(Primitives, Reduce) {
  reduce(on, x, &count, {Op::Sum, 5});
  EXPECT_EQ(count, std::accumulate(x.begin(), x.end(), 5));
  argmin(on, x, &count);
  EXPECT_EQ(count, std::ranges::min_element(x) - x.begin());
  argmax(on, x, &count);
  EXPECT_EQ(count, std::ranges::max_element(x) - x.begin());
  reduce(on, Ints(), &count, {Op::Sum, 7});
  EXPECT_EQ(count, 7);
}

TEST_P(Primitives, ReduceTuplesByAFunction) {
  int32_t best = kPoison;
  const auto last_greatest = [](Value a, Value b) { return select(b[0] >= a[0], b, a); };
  reduce(on, zip({x, counting()}), {&best, &count}, last_greatest);
  EXPECT_EQ(best, std::ranges::max(x));
  EXPECT_EQ(count, x.rend() - std::find(x.rbegin(), x.rend(), best) - 1);
}

TEST_P(Primitives, SegmentedReduce) {
  const Longs offsets{0, 10, 10, 4000, kCount};
  Ints totals = poisoned<int32_t>(4);
  segmented_reduce(on, x, offsets, totals, {[](Value a, Value b) { return a ^ b; }, 0});
  for (size_t i = 0; i < totals.size(); ++i) {
    EXPECT_EQ(totals[i], std::accumulate(x.begin() + offsets[i], x.begin() + offsets[i + 1], 0,
                                         std::bit_xor()));
  }
}

TEST_P(Primitives, Scan) {
  Ints expected(kCount);
  std::exclusive_scan(x.begin(), x.end(), expected.begin(), 3);
  exclusive_scan(on, x, out, {Op::Sum, 3});
  EXPECT_EQ(out, expected);

  for (size_t i = 0; i < kCount; ++i)
    expected[i] = i > 0 && keys[i] == keys[i - 1] ? std::max(expected[i - 1], x[i]) : x[i];
  inclusive_scan(on, x, other, Op::Max, {.keys = keys});
  EXPECT_EQ(other, expected);
}

TEST_P(Primitives, Sort) {
  sort(on, x, out, {.descending = true});
  EXPECT_EQ(out, gathered(x, stable_order([&](int64_t i, int64_t j) { return x[i] > x[j]; })));

  const Longs by_key = stable_order([&](int64_t i, int64_t j) { return keys[i] < keys[j]; });
  sort_pairs(on, keys, x, out, other, {.bits = 2});
  EXPECT_EQ(out, gathered(keys, by_key));
  EXPECT_EQ(other, gathered(x, by_key));

  argsort(on, x, places, {.less = [](Value a, Value b) { return abs(a) < abs(b); }});
  EXPECT_EQ(places,
            stable_order([&](int64_t i, int64_t j) { return std::abs(x[i]) < std::abs(x[j]); }));
}

TEST_P(Primitives, TopK) {
  Longs order = stable_order([&](int64_t i, int64_t j) { return x[i] > x[j]; });
  order.resize(20);
  top_k(on, x, 20, std::span(out).first(20), std::span(places).first(20));
  EXPECT_EQ(places, padded(order));
  EXPECT_EQ(out, padded(gathered(x, order)));
}

TEST_P(Primitives, SelectAndPartition) {
  Ints expected;
  std::ranges::copy_if(x, std::back_inserter(expected), [](int v) { return v % 3 == 0 && v > 0; });
  select(on, x, out, &count, [](Value v) { return v % 3 == 0 && v > 0; });
  EXPECT_EQ(count, std::ssize(expected));
  EXPECT_EQ(out, padded(expected));

  partition(on, x, other, &count, keys);
  EXPECT_EQ(count, kCount - std::ranges::count(keys, 0));
  EXPECT_EQ(other, gathered(x, stable_order([&](int64_t i, int64_t j) {
                              return keys[i] != 0 && keys[j] == 0;
                            })));
}

TEST_P(Primitives, Runs) {
  Ints heads, firsts, totals;
  Longs lengths;
  for (size_t i = 0; i < kCount; ++i) {
    if (i == 0 || keys[i] != keys[i - 1]) {
      heads.push_back(keys[i]);
      firsts.push_back(x[i]);
      totals.push_back(0);
      lengths.push_back(0);
    }
    totals.back() += x[i];
    ++lengths.back();
  }
  const auto check_keys = [&] {
    EXPECT_EQ(std::exchange(count, kPoison), std::ssize(heads));
    EXPECT_EQ(std::exchange(out, poisoned<int32_t>(kCount)), padded(heads));
  };
  unique(on, keys, out, &count);
  check_keys();
  unique_by_key(on, keys, x, out, other, &count);
  check_keys();
  EXPECT_EQ(other, padded(firsts));
  reduce_by_key(on, keys, x, out, other, &count);
  check_keys();
  EXPECT_EQ(other, padded(totals));
  run_length_encode(on, keys, out, places, &count);
  check_keys();
  EXPECT_EQ(places, padded(lengths));
}

TEST_P(Primitives, Histograms) {
  const auto between = [](const Ints& items, int low, int high) {
    return std::ranges::count_if(items, [&](int v) { return low <= v && v <= high; });
  };
  Longs counts = poisoned<int64_t>(2);
  bincount(on, keys, counts);
  EXPECT_EQ(counts, (Longs{between(keys, 0, 0), between(keys, 1, 1)}));
  histogram(on, x, -100, 300, counts);
  EXPECT_EQ(counts, (Longs{between(x, -100, 99), between(x, 100, 300)}));
  histogram(on, x, Ints{0, 10, 900}, counts);
  EXPECT_EQ(counts, (Longs{between(x, 0, 9), between(x, 10, 900)}));
}

TEST_P(Primitives, Search) {
  Ints table = random_numbers<int32_t>(700, -500, 500);
  std::ranges::sort(table);
  Longs lower, upper;
  for (const int v : x) {
    lower.push_back(std::ranges::lower_bound(table, v) - table.begin());
    upper.push_back(std::ranges::upper_bound(table, v) - table.begin());
  }
  lower_bound(on, table, x, places);
  EXPECT_EQ(places, lower);
  upper_bound(on, table, x, places, [](Value a, Value b) { return a < b; });
  EXPECT_EQ(places, upper);
}

TEST_P(Primitives, FusedInputs) {
  const Input backwards = permuted(x, counting(kCount - 1, -1, kCount));
  const Input doubled = mapped(keys, [](Value v) { return v * 2; });
  std::vector<double> scaled = poisoned<double>(kCount);
  transform(on, zip({backwards, doubled, constant({10, 0.5})}), {out, scaled}, [](Value v) {
    return Value{v[0] + v[1] * v[2], cast(DType::Float64, v[0] * v[3]) * 0.1};
  });
  for (size_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(out[i], x[kCount - 1 - i] + keys[i] * 20);
    ASSERT_EQ(scaled[i], x[kCount - 1 - i] * 0.5 * 0.1);
  }
}

TEST(Scratch, ComesFromABufferOrAnAllocator) {
  const Ints x = random_numbers<int32_t>(20000, -1000, 1000);
  Ints expected = x;
  std::ranges::sort(expected);
  Ints out = poisoned<int32_t>(x.size());
  const size_t bytes = scratch_bytes({"cpu"}, [&](const Execution& on) { sort(on, x, out); });
  EXPECT_EQ(out, poisoned<int32_t>(x.size()));

  std::vector<uint8_t> buffer(bytes);
  sort({.target = "cpu", .scratch = buffer}, x, out);
  EXPECT_EQ(std::exchange(out, poisoned<int32_t>(x.size())), expected);
  EXPECT_NE(buffer, std::vector<uint8_t>(bytes));
  buffer.pop_back();
  EXPECT_THAT([&] { primitives::sort({.target = "cpu", .scratch = buffer}, x, out); },
              ThrowsMessage<ArgumentError>(HasSubstr("but this call needs")));

  std::weak_ptr<void> taken;
  const auto allocate = [&](size_t wanted) {
    EXPECT_EQ(wanted, bytes);
    const std::shared_ptr<void> memory(std::malloc(wanted), std::free);
    taken = memory;
    return memory;
  };
  sort({.target = "cpu", .scratch = allocate}, x, out);
  EXPECT_EQ(out, expected);
  EXPECT_TRUE(taken.expired());
}

TEST(PrimitiveErrors, NameTheirCause) {
  const std::vector<float> x(8);
  std::vector<float> out(8), few(7);
  const auto refuses = [](const char* text) {
    return ThrowsMessage<ArgumentError>(HasSubstr(text));
  };
  EXPECT_THAT([&] { primitives::sort({}, x, few); },
              refuses("sort: 'out' must have shape (8,), not (7,)"));
  EXPECT_THAT([&] { primitives::sort({}, out, x); }, refuses("'out' is read-only"));
  EXPECT_THAT([&] { primitives::sort({"gpu"}, x, out); }, refuses("unknown target 'gpu'"));
  EXPECT_THAT([&] { primitives::sort({}, x, {}); }, refuses("has no array"));
  EXPECT_THAT([&] { primitives::sort({}, Array(x.data(), {4}, Device::host(), {2}), out); },
              refuses("'x' must be dense"));
  EXPECT_THAT([&] { primitives::inclusive_scan({}, x, out, Op::Xor); },
              refuses("not defined on float32"));
  EXPECT_THAT([&] { primitives::transform({}, x, out, nullptr); }, refuses("'function' is null"));
  EXPECT_THAT([&] { primitives::transform({}, x, out, [](Value v) { return v[1]; }); },
              refuses("no part 1"));
  EXPECT_THAT([&] { Array(x.data(), {-1}); }, refuses("has a negative size"));
  EXPECT_THAT([&] { Array(x.data(), {INT64_MAX / 2}); }, refuses("is too large"));

  const std::string line = std::to_string(__LINE__ + 1);
  const auto wrong = [](Value v) { return v & 1; };
  EXPECT_THAT([&] { primitives::transform({}, x, out, wrong); },
              ThrowsMessage<CompileError>(HasSubstr("_test.cpp:" + line + ": '&' takes integers")));
  const auto own = [](Value) -> Value { throw std::domain_error("mine"); };
  EXPECT_THROW(primitives::transform({}, x, out, own), std::domain_error);
}

TEST(GpuMemory, PrimitivesRunOnAStream) {
  if (!tw::cuda::has_gpu()) GTEST_SKIP() << "there is no GPU";
  const tw::cuda::InContext context(tw::cuda::primary_context({0}));
  Execution on;
  tw::cuda::driver().create_stream(&on.stream, 0);
  Ints expected = random_numbers<int32_t>(1 << 20, -1000, 1000);
  const OnGpu x(expected), out(poisoned<int32_t>(expected.size()));
  sort(on, x.array(), out.array());
  inclusive_scan(on, out.array(), out.array(), [](Value a, Value b) { return a ^ b; });
  std::ranges::sort(expected);
  std::inclusive_scan(expected.begin(), expected.end(), expected.begin(), std::bit_xor());
  EXPECT_EQ(out.read(on.stream), expected);
  tw::cuda::driver().destroy_stream(on.stream);
}

}  // namespace
}  // namespace tilewright::primitives
