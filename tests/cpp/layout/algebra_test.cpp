#include "layout/algebra.h"

#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "layout/fragment_layout.h"
#include "layout/notation.h"

namespace tw::algebra {
namespace {

std::string run(const std::string& operation, const std::vector<std::string>& arguments) {
  static const std::map<std::string, Layout (*)(const Layout&, const Tiler&)> with_tiler{
      {"composition", composition},       {"logical_divide", logical_divide},
      {"zipped_divide", zipped_divide},   {"tiled_divide", tiled_divide},
      {"flat_divide", flat_divide},       {"logical_product", logical_product},
      {"zipped_product", zipped_product}, {"tiled_product", tiled_product},
      {"flat_product", flat_product}};
  static const std::map<std::string, Layout (*)(const Layout&)> unary{
      {"coalesce", coalesce},
      {"filter", filter},
      {"right_inverse", right_inverse},
      {"left_inverse", left_inverse}};
  const std::string& last = arguments.back();
  if (operation == "swizzle") return cat(parse_int_tree(last).map(parse_swizzle(arguments[0])));
  if (operation == "swizzle_layout") {
    const SwizzledLayout s = parse_swizzled_layout(join(arguments, " o "));
    std::vector<int64_t> offsets(size(s.layout));
    for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = evaluate(s, i);
    return cat('(', join(offsets, ","), ')');
  }
  const Layout a = parse_layout(arguments[0]);
  if (operation == "cosize") return cat(cosize(a));
  if (arguments.size() == 1) return cat(unary.at(operation)(a));
  if (operation == "eval") return cat(evaluate(a, parse_int_tree(last)));
  if (operation == "coalesce") return cat(coalesce(a, parse_int_tree(last)));
  if (operation == "complement") return cat(complement(a, std::stoll(last)));
  if (operation == "blocked_product") return cat(blocked_product(a, parse_layout(last)));
  if (operation == "raked_product") return cat(raked_product(a, parse_layout(last)));
  if (operation == "slice") {
    const Slice result = slice(a, parse_coordinate(last));
    return cat(result.layout, ' ', result.offset);
  }
  return cat(with_tiler.at(operation)(a, parse_tiler(last)));
}

/// The result of "operation arguments...", or "error: " and the reason.
std::string answer(const std::string& question) {
  std::istringstream in(question);
  std::string operation;
  in >> operation;
  try {
    return run(operation, {std::istream_iterator<std::string>(in), {}});
  } catch (const std::invalid_argument& refusal) {
    return cat("error: ", refusal.what());
  }
}

TEST(LayoutAlgebra, AgreesWithCuTe) {
  std::ifstream file(TEST_DATA "/layout_cases.txt");
  int count = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    const size_t middle = line.find(" = ");
    const std::string found = answer(line.substr(0, middle));
    EXPECT_EQ(found.starts_with("error") ? "error" : found, line.substr(middle + 3)) << line << "\n"
                                                                                     << found;
    ++count;
  }
  EXPECT_EQ(count, 222);
}

TEST(LayoutAlgebra, RefusesWhatCuTeGetsWrong) {
  EXPECT_EQ(answer("composition (8,12):(12,1) 6:6"),
            "error: cannot compose (8,12):(12,1) with 6:6: 6:6 wraps around a mode of the first "
            "after 2 steps of 12, which does not divide the 3 that it takes");
  EXPECT_THAT(answer("composition (4,4):(1,10) (4,2):(1,2)"), testing::HasSubstr("carry out of"));
  EXPECT_EQ(answer("complement (2,2):(1,3) 12"),
            "error: (2,2):(1,3) has no complement: the stride of 2:3 is not a multiple of 2, which "
            "the modes of smaller stride span");
  EXPECT_EQ(answer("left_inverse (4,2):(1,2)"),
            "error: cannot invert (4,2):(1,2): it takes the offset 2 twice");
}

TEST(LayoutAlgebra, ComposesWhatCuTeRefuses) {
  EXPECT_EQ(answer("composition (4,4):(1,10) 4:5"), "4:11");
}

TEST(LayoutAlgebra, EdgesAndOtherForms) {
  EXPECT_EQ(answer("logical_divide 10:1 4:1"), "(4,3):(1,4)");
  EXPECT_EQ(answer("composition (8,4):(4,1) <2>"), "(2,4):(4,1)");
  EXPECT_EQ(answer("composition (8,4):(-4,1) 4:2"), "4:-8");
  EXPECT_EQ(answer("cosize (8,4):(-4,1)"), "32");
  EXPECT_EQ(answer("flat_divide (8,6,5) <2,3>"), "(2,3,4,2,5):(1,8,2,24,48)");
  EXPECT_EQ(answer("flat_product (2,2):(1,2) (3,4)"), "(2,2,3,4):(1,2,4,12)");
  EXPECT_EQ(answer("zipped_divide ((4,6),8) <<2,3>,4>"),
            "(((2,3),4),((2,2),2)):(((1,4),24),((2,12),96))");
  EXPECT_EQ(answer("slice (2,3) (1,2)"), "():() 5");
  EXPECT_EQ(answer("swizzle Sw<2,0,-3> (1,6)"), "(9,22)");
}

TEST(LayoutAlgebra, SaysWhatIsWrongWithAnArgument) {
  const std::map<std::string, std::string> reasons{
      {"cosize (2,3):(1)", "the shape (2,3) and the stride (1) differ in form"},
      {"cosize (2,0)", "an extent must be positive, not 0"},
      {"cosize (2,3", "expected ',' or ')' at column 5 of '(2,3'"},
      {"cosize 2:1)", "expected the end at column 4"},
      {"cosize 99999999999999999999", "expected an int64"},
      {"cosize " + std::string(100, '('), "at most 64 levels of nesting"},
      {"cosize 4294967296:4294967296", "overflows int64"},
      {"eval (2,3) (1,1,1)", "the coordinate (1,1,1) does not fit the shape (2,3)"},
      {"eval (2,3) -1", "the coordinate -1 is negative"},
      {"composition 8 <2,2>", "<2:1,2:1> has more modes than 8:1"},
      {"composition 8 2:-1", "the stride of 2:-1 is negative"},
      {"complement 2:-1 4", "the stride of 2:-1 is negative"},
      {"complement 2:1 0", "a positive extent"},
      {"left_inverse (2,2):(2,5)", "2 does not divide the stride 5"},
      {"swizzle Sw<3,60,3> 1", "do not fit int64"}};
  for (const auto& [question, reason] : reasons) {
    EXPECT_THAT(answer(question), testing::HasSubstr(reason)) << question;
  }
}

TEST(LayoutNotation, ReadsWhatCuTePrints) {
  EXPECT_EQ(to_string(parse_swizzled_layout("Sw<3,3,3> o _0 o (_8, 64):(64, _1)")),
            "Sw<3,3,3> o 0 o (8,64):(64,1)");
  EXPECT_EQ(to_string(parse_coordinate("(_, (_2, _))")), "(_,(2,_))");
  EXPECT_NE(parse_layout("(4):(1)"), parse_layout("4:1"));
}

TEST(LayoutAlgebra, AFragmentLayoutIsALayout) {
  // The accumulator of mma.sync, from (thread, slot) to an index into a column-major 16 x 8 tile.
  const Layout accumulator = parse_layout("((4,8),(2,2)):((32,1),(16,8))");
  const Layout owner = right_inverse(accumulator);
  const FragmentLayout fragment({16, 8}, {{4, 1, 2}, {8, 0, 1}}, {{2, 1, 1}, {2, 0, 8}});
  for (int64_t i = 0; i < 128; ++i) {
    const std::vector<int64_t> at = fragment.coordinates(i % 32, i / 32);
    EXPECT_EQ(at[0] + 16 * at[1], evaluate(accumulator, i));
    EXPECT_EQ(fragment.thread_of(at) + 32 * fragment.slot_of(at),
              evaluate(owner, at[0] + 16 * at[1]));
  }
}

}  // namespace
}  // namespace tw::algebra
