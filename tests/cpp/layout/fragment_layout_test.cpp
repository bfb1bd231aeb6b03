#include "layout/fragment_layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

using Point = std::vector<int64_t>;

/// The threads that hold each element, found by going through all threads and slots.
std::map<Point, std::set<int64_t>> holders(const FragmentLayout& layout) {
  std::map<Point, std::set<int64_t>> result;
  for (int64_t thread = 0; thread < layout.threads(); ++thread) {
    for (int64_t slot = 0; slot < layout.slots(); ++slot) {
      const Point point = layout.coordinates(thread, slot);
      if (!std::ranges::equal(point, layout.shape(), std::less())) continue;
      EXPECT_EQ(layout.slot_of(point), slot) << text(layout);
      result[point].insert(thread);
    }
  }
  return result;
}

TEST(FragmentLayout, HoldsAnyShapeOnAnyThreadsAndProjectsOntoRows) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 120; ++trial) {
    const Point shape{static_cast<int64_t>(1 + random() % 12),
                      static_cast<int64_t>(1 + random() % 260)};
    const auto threads = static_cast<int64_t>(16 * (1 + random() % 24));
    const auto layout =
        FragmentLayout::coalesced(shape, threads, trial % 2, int64_t{1} << trial % 4);
    ASSERT_EQ(layout.threads(), threads);

    const auto elements = holders(layout);
    ASSERT_EQ(std::ssize(elements), product(shape)) << text(layout);
    const auto rows = holders(layout.project({shape[0]}, {0}));
    for (const auto& [point, owners] : elements) {
      ASSERT_EQ(*owners.begin(), layout.thread_of(point));
      ASSERT_TRUE(std::ranges::includes(rows.at({point[0]}), owners)) << text(layout);
    }
  }
}

TEST(FragmentLayout, WastesNoSlotsOnWidthsThatAreNoPowerOfTwo) {
  for (const int64_t width : {24, 48, 96, 176}) {
    EXPECT_EQ(FragmentLayout::coalesced({64, width}, 128, 1, 4).slots(), width / 2);
  }
}

}  // namespace
}  // namespace tw
