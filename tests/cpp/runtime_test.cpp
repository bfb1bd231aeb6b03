#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>

#include "builder/builder.h"
#include "ir/operators.h"
#include "runtime/core/gang.h"
#include "runtime/signature.h"
#include "support/sha256.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Sha256, GivesTheStandardsDigests) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

using Runs = std::vector<std::atomic<int>>;

bool count_runs(void* runs, int64_t first, int64_t last) {
  for (int64_t i = first; i < last; ++i) ++(*static_cast<Runs*>(runs))[i];
  return true;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int count : {0, 1, 2, 63, 10007}) {
    Runs runs(count);
    tw_run_in_parallel(count, count_runs, &runs);
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
  }
}

TEST(ThreadPool, GivesNoMoreToAThreadThatHasRefused) {
  std::atomic<int> calls = 0;
  const auto refuse = [](void* calls, int64_t, int64_t) {
    ++*static_cast<std::atomic<int>*>(calls);
    return false;
  };
  tw_run_in_parallel(1 << 20, refuse, &calls);
  EXPECT_GE(calls, 1);
  EXPECT_LE(calls, tw_pool_size());
}

TEST(Gang, RunsEachTaskOnce) {
  for (const int count : {0, 1, 2, 3, 100}) {
    Runs runs(count);
    EXPECT_TRUE(tw_run_together(count, 3, count_runs, &runs));
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
  }
}

/// The core has arithmetic of its own, since it is C.
TEST(Formula, AgreesWithTheCompilersArithmetic) {
  using enum BinaryOp;
  const auto samples = std::to_array<int64_t>({INT64_MIN, -130, -7, -1, 0, 1, 2, 7, 63, INT64_MAX});
  for (const DType type : {DType::I8, DType::I64, DType::U8, DType::U32, DType::U64}) {
    const Var a("a", type), b("b", type);
    FrameLayout layout;
    layout.add(a);
    layout.add(b);
    Pool pool;
    for (const BinaryOp op : {Add, Sub, Mul, Div, Mod, TruncDiv, TruncMod, Min, Max, And, Or, Xor,
                              Shl, Shr, Eq, Ne, Lt, Le}) {
      const Formula formula(binary(op, a, b), layout, pool);
      for (const int64_t x : samples) {
        for (const int64_t y : samples) {
          std::array frame{wrap(type, x), wrap(type, y)};
          if (const auto expected = evaluate(op, type, frame[0], frame[1])) {
            EXPECT_EQ(formula(frame), *expected) << cat(formula.expr(), " of ", join(frame));
          } else {
            EXPECT_THROW(formula(frame), std::invalid_argument);
          }
        }
      }
    }
  }
}

TEST(Formula, RefusesOverflowAndDivisionByZeroUnlessGuarded) {
  const Var n("n");
  FrameLayout layout;
  layout.add(n);
  Pool pool;
  const auto at = [&](const Expr& e, int64_t value) {
    return Formula(e, layout, pool)({&value, 1});
  };
  EXPECT_EQ(at(ceil_div(n, 4), -7), -1);
  EXPECT_EQ(at(select(both(ne(n, 0), lt(8 / n, 3)), n, i32(9)), 0), 9);
  EXPECT_THAT([&] { at(8 / n, 0); }, ThrowsMessage<std::invalid_argument>(HasSubstr("undefined")));
  EXPECT_THAT([&] { at(n * n, 1 << 16); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("is 4294967296, which does not fit")));
}

TEST(Signature, AssumesOnlyWhatHolds) {
  const Var rows("rows"), pitch("pitch");
  Builder builder("move", {"move.py", 1});
  const Buffer a = builder.tensor("a", DType::F32, {rows, i32(4)}, {pitch, i32(1)});
  const Buffer b = builder.tensor("b", DType::F32, {rows, i32(4)}, {});
  builder.begin_kernel({"block"}, {i32(1)}, 32);
  builder.copy(View::whole(a), View::whole(b));
  builder.end();
  const Signature signature(builder.finish({a, b}), {});

  alignas(16) std::array<std::byte, 256> memory{};
  const auto assumed = [&](int64_t a_pitch, int b_start) {
    const auto tensor = [&](int start, int64_t stride) {
      return Argument{
          true,
          0,
          {&memory[start], DType::F32, Device::host(), false, false, 2, {2, 4}, {stride, 1}}};
    };
    std::vector<int64_t> frame(signature.layout().size());
    signature.bind_inputs(std::array{tensor(0, a_pitch), tensor(b_start, 4)}, frame);
    const Assumptions facts = signature.assumptions(signature.facts(frame));
    return cat(join(facts.aligned, "", [](const Buffer& t) { return t->name; }), ' ',
               join(facts.sizes, "", [](auto& s) { return cat(s.var, '%', s.multiple_of); }),
               facts.distinct ? " distinct" : "");
  };
  EXPECT_EQ(assumed(8, 48), "ab pitch%4 distinct");
  EXPECT_EQ(assumed(8, 44), "a pitch%4");
  EXPECT_EQ(assumed(5, 48), "ab  distinct");
}

}  // namespace
}  // namespace tw
