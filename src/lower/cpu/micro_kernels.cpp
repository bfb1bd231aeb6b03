#include "lower/cpu/micro_kernels.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>
#include <vector>

#include "ir/traverse.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/steps.h"
#include "lower/cpu/tile_sums.h"
#include "lower/place.h"
#include "support/integer.h"

namespace tw {
namespace {

/// More prefetches at once would fill the queue of misses, and hold up the GEMM's own loads.
constexpr int64_t kLinesAtOnce = 2;
constexpr int64_t kShortestRun = 16;

/// The processor does not look ahead well in so many rows at once.
constexpr int64_t kSquaresAhead = 4;

/// A result larger than this is taken to have left the nearer caches since its last update.
constexpr int64_t kLargestCachedResult = 128 << 10;

/// The version of a GEMM for tiny bfloat16 seldom runs, and a small block compiles sooner.
constexpr int64_t kRowsForRareCode = 4;

Expr element(const Region& r, const Expr& i, const Expr& j, bool transposed, int lanes = 1) {
  return load(r.buffer, transposed ? r.at({j, i}) : r.at({i, j}), lanes);
}

Expr element_address(const Region& r, const Expr& i, const Expr& j, bool transposed) {
  return address(r.buffer, transposed ? r.at({j, i}) : r.at({i, j}));
}

Expr byte_pitch(const Region& matrix) { return pitch_of(matrix) * bytes(matrix.buffer->dtype); }

bool reads_across(const Gemm& gemm) { return gemm.transpose_b && gemm.b.buffer.in(Scope::Global); }

class Product {
 public:
  Product(const Gemm& gemm, Expr turns, std::vector<For> prefetches, const CpuEnv& env, Code& code)
      : gemm_(gemm),
        turns_(std::move(turns)),
        prefetches_(std::move(prefetches)),
        code_(code),
        dtype_(gemm.c.buffer->dtype),
        depth_(gemm.depth_of_a()),
        turns_b_(reads_across(gemm) && env.options.fixed_order && is_float(dtype_)),
        as_dots_(reads_across(gemm) && !turns_b_),
        multiplier_(multiplier_of(gemm)),
        imitated_(multiplier_ == Multiplier::Widening && gemm.a.buffer->dtype == DType::BF16
                      ? env.target.bfloat16
                      : Multiplier::Widening) {
    for (const For& loop : prefetches_) lines_ += env.facts.range(loop.extent).min;
    const RegisterBlock usual = RegisterBlock::of(env.target, gemm);
    const int64_t sums = int64_t{usual.rows} * usual.vectors;
    lanes_ = usual.lanes;
    // The strips are as low as their number allows, which leaves the last one the most rows.
    const int64_t most = as_dots_                  ? sums / 4
                         : imitates() && !turns_b_ ? kRowsForRareCode
                                                   : usual.rows;
    rows_ = multiplier_ == Multiplier::Tiles ? most : ceil_div(gemm.m(), ceil_div(gemm.m(), most));
    const auto widest =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(sums / rows_, 4)));
    columns_ = as_dots_                                       ? widest
               : gemm.b.buffer.in(Scope::Global) && !turns_b_ ? widest * lanes_
                                                              : usual.columns();
  }

