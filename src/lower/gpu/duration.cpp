#include "lower/gpu/duration.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/layout/loop_uses.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/memory/registers.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

/// An SM issues for so many warps in a cycle, and each warp can go on after so many cycles.
constexpr double kSchedulers = 4, kCyclesBetweenIssues = 4;
constexpr double kMostThreadsOfSm = 2048, kMostRegistersOfThread = 255;
constexpr double kByteProductsPerCycle = 4096;
constexpr double kLatency = 1500;  ///< Of a block's start, its first loads and its last stores.

/// In simple instructions of one thread.
constexpr double kAccess = 2, kSpecialFunction = 4, kMma = 4, kBarrier = 12, kSpill = 6;

/// What each thread of a block does.
struct Work final : Visitor {
  explicit Work(int threads) : threads_(threads) {}

  double instructions = 0, tensor_cycles = 0;
  double bank_cycles = 0;  ///< For which its warp keeps shared memory busy.

  using Visitor::visit;
  void visit(const Expr& e) override {
    if (const auto* op = e.as<Load>()) return access(op->buffer);
    if (e.as<Unary>() && e.as<Unary>()->op >= UnaryOp::Sqrt) {
      add(kSpecialFunction);
    } else if (e.as<Unary>() || e.as<Binary>() || e.as<Select>() || e.as<Cast>()) {
      add(1);
    }
    visit_children(e);
  }

  void visit(const Stmt& s) override {
    if (const auto* op = s.as<Gemm>()) return multiply(*op);
    if (const auto* op = s.as<Store>()) return access(op->buffer), visit(op->value);
    if (const auto* op = s.as<Copy>()) {
      return add(kBarrier +
                 static_cast<double>(product(op->source.shape) * bytes(op->source.buffer->dtype)) /
                     4 / threads_);
    }
    if (s.as<Instruction>() || s.as<Update>()) add(kAccess);
    int64_t trips = s.as<While>() ? kUsualTrips : 1;
    if (const auto* op = s.as<For>()) trips = as_int(op->extent).value_or(kUsualTrips);
    if (const auto* op = s.as<Parallel>()) {
      const auto is_shared = [](const Buffer& b) { return b.in(Scope::Shared); };
      if (std::ranges::any_of(effects_of(s).writes, is_shared)) add(kBarrier);
      trips = op->layout->slots();
      for (const Access& access : accesses_in(s)) {
        if (is_shared(access.buffer)) bank_cycles += times_ * bank_cycles_of(*op, access);
      }
    }
    const double outer = std::exchange(times_, times_ * static_cast<double>(trips));
    visit_children(s);
    times_ = outer;
  }

 private:
  void add(double count) { instructions += times_ * count; }
  void access(const Buffer& buffer) { add(buffer->scope <= Scope::Shared ? kAccess : 0); }

  void multiply(const Gemm& gemm) {
    const WarpTiling tiling = tiling_of(gemm);
    const DType dtype = gemm.a.buffer->dtype;
    tensor_cycles += times_ *
                     static_cast<double>(gemm.m() * gemm.n() * gemm.depth_of_a() * bytes(dtype)) /
                     kByteProductsPerCycle;
    const int64_t rows = tiling.row_tiles();
    const int64_t columns = tiling.atom->is_asynchronous ? 1 : tiling.column_tiles();
    const int64_t steps = ceil_div(gemm.k(), tiling.atom->depth(dtype));
    add(kBarrier + static_cast<double>(steps) * (kMma * static_cast<double>(rows * columns) +
                                                 kAccess * static_cast<double>(rows + columns)));
  }

  int threads_;
  double times_ = 1;
};

}  // namespace

Duration estimate_duration(const GpuEnv& env) {
  const Stmt& body = env.kernel.body;
  const GpuTarget& target = env.target;
  const auto shared = static_cast<double>(place_shared(lifetimes_in(body)).bytes);
  if (shared > static_cast<double>(target.shared_bytes_per_block))
    return {std::numeric_limits<double>::infinity(), false};

  const double threads = env.threads();
  const auto file = static_cast<double>(target.registers_per_sm);
  const auto needed = static_cast<double>(registers_needed(body));
  const double granted = std::min({needed, kMostRegistersOfThread, file / threads});
  const double blocks = std::ceil(env.most_tiles() / target.typical_sms);
  const double room =
      std::min({blocks, std::floor(static_cast<double>(target.shared_bytes_per_sm) / (shared + 1)),
                std::floor(kMostThreadsOfSm / threads)});
  const double resident = std::min(room, std::floor(file / threads / granted));

  Work work(env.threads());
  work.visit(body);
  const double warps = std::ceil(threads / target.warp_size);
  const double issuing = work.instructions * (1 + kSpill * (needed - granted) / granted) *
                         std::max(kCyclesBetweenIssues / resident, warps / kSchedulers);
  return {blocks * (work.tensor_cycles + kLatency / resident +
                    std::max(issuing, work.bank_cycles * warps)),
          needed > granted || room * warps < kSchedulers * kCyclesBetweenIssues};
}

}  // namespace tw
