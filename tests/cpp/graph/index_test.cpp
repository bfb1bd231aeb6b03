#include "graph/index.h"

#include <gtest/gtest.h>

#include <random>

#include "graph/arena.h"
#include "graph/graph.h"
#include "support/integer.h"

namespace tilewright::graph {
namespace {

TEST(GraphIndex, ReshapesCancel) {
  const Term n = symbol(0, 2);
  const Terms from{n, 12, 64}, to{n * 3, 256}, axes = axes_of(from);
  const Terms there = digits_of(offset_of(axes, dense_strides(from)), to);
  EXPECT_EQ(digits_of(offset_of(there, dense_strides(to)), from), axes);
}

TEST(GraphIndex, AnAxisIsSplitWhereItIsDivided) {
  const Term n = symbol(0, 2), i = axis(0, n * 6);
  EXPECT_EQ(wanted_split({i / n}), std::pair(i, n));
  EXPECT_EQ(wanted_split({i * 2 / 6}), std::pair(i, Term(3)));
  EXPECT_EQ(wanted_split({i / 4}), std::nullopt);
}

TEST(GraphIndex, SimplifiesToTheSameValues) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const Terms sizes{1, 2, 3, 4, 8, 12, symbol(0, 2), symbol(0, 2) * 4, symbol(0, 2) * symbol(1, 1)};
  const auto any_size = [&] { return sizes[below(std::ssize(sizes))]; };
  for (int round = 0; round < 2000; ++round) {
    const Sizes now{2 + below(4), 1 + below(3)};
    const Terms axes = axes_of({any_size(), any_size(), any_size()});
    Terms point;
    std::vector<std::pair<Term, int64_t>> made;
    for (const Term& i : axes) {
      made.emplace_back(i, i == 0 ? 0 : below(evaluate(i[0], now)));
      point.emplace_back(made.back().second);
    }
    for (int step = 0; step < 7; ++step) {
      const auto [a, x] = made[below(std::ssize(made))];
      const auto [b, y] = made[below(std::ssize(made))];
      const Term size = any_size();
      const int64_t n = evaluate(size, now), shift = below(9) - 4;
      const std::pair<Term, int64_t> choices[] = {{a * size + b, x * n + y},
                                                  {a - b + shift, x - y + shift},
                                                  {a / size, tw::floor_div(x, n)},
                                                  {a % size, tw::floor_mod(x, n)}};
      const auto& [index, value] = made.emplace_back(choices[below(4)]);
      ASSERT_EQ(evaluate(substituted(index, axes, point), now), value) << round;
      ASSERT_TRUE(!is_within(index, size) || (value >= 0 && value < n)) << round;
    }
  }
}

TEST(GraphArena, SharesMemoryOnlyBetweenLifetimesThatDoNotMeet) {
  std::mt19937 random(2);
  std::vector<Lifetime> lives;
  for (int first = 0; first < 200; ++first)
    lives.push_back(
        {first, first + static_cast<int>(random() % 5), 1 + static_cast<int>(random() % 4096)});
  const Arena arena(lives);
  EXPECT_LE(arena.bytes, 6 * 4096);
  for (size_t i = 0; i < lives.size(); ++i) {
    ASSERT_LE(arena.offsets[i] + lives[i].bytes, arena.bytes);
    for (size_t j = i + 1; j < lives.size() && lives[j].first <= lives[i].last; ++j) {
      ASSERT_TRUE(arena.offsets[i] + lives[i].bytes <= arena.offsets[j] ||
                  arena.offsets[j] + lives[j].bytes <= arena.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace tilewright::graph