  /// The larger operand goes by once, while the other stays in a near cache. The block's scratch
  /// memory is `unused` from that offset on.
  void expand(int64_t unused) {
    const int64_t strips = ceil_div(gemm_.m(), rows_);
    const int64_t panels = ceil_div(gemm_.n(), columns_);
    const bool b_is_tensor = gemm_.b.buffer.in(Scope::Global);
    blocks_ = strips * panels;
    if (multiplier_ == Multiplier::Dots && !is_float(dtype_)) find_excess();
    if (multiplier_ == Multiplier::Tiles) {
      spill_ = Buffer("sums", dtype_, Scope::Shared, {rows_ * columns_});
      code_.add(Allocate{spill_, unused});
    }
    if (gemm_.m() >= gemm_.n() && !b_is_tensor) {
      return in_steps(code_, "strip", gemm_.m(), rows_, [&](const Expr& row, int64_t rows) {
        in_steps(code_, "panel", gemm_.n(), columns_, [&](const Expr& column, int64_t columns) {
          multiply({row, column, rows, columns, row / rows_ * panels + column / columns_});
        });
      });
    }
    in_steps(code_, "panel", gemm_.n(), columns_, [&](const Expr& column, int64_t columns) {
      const auto strip = [&](const Expr& row, int64_t rows) {
        multiply({row, column, rows, columns, column / columns_ * strips + row / rows_});
      };
      if (!b_is_tensor || gemm_.transpose_b || strips == 1)
        return in_steps(code_, "strip", gemm_.m(), rows_, strip);
      panel_ = code_.local("panel", dtype_, depth_ * columns_);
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

  using Sums = std::vector<std::vector<Buffer>>;

  /// The last vector may reach into the padding of b and c.
  void multiply(const Block& block) {
    if (as_dots_) return dot_products(block);
    const int64_t vectors = ceil_div(block.columns, lanes_);
    const auto place = [&](int64_t i, int64_t v) {
      return gemm_.c.at({block.row + i, block.column + v * lanes_});
    };
    if (gemm_.c.buffer.storage_bytes() > kLargestCachedResult) {
      code_.when(negation(gemm_.clear), [&] {
        for (int64_t i = 0; i < block.rows; ++i) {
          for (int64_t v = 0; v < vectors; v += kCacheLine / (lanes_ * bytes(dtype_)))
            prefetch(gemm_.c.buffer, place(i, v));
        }
      });
    }
    if (multiplier_ == Multiplier::Tiles) return tile_products(block, place);

    const Sums sums = zeros(block.rows, vectors);
    const auto step = [&](const Expr& k) {
      if (multiplier_ == Multiplier::Dots) return outer_product_of_words(block, k, sums);
      if (imitates()) return imitate(block, k, sums);
      outer_product(block, k, vectors_of_b(block, k), sums);
    };
    if (turns_b_) {
      steps_through_squares(block, step);
    } else {
      steps(block, depth_ / terms_at_once(), step);
    }
    update_result(block.rows, vectors, place, [&](int64_t i, int64_t v) {
      return excess_ ? value(sums[i][v]) - broadcast(load(excess_, {block.row + i}), lanes_)
                     : value(sums[i][v]);
    });
  }

  /// Turns a few squares of b at a time, which then stand for a piece of a panel.
  void steps_through_squares(const Block& block, const std::function<void(const Expr&)>& step) {
    const int terms = lanes_ * steps_in_word(gemm_.b.buffer->dtype),
              count = terms / terms_at_once();
    steps(block, depth_ / terms, [&](const Expr& number) {
      panel_ = code_.local("squares", imitates() ? DType::U32 : dtype_, lanes_ * columns_);
      for (int64_t column = 0; column < block.columns; column += lanes_) {
        call(code_, intrinsic::kTranspose,
             {i32(lanes_), address(panel_, {i32(column)}), i64(4 * columns_),
              element_address(gemm_.b, number * terms, block.column + column, true),
              byte_pitch(gemm_.b)});
      }
      for (int64_t j = 0; j < block.columns; ++j)
        prefetch(gemm_.b.buffer, gemm_.b.at({block.column + j, (number + kSquaresAhead) * terms}));
      code_.loop("k", i32(count), LoopKind::Rolled,
                 [&](const Var& k) { step(number * count + k); });
    });
  }

  std::vector<Expr> vectors_of_b(const Block& block, const Expr& k) {
    std::vector<Expr> b;
    for (int64_t v = 0; v < ceil_div(block.columns, lanes_); ++v) {
      const Expr kept = (turns_b_ ? k % lanes_ : k) * columns_ + v * lanes_;
      const bool is_kept = turns_b_ || (panel_ && !is_int(block.row, 0));
      b.push_back(is_kept ? code_.let("b", load(panel_, {kept}, lanes_))
                          : vector_of_b(k, block.column + v * lanes_));
      if (panel_ && !is_kept) code_.store(panel_, {kept}, b.back());
    }
    return b;
  }

  void outer_product(const Block& block, const Expr& k, const std::vector<Expr>& b,
                     const Sums& sums) {
    for (int64_t i = 0; i < block.rows; ++i) {
      const Expr own = cast(dtype_, element(gemm_.a, block.row + i, k, gemm_.transpose_a));
      const Var a = code_.let("a", broadcast(own, lanes_));
      for (size_t v = 0; v < b.size(); ++v) accumulate(sums[i][v], a * b[v]);
    }
  }

  void outer_product_of_words(const Block& block, const Expr& word, const Sums& sums) {
    const std::vector<Expr> b = vectors_of_b(block, word);
    for (int64_t i = 0; i < block.rows; ++i) {
      for (size_t v = 0; v < b.size(); ++v)
        call(code_, intrinsic::kDot,
             {address(sums[i][v], {i32(0)}), word_of_a(block.row + i, word), b[v]});
    }
  }

  /// One instruction's worth of multiply-adds, in its order. So a row has the same bits whether or
  /// not another one in its tile is tiny.
  void imitate(const Block& block, const Expr& step, const Sums& sums) {
    const auto add_pairs = [&](const Expr& word, const Sums& odd, const Sums& even) {
      std::vector<Expr> high, low;
      for (const Expr& pair : vectors_of_b(block, word)) {
        high.push_back(code_.let("b", bitcast(dtype_, binary(BinaryOp::And, pair, 0xFFFF0000))));
        low.push_back(code_.let("b", bitcast(dtype_, binary(BinaryOp::Shl, pair, 16))));
      }
      outer_product(block, word * 2 + 1, high, odd);
      outer_product(block, word * 2, low, even);
    };
    if (imitated_ == Multiplier::Dots) return add_pairs(step, sums, sums);
    const int64_t vectors = std::ssize(sums[0]);
    const Sums odd = zeros(block.rows, vectors), even = zeros(block.rows, vectors);
    code_.loop("word", i32(kTileSize), LoopKind::Rolled,
               [&](const Var& word) { add_pairs(step * kTileSize + word, odd, even); });
    for (int64_t i = 0; i < block.rows; ++i) {
      for (int64_t v = 0; v < vectors; ++v)
        accumulate(sums[i][v], value(even[i][v]) + value(odd[i][v]));
    }
  }

  /// Each of b's bytes counts 128 too much. This is what that adds to a row.
  void find_excess() {
    excess_ = code_.local("excess", dtype_, gemm_.m());
    code_.loop("row", i32(gemm_.m()), LoopKind::Rolled, [&](const Var& row) {
      const Buffer sum = code_.local("sum", dtype_);
      code_.store(sum, {i32(0)}, i32(0));
      code_.loop("k", i32(depth_ / terms_at_once() * terms_at_once()), LoopKind::Rolled,
                 [&](const Var& k) {
                   code_.store(sum, {i32(0)},
                               value_of(sum) + cast(dtype_, element(gemm_.a, row, k, false)));
                 });
      code_.store(excess_, {row}, value_of(sum) * 128);
    });
  }

  /// The sums start from zero, and are added to c by vectors, which flush nothing.
  template <class Place>
  void tile_products(const Block& block, const Place& place) {
    const int64_t vectors = ceil_div(block.columns, lanes_);
    const TileSums sums(code_, ceil_div(block.rows, kTileSize), vectors);
    steps(block, depth_ / terms_at_once(), [&](const Expr& step) {
      const Expr word = step * kTileSize;
      const auto of_a = [&](int64_t i) { return word_of_a(block.row + i * kTileSize, word); };
      const auto of_b = [&](int64_t v) {
        return element_address(gemm_.b, word, block.column + v * lanes_, gemm_.transpose_b);
      };
      sums.add_product(gemm_.a.buffer->dtype, {of_a, byte_pitch(gemm_.a)},
                       {of_b, byte_pitch(gemm_.b)});
    });
    const auto spilled = [&](int64_t i, int64_t v) { return i32s({i * columns_ + v * lanes_}); };
    code_.when(
        block.rows % kTileSize == 0 ? gemm_.clear : boolean(false),
        [&] {
          sums.store(byte_pitch(gemm_.c),
                     [&](int64_t i, int64_t v) { return address(gemm_.c.buffer, place(i, v)); });
        },
        [&] {
          sums.store(i32(columns_ * bytes(dtype_)),
                     [&](int64_t i, int64_t v) { return address(spill_, spilled(i, v)); });
          update_result(block.rows, vectors, place,
                        [&](int64_t i, int64_t v) { return load(spill_, spilled(i, v), lanes_); });
        });
  }

  bool imitates() const { return imitated_ != Multiplier::Widening; }

  /// How many steps of K one instruction takes.
  int terms_at_once() const {
    const bool by_tiles = multiplier_ == Multiplier::Tiles || imitated_ == Multiplier::Tiles;
    const int words = as_dots_ ? lanes_ : by_tiles ? kTileSize : 1;
    return words * steps_in_word(gemm_.a.buffer->dtype);
  }

  Expr word_of_a(const Expr& row, const Expr& word) const {
    return element_address(gemm_.a, row, word * steps_in_word(gemm_.a.buffer->dtype), false);
  }

  /// The block's rows of b are far apart, so that each goes on where that of the last block ended.
  /// Memory is fastest when it is read as several long runs at once.
  void dot_products(const Block& block) {
    const int64_t apart = block.columns == columns_ ? gemm_.n() / columns_ : 1;
    const Expr first = block.columns == columns_ ? block.column / columns_ : block.column;
    const auto sums = zeros(block.rows, block.columns);
    const int terms = terms_at_once();
    steps(block, depth_ / terms, [&](const Expr& step) {
      const Expr k = step * terms;
      std::vector<Var> a;
      for (int64_t i = 0; i < block.rows; ++i)
        a.push_back(code_.let("a", element(gemm_.a, block.row + i, k, false, terms)));
      for (int64_t j = 0; j < block.columns; ++j) {
        const Var b = vector_of_b(k, first + j * apart);
        for (int64_t i = 0; i < block.rows; ++i) {
          if (multiplier_ == Multiplier::Dots) {
            call(code_, intrinsic::kDotLanes, {address(sums[i][j], {i32(0)}), a[i], b});
          } else {
            accumulate(sums[i][j], a[i] * b);
          }
        }
      }
      // Several strips take long over the same rows, so each asks for some of the next ones.
      const int64_t strips = ceil_div(gemm_.m(), rows_);
      for (int64_t j = 0; strips > 1 && j < ceil_div(block.columns, strips); ++j) {
        const Expr which = (block.row / rows_ + j * strips) % block.columns;
        prefetch(gemm_.b.buffer, gemm_.b.at({first + which * apart + 1, k}));
      }
    });

    const int64_t done = depth_ / terms * terms;
    std::vector<std::vector<Expr>> totals(block.rows);
    for (int64_t i = 0; i < block.rows; ++i) {
      for (int64_t j = 0; j < block.columns; ++j) {
        totals[i].push_back(across_lanes(code_, BinaryOp::Add, value(sums[i][j])));
        code_.loop("k", i32(depth_ - done), LoopKind::Rolled, [&](const Var& k) {
          const Expr b = cast(dtype_, element(gemm_.b, done + k, first + j * apart, true));
          code_.store(
              totals[i][j].as<Load>()->buffer, {i32(0)},
              totals[i][j] + cast(dtype_, element(gemm_.a, block.row + i, done + k, false)) * b);
        });
      }
    }
    update_result(
        block.rows, block.columns,
        [&](int64_t i, int64_t j) {
          return gemm_.c.at({block.row + i, first + j * apart});
        },
        [&](int64_t i, int64_t j) {
          return excess_ ? totals[i][j] - load(excess_, {block.row + i}) : totals[i][j];
        });
  }

  void prefetch(const Buffer& buffer, const std::vector<Expr>& indices) {
    call(code_, intrinsic::kPrefetch, {address(buffer, indices), i32(1)});
  }

  /// The loop over K, in runs that each begin with a share of the prefetches.
  void steps(const Block& block, int64_t count, const std::function<void(const Expr&)>& step) {
    const int64_t runs = runs_in(count);
    std::vector<Expr> shares;
    for (const For& loop : prefetches_) {
      const Expr parts = turns_ * (runs * blocks_);
      shares.push_back(code_.let("share", (loop.extent + parts - 1) / parts));
    }
    code_.loop("run", turns_ * runs, LoopKind::Rolled, [&](const Var& run) {
      for (size_t at = 0; at < shares.size(); ++at) {
        const For& loop = prefetches_[at];
        code_.loop("line", shares[at], LoopKind::Rolled, [&](const Var& i) {
          const Expr line = (block.number * turns_ * runs + run) * shares[at] + i;
          code_.when(lt(line, loop.extent), [&] {
            code_.add(substitute(loop.body, {{loop.var, line}}));
          });
        });
      }
      const int64_t length = count / runs;
      const int64_t group = length % 2 == 0 && !reads_across(gemm_) && !imitates()
                                ? 2
                                : 1;  // More would spill the accumulators.
      code_.loop("k", i32(length / group), LoopKind::Rolled, [&](const Var& k) {
        for (int64_t i = 0; i < group; ++i) step(run * length + k * group + i);
      });
    });
  }

  int64_t runs_in(int64_t steps) const {
    if (multiplier_ == Multiplier::Tiles) return steps;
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

  Sums zeros(int64_t rows, int64_t columns) {
    Sums sums(rows);
    for (std::vector<Buffer>& row : sums) {
      for (int64_t j = 0; j < columns; ++j) {
        row.push_back(code_.local("sum", dtype_, lanes_));
        code_.store(row.back(), {i32(0)}, constant({dtype_, lanes_}, 0));
      }
    }
    return sums;
  }

  Var vector_of_b(const Expr& k, const Expr& column) {
    const Expr stored =
        element(gemm_.b, k, column, gemm_.transpose_b, as_dots_ ? terms_at_once() : lanes_);
    return code_.let("b",
                     multiplier_ == Multiplier::Dots || imitates() ? stored : cast(dtype_, stored));
  }

  Expr value(const Buffer& sum) const { return load(sum, {i32(0)}, lanes_); }
  void accumulate(const Buffer& sum, const Expr& term) {
    code_.store(sum, {i32(0)}, value(sum) + term);
  }

  const Gemm& gemm_;
  Expr turns_;  ///< Of a DeepGemm, or 1.
  std::vector<For> prefetches_;
  Code& code_;
  DType dtype_;
  int64_t depth_;           ///< K in elements, where b may have words.
  bool turns_b_, as_dots_;  ///< The two ways to read a transposed tensor.
  Multiplier multiplier_;
  Multiplier imitated_;  ///< That for which the operands are packed, if they are widened instead.
  int lanes_ = 1;
  int64_t rows_ = 1, columns_ = 1;  ///< Of a register block.
  Buffer
      panel_;  ///< If set, the first strip leaves here what it reads of a tensor, for the others.
  Buffer excess_;  ///< If set, what each row's sums have too much.
  Buffer spill_;   ///< Where AMX leaves a block's sums.
  int64_t blocks_ = 1;
  int64_t lines_ = 0;  ///< At least so many are to be prefetched.
};

class Expander final : public Mutator {
 public:
  Expander(const Stmt& body, const CpuEnv& env)
      : env_(env), unused_(round_up(Placement::of(body).bytes, kCacheLine)) {}

  using Mutator::mutate;
  Stmt mutate(const Stmt& s) override {
    if (is_prefetch(s)) {
      prefetches_.push_back(*s.as<For>());
      return {};
    }
    const auto deep = s.as<Gemm>() ? DeepGemm{*s.as<Gemm>(), i32(1)} : DeepGemm::of(s, env_.facts);
    if (!deep) return mutate_children(s);
    Code code(s.loc(), env_.facts);
    Product(deep->first, deep->turns, std::exchange(prefetches_, {}), env_, code).expand(unused_);
    return code.finish();
  }

 private:
  const CpuEnv& env_;
  int64_t unused_;
  std::vector<For> prefetches_;
};

}  // namespace

Stmt expand_micro_kernels(const Stmt& body, const CpuEnv& env) {
  const bool uses_tiles = any_stmt(body, [](const Stmt& s) {
    return s.as<Gemm>() && multiplier_of(*s.as<Gemm>()) == Multiplier::Tiles;
  });
  Code code(env.loc, env.facts);
  if (uses_tiles) call(code, intrinsic::kConfigureTiles, {});
  code.add(Expander(body, env).mutate(body));
  if (uses_tiles) call(code, intrinsic::kReleaseTiles, {});
  return code.finish();
}

}  // namespace tw
