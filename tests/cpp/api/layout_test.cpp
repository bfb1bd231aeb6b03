#include "api/support.h"

namespace tilewright::layout {
namespace {

TEST(PublicLayout, IsWrittenInBracesOrInTheNotation) {
  const Layout a({2, {3, 4}}, {12, {4, 1}});
  EXPECT_EQ(a, Layout::parse("(2,(3,4)):(12,(4,1))"));
  EXPECT_EQ(a({1, {2, 3}}), 23);
  EXPECT_EQ(to_string(a.mode(1)), "(3,4):(4,1)");
  EXPECT_EQ(a.slice({1, {kAll, 2}}), std::pair(Layout::parse("(3):(4)"), int64_t{14}));
  EXPECT_EQ(to_string(flat_divide(Layout::dense({8, 6, 5}), {2, 3})), "(2,3,4,2,5):(1,8,2,24,48)");
  EXPECT_EQ(to_string(composition(Layout::parse("(8,4):(4,1)"), Tiler::parse("<2>"))),
            "(2,4):(4,1)");
  EXPECT_EQ(to_string(complement(Layout(4, 2), 16)), "(2,2):(1,8)");
  EXPECT_EQ(SwizzledLayout::parse("Sw<3,3,3> o 0 o (8,64):(64,1)")({1, 0}), 72);
}

TEST(PublicLayout, RefusesWhatHasNoAnswer) {
  EXPECT_THAT(
      [] {
        composition(Layout({8, 12}, {12, 1}), Layout(6, 6));
      },
      ThrowsMessage<ArgumentError>(HasSubstr("cannot compose")));
  EXPECT_THROW(Layout({2, 3}, 1), ArgumentError);
  EXPECT_THROW(Layout(2, 1).mode(1), ArgumentError);
}

}  // namespace
}  // namespace tilewright::layout
