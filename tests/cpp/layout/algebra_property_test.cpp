#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <set>

#include "layout/algebra.h"
#include "layout/notation.h"

/// Each operation against its definition, on the tables of offsets of random layouts.
namespace tw::algebra {
namespace {

using Table = std::vector<int64_t>;

Table table(const Layout& layout) {
  Table result{0};
  for (const Mode& mode : layout.leaves()) {
    const size_t inner = result.size();
    for (size_t i = inner; i < inner * mode.extent(); ++i) {
      result.push_back(result[i - inner] + mode.stride());
    }
  }
  return result;
}

Table counting(size_t size) {
  Table result(size);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

Table sorted(Table offsets) {
  std::ranges::sort(offsets);
  return offsets;
}

Table after(const Table& outer, Table inner) {
  for (int64_t& offset : inner) offset = outer.at(offset);
  return inner;
}

bool injective(const Table& offsets) {
  return std::set(offsets.begin(), offsets.end()).size() == offsets.size();
}

/// Whether a layout that subdivides `extents` has these offsets, by trying every one.
bool is_a_layout(const Table& offsets, Table extents) {
  std::erase(extents, 1);
  if (extents.empty()) return true;
  for (int64_t first = 2; first <= extents[0]; ++first) {
    if (extents[0] % first != 0) continue;
    Table rest;
    bool linear = true;
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      if (i % first == 0) rest.push_back(offsets[i]);
      linear &= offsets[i] == rest.back() + i % first * offsets[1];
    }
    Table remaining = extents;
    remaining[0] /= first;
    if (linear && is_a_layout(rest, remaining)) return true;
  }
  return false;
}

class LayoutProperty : public testing::Test {
 protected:
  int64_t pick(const Table& options) { return options[random_() % options.size()]; }

  Layout layout(int64_t max_rank = 3) {
    std::vector<Layout> modes;
    for (int64_t i = pick(counting(max_rank)); i >= 0; --i) {
      const int64_t extent = pick({1, 2, 2, 3, 4, 4, 6});
      modes.emplace_back(Mode(extent, pick({0, 1, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24})));
    }
    if (modes.size() == 3 && pick({0, 1}) == 0)
      modes = {modes[0], Layout::tuple({modes[1], modes[2]})};
    return Layout::tuple(modes);
  }

  /// Runs `check` on random pairs, of which the algebra must accept a fair share.
  void for_many(const std::function<void(const Layout&, const Layout&)>& check) {
    int accepted = 0;
    for (int round = 0; round < 1500 && !HasFailure(); ++round) {
      const Layout a = layout();
      const Layout b = layout(2);
      SCOPED_TRACE(cat("a = ", a, ", b = ", b));
      try {
        check(a, b);
        ++accepted;
      } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): it is counted.
      }
    }
    EXPECT_GT(accepted, 300);
  }

 private:
  std::mt19937 random_{7};
};

TEST_F(LayoutProperty, EvaluationCoalescingAndNotation) {
  for_many([](const Layout& a, const Layout&) {
    const Table offsets = table(a);
    for (int64_t i = 0; i < size(a); i += 5) EXPECT_EQ(evaluate(a, i), offsets[i]);
    EXPECT_EQ(cosize(a), std::ranges::max(offsets) + 1);
    EXPECT_EQ(table(coalesce(a)), offsets);
    EXPECT_EQ(parse_layout(to_string(a)), a);
  });
}

TEST_F(LayoutProperty, ACompositionIsRight) {
  for_many([](const Layout& a, const Layout& b) {
    const Layout r = composition(a, b);
    Table expected = table(b);
    for (int64_t& offset : expected) offset = evaluate(coalesce(a), offset);
    EXPECT_EQ(table(r), expected);
    for (size_t i = 0; i < b.rank(); ++i) EXPECT_EQ(size(r.modes()[i]), size(b.modes()[i]));
  });
}

TEST_F(LayoutProperty, ACompositionIsRefusedOnlyIfThereIsNone) {
  for_many([](const Layout& outer, const Layout& b) {
    // Strides this far apart leave no room for accidents.
    int64_t step = 1;
    const Layout a =
        coalesce(outer.map([&](const Mode& m) { return Mode(m.extent(), step *= 1009); }));
    Table offsets = table(b);
    for (int64_t& offset : offsets) offset = evaluate(a, offset);
    if (is_a_layout(offsets, shape(b).leaves())) {
      EXPECT_NO_THROW(composition(a, b));
    } else {
      EXPECT_THROW(composition(a, b), std::invalid_argument);
    }
  });
}

TEST_F(LayoutProperty, AComplementFillsTheGaps) {
  for_many([&](const Layout& a, const Layout&) {
    const int64_t extent = pick({1, 7, 24, 100});
    const Layout r = complement(a, extent);
    const Table together = sorted(table(Layout::tuple({filter(a), r})));
    EXPECT_EQ(together, counting(together.size()));
    EXPECT_GE(std::ssize(together), extent);
    EXPECT_EQ(table(r), sorted(table(r)));
  });
}

TEST_F(LayoutProperty, ADivisionLosesNothing) {
  for_many([](const Layout& a, const Layout& b) {
    const Layout r = logical_divide(a, b);
    EXPECT_EQ(r.modes()[0], composition(a, b));
    EXPECT_TRUE(std::ranges::includes(sorted(table(r)), sorted(table(a))));
  });
}

TEST_F(LayoutProperty, AProductKeepsItsCopiesApart) {
  for_many([](const Layout& a, const Layout& b) {
    const Table offsets = table(logical_product(a, b));
    EXPECT_EQ(std::ssize(offsets), size(a) * size(b));
    EXPECT_EQ(injective(offsets), injective(table(a)) && injective(table(b)));
    EXPECT_EQ(sorted(table(blocked_product(a, b))), sorted(offsets));
    EXPECT_EQ(sorted(table(raked_product(a, b))), sorted(offsets));
  });
}

TEST_F(LayoutProperty, InversesInvert) {
  for_many([](const Layout& a, const Layout&) {
    const Table right = table(right_inverse(a));
    EXPECT_EQ(after(table(a), right), counting(right.size()));
    if (sorted(table(a)) == counting(size(a))) {
      EXPECT_EQ(std::ssize(right), size(a));
    }
    EXPECT_EQ(after(table(left_inverse(a)), table(a)), counting(size(a)));
  });
}

}  // namespace
}  // namespace tw::algebra
