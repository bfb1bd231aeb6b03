#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>

#include "builder/builder.h"
#include "ir/operators.h"
#include "runtime/signature.h"
#include "support/sha256.h"
#include "support/thread_pool.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Sha256, GivesTheStandardsDigests) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int count : {0, 1, 2, 63, 10007}) {
    std::vector<std::atomic<int>> runs(count);
    run_in_parallel(count, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) ++runs[i];
    });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
  }
}

TEST(ThreadPool, PassesOnAnException) {
  const auto fail = [](int64_t, int64_t) { throw std::runtime_error("no room"); };
  EXPECT_THAT([&] { run_in_parallel(100, fail); },
              ThrowsMessage<std::runtime_error>(HasSubstr("no room")));
}

TEST(Formula, RefusesOverflowAndDivisionByZeroUnlessGuarded) {
  const Var n("n");
  FrameLayout layout;
  layout.add(n);
  const auto at = [&](const Expr& e, int64_t value) { return Formula(e, layout)({&value, 1}); };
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
