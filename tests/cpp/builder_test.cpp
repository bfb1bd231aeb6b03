#include "builder/builder.h"

#include <gmock/gmock.h>

#include "ir/operators.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::StrEq;
using testing::ThrowsMessage;

struct BuilderTest : testing::Test {
  Builder builder{"f", {"f.py", 1}};
  Buffer tensor = builder.tensor("A", DType::F16, {i32(4), i32(64), i32(64)}, {});

  std::string finish() {
    builder.end();
    return to_string(builder.finish({tensor}).body);
  }
};

TEST_F(BuilderTest, LoopsCountFromZeroAndStoresCast) {
  builder.begin_kernel({"b"}, {i32(1)}, 32);
  const Expr i = builder.begin_for("i", i32(9), i32(0), i32(-4));
  builder.store(tensor, {i32(-1), i, constant(DType::U8, 2)}, i);
  builder.end();
  EXPECT_THAT(finish(), HasSubstr("  for i_trip in (3):\n"
                                  "    let i = (9 + (i_trip * -4))\n"
                                  "    A[3, i, 2] = float16(i)\n"));
}

TEST_F(BuilderTest, ACopyDropsAxesOfOneAndSeesThroughNames) {
  const Var b = builder.begin_kernel({"b"}, {i32(4)}, 32)[0];
  const Buffer row = builder.allocate("row", DType::F32, Scope::Shared, {i32(1), i32(16)});
  const Expr end = builder.snapshot("end", (b + 1) * 16);
  builder.copy(builder.view(tensor, {{b}, {b * 16, end, true}, {i32(5)}}), View::whole(row));
  EXPECT_THAT(finish(), HasSubstr("copy A[b, (b * 16) +: 16, 5] -> row[0, 0 +: 16]\n"));
}

TEST_F(BuilderTest, ATileOperationNeedsAKernel) {
  builder.at({"f.py", 7});
  EXPECT_THAT([&] { builder.fill(View::whole(tensor), i32(0)); },
              ThrowsMessage<CompileError>(
                  StrEq("f.py:7: T.fill must be inside a kernel ('with T.Kernel')")));
}

}  // namespace
}  // namespace tw
