#include "api/support.h"

namespace tilewright {
namespace {

using loops::Algorithm;
using loops::Schedule;
using testing::ElementsAre;
using testing::Pair;

constexpr int kRows = 37, kColumns = 41, kDepth = 19;

class Loops : public OnEachTarget {
 protected:
  void SetUp() override {
    OnEachTarget::SetUp();
    // The warning that float32 and int32 miss the tensor cores must not come.
    set_warning_handler(
        [](const Location&, const std::string& message) { ADD_FAILURE() << message; });
  }
  void TearDown() override { set_warning_handler(nullptr); }

  /// The numbers need more digits than TF32 has.
  static void expect_product(const Schedule& schedule) {
    const auto a = random_numbers<float>(kRows * kDepth, -5000, 5000);
    const auto b = random_numbers<float>(kDepth * kColumns, -9, 9);
    auto c = poisoned<float>(kRows * kColumns);
    schedule.compile(GetParam())(Array(a.data(), {kRows, kDepth}),
                                 Array(b.data(), {kDepth, kColumns}),
                                 Array(c.data(), {kRows, kColumns}));
    std::vector<float> expected(c.size());
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kColumns; ++j) {
        for (int k = 0; k < kDepth; ++k)
          expected[i * kColumns + j] += a[i * kDepth + k] * b[k * kColumns + j];
      }
    }
    EXPECT_EQ(c, expected);
  }
};
INSTANTIATE_FOR_EACH_TARGET(Loops);

Schedule matmul() {
  Algorithm a("matmul");
  const Value m = a.size("m");
  const auto x = a.input("A", DType::Float32, {m, kDepth});
  const auto y = a.input("B", DType::Float32, {kDepth, kColumns});
  const auto c = a.output("C", DType::Float32, {m, kColumns});
  const Value i = a.iterator("i", 0, m), j = a.iterator("j", 0, kColumns),
              k = a.iterator("k", 0, kDepth);
  a.update("clear", {i, j}, c(i, j), 0);
  a.update("add", {i, j, k}, c(i, j), c(i, j) + x(i, k) * y(k, j), {.shares = j});
  return Schedule(a);
}

TEST_P(Loops, AnAlgorithmRunsUnderCommands) {
  Schedule s = matmul();
  s.tile("i", "j", 8, 16).reorder("k", "i_inner", "j_inner").cache("B", "j_outer");
  s.gpu_blocks("i_outer", "j_outer").gpu_threads("j_inner").unroll("i_inner");
  EXPECT_THAT(to_string(s), HasSubstr("load_B"));
  expect_product(s);
}

TEST_P(Loops, AutoTensorizesWithoutRounding) {
  Schedule s = matmul();
  s.auto_(GetParam(), {.verbose = false});
  EXPECT_THAT(s.commands().back(), HasSubstr("tensorize"));
  expect_product(s);
}

TEST_P(Loops, PlainLoopsOfABuilderCanBeScheduled) {
  Builder b("matmul");
  const Buffer x = b.tensor("A", DType::Float32, {kRows, kDepth});
  const Buffer y = b.tensor("B", DType::Float32, {kDepth, kColumns});
  const Buffer c = b.tensor("C", DType::Float32, {kRows, kColumns});
  b.loop("i", 0, kRows, [&](Value i) {
    b.loop("j", 0, kColumns, [&](Value j) {
      c(i, j) = 0;
      b.loop("k", 0, kDepth, [&](Value k) { c(i, j) += x(i, k) * y(k, j); });
    });
  });
  expect_product(Schedule(b.finish()).interchange("j", "k").parallelize("i").vectorize("j"));
}

TEST(Schedules, ARefusalHasItsWitnessAndChangesNothing) {
  Schedule s = matmul();
  const std::string before = to_string(s);
  try {
    s.parallelize("k");
    FAIL() << "it was accepted";
  } catch (const loops::IllegalSchedule& error) {
    EXPECT_THAT(error.source.iteration, ElementsAre(Pair("i", 0), Pair("j", 0), Pair("k", 0)));
    EXPECT_THAT(error.sink.iteration, ElementsAre(Pair("i", 0), Pair("j", 0), Pair("k", 1)));
    EXPECT_EQ(error.sink.statement, "add");
    EXPECT_EQ(error.buffer, "C");
    EXPECT_THAT(error.where().file, HasSubstr("loops_test.cpp"));
  }
  EXPECT_EQ(to_string(s), before);
  EXPECT_THAT([&] { s.reverse("q"); },
              ThrowsMessage<ArgumentError>(HasSubstr("no loop is named 'q'")));
  EXPECT_THAT(s.commands(), testing::IsEmpty());
}

TEST(Schedules, ACopyGoesOnByItself) {
  const Schedule original = matmul();
  Schedule copy = original;
  copy.reduction().parallelize("k");
  EXPECT_THAT(copy.commands(), ElementsAre("reduction()", "parallelize(\"k\")"));
  EXPECT_THAT(original.commands(), testing::IsEmpty());
}

}  // namespace
}  // namespace tilewright
