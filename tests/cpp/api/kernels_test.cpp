#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/support.h"

namespace tilewright {
namespace {

using enum DType;
using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;

using Kernels = OnEachTarget;
INSTANTIATE_FOR_EACH_TARGET(Kernels);

Function scale() {
  Builder b("scale");
  const Value n = b.size("n");
  const Buffer x = b.tensor("x", Float32, {n});
  const Value gain = b.scalar("gain", Int8);
  const Buffer y = b.tensor("y", Float32, {n});
  b.kernel({ceildiv(n, 64)}, 32, [&](Value block) {
    b.parallel({64}, [&](Value i) { y(block * 64 + i) = x(block * 64 + i) * gain; });
  });
  return b.finish();
}

Floats times(Floats x, float gain) {
  for (float& v : x) v *= gain;
  return x;
}

TEST_P(Kernels, SizesAreReadAtEachCall) {
  const Kernel kernel(scale(), GetParam());
  for (const size_t n : {0, 1, 1000}) {
    const Floats x = random_numbers<float>(n, -9, 9);
    Floats y = poisoned<float>(n);
    kernel(x, -3, y);
    EXPECT_EQ(y, times(x, -3));
  }
}

TEST_P(Kernels, Gemm) {
  Builder b("matmul");
  const Value m = b.size("m"), n = b.size("n"), k = b.size("k");
  const Buffer A = b.tensor("A", Float32, {m, k});
  const Buffer B = b.tensor("B", Float32, {n, k});
  const Buffer C = b.tensor("C", Float32, {m, n});
  b.kernel({ceildiv(n, 64), ceildiv(m, 64)}, 128, [&](Value bx, Value by) {
    const Buffer left = b.shared("left", Float16, {64, 32});
    const Buffer right = b.shared("right", Float16, {64, 32});
    const Buffer sums = b.fragment("sums", Float32, {64, 64});
    b.fill(sums, 0);
    b.pipelined(ceildiv(k, 32), 2, [&](Value step) {
      b.copy(A(by * 64, step * 32), left);
      b.copy(B(bx * 64, step * 32), right);
      b.gemm(left, right, sums, {.transpose_b = true});
    });
    b.copy(sums, C(by * 64, bx * 64));
  });

  constexpr int kM = 70, kN = 68, kK = 40;
  const Floats x = random_numbers<float>(kM * kK, -9, 9), y = random_numbers<float>(kN * kK, -9, 9);
  Floats z = poisoned<float>(kM * kN);
  Kernel(b.finish(), GetParam())(Array(x.data(), {kM, kK}), Array(y.data(), {kN, kK}),
                                 Array(z.data(), {kM, kN}));
  for (int i = 0; i < kM * kN; ++i) {
    const float* row = &x[i / kN * kK];
    ASSERT_EQ(z[i], std::inner_product(row, row + kK, &y[i % kN * kK], 0.0F)) << i;
  }
}

TEST_P(Kernels, SoftmaxOfStridedRows) {
  Builder b("softmax");
  const Value rows = b.size("rows");
  const Buffer x = b.tensor("x", Float32, {rows, 48}, {b.size("pitch"), 1});
  const Buffer y = b.tensor("y", Float32, {rows, 48});
  b.kernel({ceildiv(rows, 4)}, 64, [&](Value block) {
    const Buffer tile = b.fragment("tile", Float32, {4, 48});
    const Buffer total = b.fragment("total", Float32, {4});
    b.copy(x.slice({{block * 4, block * 4 + 4}, {}}), tile);
    b.reduce(Reduction::Max, tile, total);
    b.parallel({4, 48}, [&](Value i, Value j) { tile(i, j) = exp(tile(i, j) - total(i)); });
    b.reduce(Reduction::Sum, tile, total, {.axis = 1});
    b.parallel({4, 48}, [&](Value i, Value j) { tile(i, j) /= total(i); });
    b.copy(tile, y(block * 4, 0));
  });

  const Floats in = random_numbers<float>(7 * 50, -4, 4);
  Floats out = poisoned<float>(7 * 48);
  Kernel(b.finish(), GetParam())(Array(in.data(), {7, 48}, Device::host(), {50, 1}),
                                 Array(out.data(), {7, 48}));
  for (int i = 0; i < 7; ++i) {
    double total = 0;
    for (int j = 0; j < 48; ++j) total += std::exp(in[i * 50 + j]);
    for (int j = 0; j < 48; ++j)
      ASSERT_NEAR(out[i * 48 + j], std::exp(in[i * 50 + j]) / total, 1e-6);
  }
}

TEST_P(Kernels, AValueKeepsWhatItRead) {
  Builder b("swap");
  const Buffer x = b.tensor("x", Int32, {64}), y = b.tensor("y", Int32, {64});
  b.kernel({1}, 32, [&](Value) {
    b.parallel({64}, [&](Value i) {
      const Value old = x(i);
      x(i) = y(i);
      y(i) = old;
    });
  });
  const Function swap = b.finish();
  EXPECT_THAT(to_string(swap), HasSubstr("x[i] = y[i]"));
  const Ints first = random_numbers<int32_t>(64, 0, 99),
             second = random_numbers<int32_t>(64, 0, 99);
  Ints p = first, q = second;
  Kernel(swap, GetParam())(p, q);
  EXPECT_EQ(p, second);
  EXPECT_EQ(q, first);
}

TEST_P(Kernels, LoopsBranchesAndScratch) {
  Builder b("walk");
  const Buffer x = b.tensor("x", Int32, {32, 10});
  const Buffer y = b.tensor("y", Int32, {32});
  const Buffer between = b.scratch("between", Int32, {32});
  b.kernel({1}, 32, [&](Value) {
    b.parallel({32}, [&](Value i) {
      const Element total = b.variable("total", Int32, 1);
      b.serial(9, -1, -2, [&](Value j) {
        b.when_else(
            x(i, j) > 0, [&] { total += x(i, j); }, [&] { total *= 2; });
      });
      b.unrolled(3, [&](Value j) { b.when(!(j == 1), [&] { total -= j; }); });
      between(i) = total;
    });
  });
  b.kernel({1}, 32, [&](Value) { b.copy(between, y); });

  const Ints in = random_numbers<int32_t>(320, -9, 9);
  Ints out = poisoned<int32_t>(32);
  Kernel(b.finish(), GetParam())(Array(in.data(), {32, 10}), out);
  for (int i = 0; i < 32; ++i) {
    int total = 1;
    for (int j = 9; j >= 0; j -= 2) total = in[i * 10 + j] > 0 ? total + in[i * 10 + j] : total * 2;
    ASSERT_EQ(out[i], total - 2);
  }
}

TEST_P(Kernels, Atomics) {
  Builder b("tally");
  const Buffer x = b.tensor("x", Int32, {4, 32});
  const Buffer sums = b.tensor("sums", Int32, {32});
  const Buffer cells = b.tensor("cells", Int32, {4});
  const Buffer tickets = b.tensor("tickets", Int32, {4, 32});
  b.kernel({4}, 32, [&](Value row) {
    b.atomic_copy(Atomic::Add, x.slice({row, {}}), sums);
    b.parallel({32}, [&](Value i) {
      b.atomic(Atomic::Max, cells(0), x(row, i));
      tickets(row, i) = b.atomic_fetch(Atomic::Add, cells(1), 1);
      b.when(b.atomic_cas(cells(2), 0, 9) == 0, [&] { b.atomic(Atomic::Add, cells(3), 1); });
    });
  });

  const Ints in = random_numbers<int32_t>(128, 0, 999);
  Ints totals(32), counters(4), taken = poisoned<int32_t>(128), all(128);
  Kernel(b.finish(), GetParam())(Array(in.data(), {4, 32}), totals, counters,
                                 Array(taken.data(), {4, 32}));
  for (int i = 0; i < 32; ++i) ASSERT_EQ(totals[i], in[i] + in[32 + i] + in[64 + i] + in[96 + i]);
  EXPECT_EQ(counters, (Ints{std::ranges::max(in), 128, 9, 1}));
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(taken, all));
}

TEST(Values, FollowTheLanguagesArithmetic) {
  EXPECT_EQ(to_string({Value(-7) / 2, Value(-7) % 2, Value(6) << 1}), "(-4, 1, 12)");
  EXPECT_EQ((Value(1) + 0.5).dtype(), Float32);
  EXPECT_EQ((Value(1) + int64_t{1}).dtype(), Int64);
  EXPECT_EQ((Value(1) < 2U).dtype(), Bool);
}

TEST(KernelSource, NeedsNoHardware) {
  EXPECT_THAT(Kernel(scale(), "sim -arch=sm_80").source(), HasSubstr("__global__"));
}

TEST(KernelArguments, AreChecked) {
  const Kernel kernel(scale(), "sim");
  const Floats x(8);
  Floats y(8), few(7);
  const auto refuses = [](const char* text) {
    return ThrowsMessage<ArgumentError>(HasSubstr(text));
  };
  EXPECT_THAT([&] { kernel(x, 1); }, refuses("scale takes 3 arguments (x, gain, y), but got 2"));
  EXPECT_THAT([&] { kernel(x, 1, few); }, refuses("'y' must have shape (n) = (8), not (7)"));
  EXPECT_THAT([&] { kernel(Ints(8), 1, y); }, refuses("'x' must have dtype float32, not int32"));
  EXPECT_THAT([&] { kernel(y, 1, x); }, refuses("'y' is read-only"));
  EXPECT_THAT([&] { kernel(x, 1.5, y); }, refuses("'gain' must be an integer"));
  EXPECT_THAT([&] { kernel(x, 128, y); }, refuses("'gain' is 128, which does not fit int8"));
  EXPECT_THAT([&] { kernel(x, UINT64_MAX, y); }, refuses("does not fit int8"));
  EXPECT_THAT([&] { kernel(x, y, y); }, refuses("'gain' must be a number"));
  EXPECT_THAT([&] { kernel(1, 1, y); }, refuses("'x' must be an array"));
  EXPECT_THAT([&] { kernel(Array(x.data(), {8}, Device::cuda()), 1, y); }, refuses("is on cuda:0"));
}

/// Builds and simulates a kernel, which must fail at that line.
template <class Expected>
void expect_error(const std::function<void(Builder&, const Buffer&)>& body, const std::string& text,
                  Location at = {}) try {
  Builder b("wrong");
  const Buffer x = b.tensor("x", Int32, {32});
  b.kernel({2}, 32, [&](Value) { body(b, x); });
  Kernel(b.finish(), "sim")(Ints(32));
  ADD_FAILURE() << "no error for line " << at.line;
} catch (const Expected& error) {
  EXPECT_THAT(error.what(), HasSubstr("kernels_test.cpp:" + std::to_string(at.line - 1) + ": "));
  EXPECT_THAT(error.what(), HasSubstr(text));
  EXPECT_EQ(error.where().line, at.line - 1);
  EXPECT_STREQ(error.where().file, at.file);
}

TEST(ProgramErrors, AreAtTheUsersLine) {
  const auto rank = [](Builder&, const Buffer& x) { x(0, 1) = 2; };
  expect_error<CompileError>(rank, "needs 1 index, not 2");
  const auto shape = [](Builder& b, const Buffer&) { b.shared("s", Int32, {0}); };
  expect_error<CompileError>(shape, "must be positive constants");
  const auto arity = [](Builder& b, const Buffer&) { b.parallel({4, 4}, [](Value) {}); };
  expect_error<CompileError>(arity, "the body takes 1 index, but is given 2");
  const auto tuple = [](Builder&, const Buffer& x) { x(0) = Value{1, 2}; };
  expect_error<CompileError>(tuple, "got a tuple of 2");
  Value v = 1;
  const auto rebound = [&](Builder& b, auto x) { b.when(x(0) < 0, [&] { v = 2; }), x(1) = v; };
  expect_error<CompileError>(rebound, "assigned to inside a run-time branch or loop");
  Value sum = 0;
  const auto carried = [&](Builder& b, auto) { b.serial(4, [&](Value k) { sum = sum + k; }); };
  expect_error<CompileError>(carried, "the next iteration would not see the change");
  const auto early = [](Builder& b, const Buffer&) { b.finish(); };
  expect_error<CompileError>(early, "cannot finish inside a body");
  const auto race = [](Builder& b, auto x) { b.parallel({32}, [&](Value i) { x(0) = i; }); };
  expect_error<CompileError>(race, "race");
  const auto add = [](Builder& b, auto x) { b.parallel({32}, [&](Value i) { x(i) += 1; }); };
  expect_error<CompileError>(add, "two blocks race");
  const auto bin = [](const Buffer& x, const Value& i) { return cast(DType::Int32, x(i)) % 2; };
  const auto mix = [&](Builder& b, auto x) { b.parallel({32}, [&](auto i) { x(bin(x, i)) = i; }); };
  expect_error<KernelFault>(mix, "race");
}

TEST(ProgramErrors, EndTheBuilder) {
  Builder b("broken");
  EXPECT_THROW(b.kernel({1}, 32, [](Value) { throw std::domain_error("mine"); }),
               std::domain_error);
  EXPECT_THAT([&] { b.finish(); }, ThrowsMessage<CompileError>(HasSubstr("of no further use")));
}

TEST(Warnings, GoToTheHandler) {
  std::vector<int> lines;
  const WarningHandler before = set_warning_handler(
      [&](const Location& at, const std::string&) { lines.push_back(at.line); });
  Builder b("blank");
  const Buffer x = b.tensor("x", Int32, {32});
  const int line = __LINE__ + 1;
  b.kernel({1}, 32, [&](Value) { b.copy(b.shared("never_written", Int32, {32}), x); });
  b.finish();
  set_warning_handler(before);
  EXPECT_EQ(lines, std::vector{line});
}

TEST(GpuMemory, AKernelRunsOnAStream) {
  if (!tw::cuda::has_gpu()) GTEST_SKIP() << "there is no GPU";
  const tw::cuda::InContext context(tw::cuda::primary_context({0}));
  Stream stream = nullptr;
  tw::cuda::driver().create_stream(&stream, 0);
  const Floats in = random_numbers<float>(1 << 20, -9, 9);
  const OnGpu x(in), y(poisoned<float>(in.size()));
  Kernel(scale()).call({x.array(), 5, y.array()}, stream);
  EXPECT_EQ(y.read(stream), times(in, 5));
  tw::cuda::driver().destroy_stream(stream);
}

}  // namespace
}  // namespace tilewright
