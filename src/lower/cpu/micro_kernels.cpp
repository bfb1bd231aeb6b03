#include "lower/cpu/micro_kernels.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/traverse.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/steps.h"
#include "support/integer.h"

namespace tw {
namespace {

/// More prefetches at once would fill the queue of misses, and hold up the GEMM's own loads.
constexpr int64_t kLinesAtOnce = 2;
constexpr int64_t kShortestRun = 16;

/// A result larger than this is taken to have left the nearer caches since its last update.
constexpr int64_t kLargestCachedResult = 128 << 10;

Expr element(const Region& r, const Expr& i, const Expr& j, bool transposed, int lanes = 1) {
  return load(r.buffer, transposed ? r.at({j, i}) : r.at({i, j}), lanes);
}

class Product {
 public:
  Product(const Gemm& gemm, std::vector<For> prefetches, const CpuTarget& target,
          const Facts& facts, Code& code)
      : gemm_(gemm),
        prefetches_(std::move(prefetches)),
        code_(code),
        dtype_(gemm.c.buffer->dtype),
        as_dots_(gemm.transpose_b && gemm.b.buffer.in(Scope::Global)),
        in_pairs_(is_float(dtype_) && gemm.b.buffer->dtype == DType::U32) {
    for (const For& loop : prefetches_) lines_ += facts.range(loop.extent).min;
    const RegisterBlock usual = RegisterBlock::of(target, dtype_);
    const int64_t sums = int64_t{usual.rows} * usual.vectors;
    lanes_ = usual.lanes;
    // The strips are as low as their number allows, which leaves the last one the most rows.
    rows_ = ceil_div(gemm.m(), ceil_div(gemm.m(), as_dots_ ? sums / 4 : usual.rows));
    const auto widest =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(sums / rows_, 4)));
    columns_ = as_dots_                          ? widest
               : gemm.b.buffer.in(Scope::Global) ? widest * lanes_
                                                 : usual.columns();
  }

  /// The larger operand goes by once, while the other stays in a near cache.
  void expand() {
    const int64_t strips = ceil_div(gemm_.m(), rows_);
    const int64_t panels = ceil_div(gemm_.n(), columns_);
    const bool b_is_tensor = gemm_.b.buffer.in(Scope::Global);
    blocks_ = strips * panels;
    if (gemm_.m() >= gemm_.n() && !b_is_tensor) {
      return in_steps(code_, "strip", gemm_.m(), rows_, [&](const Expr& row, int64_t rows) {
        in_steps(code_, "panel", gemm_.n(), columns_, [&](const Expr& column, int64_t columns) {
          outer_products({row, column, rows, columns, row / rows_ * panels + column / columns_});
        });
      });
    }
    in_steps(code_, "panel", gemm_.n(), columns_, [&](const Expr& column, int64_t columns) {
      const auto strip = [&](const Expr& row, int64_t rows) {
        const Block block{row, column, rows, columns, column / columns_ * strips + row / rows_};
        as_dots_ ? dot_products(block) : outer_products(block);
      };
      if (!b_is_tensor || as_dots_ || strips == 1)
        return in_steps(code_, "strip", gemm_.m(), rows_, strip);
      panel_ = code_.local("panel", dtype_, gemm_.k() * columns_);
      strip(i32(0), rows_);
      in_steps(code_, "strip", gemm_.m() - rows_, rows_,
               [&](const Expr& row, int64_t rows) { strip(row + rows_, rows); });
    });
  }

 private:
  struct Block {
    Expr row, column;
    int64_t rows, columns;
    Expr number;  ///< In the order of execution.
  };

