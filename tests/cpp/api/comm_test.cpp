#include "api/support.h"

namespace tilewright {
namespace {

constexpr int kWidth = 40;

/// Each rank sends its row to the next, and counts itself at rank 0.
Function pass_on(bool waits) {
  Builder b("pass_on");
  const Buffer x = b.tensor("x", DType::Int32, {kWidth}),
               inbox = b.tensor("inbox", DType::Int32, {kWidth});
  const Buffer words = b.tensor("words", DType::Int64, {2}),
               y = b.tensor("y", DType::Int32, {kWidth});
  b.kernel({1}, 32, [&](Value) {
    comm::put_signal(b, x, inbox, {words(0), 1}, (comm::rank() + 1) % comm::size());
    comm::atomic(b, Atomic::Add, words(1), comm::rank() + 1, 0);
    if (waits) comm::wait(b, words(0), 1);
    b.copy(inbox, y);
    comm::barrier(b);
    y(0) = comm::load(b, words(1), 0);
  });
  return b.finish();
}

void run_and_check(const Kernel& kernel, const comm::Team& team, int sender) {
  const auto row_of = [](int rank) {
    std::vector<int32_t> row;
    for (int i = 0; i < kWidth; ++i) row.push_back(1000 * rank + i * i);
    return row;
  };
  const comm::Symmetric inbox = team.zeros(DType::Int32, {kWidth}),
                        words = team.zeros(DType::Int64, {2});
  std::vector<int32_t> x = row_of(team.rank()), y = poisoned<int32_t>(kWidth),
                       right = row_of(sender);
  right[0] = team.size() * (team.size() + 1) / 2;
  team.run([&] { kernel(x, inbox, words, y); });
  EXPECT_EQ(y, right);
}

TEST(Communication, ReachesTheNextRankOfEachTeam) {
  const Kernel kernel(pass_on(true));
  for (const bool mapped : {false, true}) {
    comm::simulate(5,
                   [&](const comm::Team& world) {
                     run_and_check(kernel, world, (world.rank() + 4) % 5);
                     const comm::Team half = world.split(world.rank() % 2);
                     EXPECT_EQ(half.rank(), world.rank() / 2);
                     run_and_check(kernel, half, (half.rank() + half.size() - 1) % half.size());
                   },
                   {.seed = 3, .mapped = mapped});
  }
}

TEST(Communication, ReportsAMissingWait) {
  const Kernel kernel(pass_on(false));
  EXPECT_THAT(
      [&] {
        comm::simulate(
            2, [&](const comm::Team& world) { run_and_check(kernel, world, 1 - world.rank()); });
      },
      ThrowsMessage<KernelFault>(HasSubstr("race on inbox")));
}

TEST(Communication, RefusesANegativeSize) {
  EXPECT_THROW(comm::simulate(2, [](const comm::Team& world) { world.zeros(DType::Int32, {-1}); }),
               ArgumentError);
}

}  // namespace
}  // namespace tilewright