  /// The last vector may reach into the padding of b and c.
  void outer_products(const Block& block) {
    const int64_t vectors = ceil_div(block.columns, lanes_);
    const auto place = [&](int64_t i, int64_t v) {
      return gemm_.c.at({block.row + i, block.column + v * lanes_});
    };
    if (gemm_.c.buffer.storage_bytes() > kLargestCachedResult) {
      for (int64_t i = 0; i < block.rows; ++i) {
        for (int64_t v = 0; v < vectors; v += kCacheLine / (lanes_ * bytes(dtype_)))
          prefetch(gemm_.c.buffer, place(i, v));
      }
    }

    const auto sums = zeros(block.rows, vectors);
    steps(block, in_pairs_ ? gemm_.k() / 2 : gemm_.k(), [&](const Expr& k) {
      std::vector<Var> b;
      for (int64_t v = 0; v < vectors; ++v) {
        const Expr kept = k * columns_ + v * lanes_;
        const bool is_kept = panel_ && !is_int(block.row, 0);
        b.push_back(is_kept ? code_.let("b", load(panel_, {kept}, lanes_))
                            : vector_of_b(k, block.column + v * lanes_));
        if (panel_ && !is_kept) code_.store(panel_, {kept}, b.back());
      }
      for (int64_t i = 0; i < block.rows; ++i) {
        if (in_pairs_) {
          const Expr pair = address(gemm_.a.buffer, gemm_.a.at({block.row + i, k * 2}));
          for (int64_t v = 0; v < vectors; ++v) {
            call(code_, intrinsic::kDotPairs, {address(sums[i][v], {i32(0)}), pair, b[v]});
          }
          continue;
        }
        const Var a = code_.let(
            "a", broadcast(element(gemm_.a, block.row + i, k, gemm_.transpose_a), lanes_));
        for (int64_t v = 0; v < vectors; ++v) accumulate(sums[i][v], a * b[v]);
      }
    });
    update_result(block.rows, vectors, place,
                  [&](int64_t i, int64_t v) { return value(sums[i][v]); });
  }

  /// The block's rows of b are far apart, so that each goes on where that of the last block ended.
  /// Memory is fastest when it is read as several long runs at once.
  void dot_products(const Block& block) {
    const int64_t apart = block.columns == columns_ ? gemm_.n() / columns_ : 1;
    const Expr first = block.columns == columns_ ? block.column / columns_ : block.column;
    const auto sums = zeros(block.rows, block.columns);
    steps(block, gemm_.k() / lanes_, [&](const Expr& step) {
      const Expr k = step * lanes_;
      std::vector<Var> a;
      for (int64_t i = 0; i < block.rows; ++i)
        a.push_back(code_.let("a", element(gemm_.a, block.row + i, k, false, lanes_)));
      for (int64_t j = 0; j < block.columns; ++j) {
        const Var b = vector_of_b(k, first + j * apart);
        for (int64_t i = 0; i < block.rows; ++i) accumulate(sums[i][j], a[i] * b);
      }
      // Several strips take long over the same rows, so each asks for some of the next ones.
      const int64_t strips = ceil_div(gemm_.m(), rows_);
      for (int64_t j = 0; strips > 1 && j < ceil_div(block.columns, strips); ++j) {
        const Expr which = (block.row / rows_ + j * strips) % block.columns;
        prefetch(gemm_.b.buffer, gemm_.b.at({first + which * apart + 1, k}));
      }
    });

    const int64_t done = gemm_.k() / lanes_ * lanes_;
    std::vector<std::vector<Expr>> totals(block.rows);
    for (int64_t i = 0; i < block.rows; ++i) {
      for (int64_t j = 0; j < block.columns; ++j) {
        totals[i].push_back(across_lanes(code_, BinaryOp::Add, value(sums[i][j])));
        code_.loop("k", i32(gemm_.k() - done), LoopKind::Rolled, [&](const Var& k) {
          const Expr b = cast(dtype_, element(gemm_.b, done + k, first + j * apart, true));
          code_.store(totals[i][j].as<Load>()->buffer, {i32(0)},
                      totals[i][j] + element(gemm_.a, block.row + i, done + k, false) * b);
        });
      }
    }
    update_result(
        block.rows, block.columns,
        [&](int64_t i, int64_t j) {
          return gemm_.c.at({block.row + i, first + j * apart});
        },
        [&](int64_t i, int64_t j) { return totals[i][j]; });
  }

  void prefetch(const Buffer& buffer, const std::vector<Expr>& indices) {
    call(code_, intrinsic::kPrefetch, {address(buffer, indices)});
  }

  /// The loop over K, in runs that each begin with a share of the prefetches.
  void steps(const Block& block, int64_t count, const std::function<void(const Expr&)>& step) {
    const int64_t runs = runs_in(count);
    code_.loop("run", i32(runs), LoopKind::Rolled, [&](const Var& run) {
      for (const For& loop : prefetches_) {
        const Expr share = ceil_div(loop.extent, runs * blocks_);
        code_.loop("line", share, LoopKind::Rolled, [&](const Var& i) {
          const Expr line = (block.number * runs + run) * share + i;
          code_.when(lt(line, loop.extent), [&] {
            code_.add(substitute(loop.body, {{loop.var, line}}));
          });
        });
      }
      const int64_t length = count / runs;
      const int64_t group =
          length % 2 == 0 && !as_dots_ ? 2 : 1;  // More would spill the accumulators.
      code_.loop("k", i32(length / group), LoopKind::Rolled, [&](const Var& k) {
        for (int64_t i = 0; i < group; ++i) step(run * length + k * group + i);
      });
    });
  }

  int64_t runs_in(int64_t steps) const {
    int64_t runs = 1;
    for (const int64_t divisor : divisors(steps)) {
      const int64_t length = steps / divisor;
      if (lines_ > runs * blocks_ * kLinesAtOnce && length >= kShortestRun && length % 2 == 0)
        runs = divisor;
    }
    return runs;
  }

  template <class Place, class Sum>
  void update_result(int64_t rows, int64_t columns, const Place& place, const Sum& sum) {
    const auto store_all = [&](bool adds) {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          const Expr part = sum(i, j);
          code_.store(gemm_.c.buffer, place(i, j),
                      adds ? load(gemm_.c.buffer, place(i, j), part.type().lanes) + part : part);
        }
      }
    };
    code_.when(
        gemm_.clear, [&] { store_all(false); }, [&] { store_all(true); });
  }

  std::vector<std::vector<Buffer>> zeros(int64_t rows, int64_t columns) {
    std::vector<std::vector<Buffer>> sums(rows);
    for (std::vector<Buffer>& row : sums) {
      for (int64_t j = 0; j < columns; ++j) {
        row.push_back(code_.local("sum", dtype_, lanes_));
        code_.store(row.back(), {i32(0)}, constant({dtype_, lanes_}, 0));
      }
    }
    return sums;
  }

  Var vector_of_b(const Expr& k, const Expr& column) {
    const Expr stored = element(gemm_.b, k, column, gemm_.transpose_b, lanes_);
    return code_.let("b", in_pairs_ ? stored : cast(dtype_, stored));
  }

  Expr value(const Buffer& sum) const { return load(sum, {i32(0)}, lanes_); }
  void accumulate(const Buffer& sum, const Expr& term) {
    code_.store(sum, {i32(0)}, value(sum) + term);
  }

  const Gemm& gemm_;
  std::vector<For> prefetches_;
  Code& code_;
  DType dtype_;
  bool as_dots_, in_pairs_;
  int lanes_ = 1;
  int64_t rows_ = 1, columns_ = 1;  ///< Of a register block.
  Buffer
      panel_;  ///< If set, the first strip leaves here what it reads of a tensor, for the others.
  int64_t blocks_ = 1;
  int64_t lines_ = 0;  ///< At least so many are to be prefetched.
};

class Expander final : public Mutator {
 public:
  Expander(const CpuTarget& target, Facts& facts) : target_(target), facts_(facts) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (is_prefetch(s)) {
      prefetches_.push_back(*s.as<For>());
      return {};
    }
    if (!s.as<Gemm>()) return mutate_children(s);
    Code code(s.loc(), facts_);
    Product(*s.as<Gemm>(), std::exchange(prefetches_, {}), target_, facts_, code).expand();
    return code.finish();
  }

 private:
  const CpuTarget& target_;
  Facts& facts_;
  std::vector<For> prefetches_;
};

}  // namespace

Stmt expand_micro_kernels(const Stmt& body, const CpuEnv& env) {
  return Expander(env.target, env.facts).mutate(body);
}

}  // namespace tw
