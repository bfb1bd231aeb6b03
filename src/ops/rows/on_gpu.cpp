/// A row on a GPU. Threads take its aligned vectors in turns, and the few elements before and after
/// those one each. A fold is measured by each thread, and then merged in a warp, a block and a
/// cluster.

#include "ops/lanes.h"
#include "ops/rows/program.h"
#include "tilewright/threads.h"

namespace tilewright::ops {
namespace {

constexpr int kWarpSize = 32;

/// A tuple of each thread that assignment changes.
class Variable {
 public:
  Variable(Builder& b, const Value& initial)
      : size_(initial.size()), parts_(b.local("state", DType::Float32, {size_})) {
    set(initial);
  }

  Value get() const {
    return tuple_from(size_, [&](int i) { return Value(parts_(i)); });
  }

  void set(const Value& tuple) const {
    for (int i = 0; i < size_; ++i) parts_(i) = tuple[i];
  }

 private:
  int size_;
  Buffer parts_;
};

/// Where a thread stands.
struct Seat {
  Value team;  ///< The block, or the cluster.
  Value part;  ///< Which of the row's blocks.
  Value thread, slot, lane;
};

/// Adjacent elements of a row, which one thread takes at once.
struct Run {
  int turn;  ///< Its number among the thread's runs of a step.
  int length;
  Value column;
  Value is_inside;
  Value vector = 0;  ///< Its number among the row's vectors.
};

/// Cuts a row into runs.
class Runs {
 public:
  Runs(const RowProgram& program, const Seat& seat, const Value& row)
      : program_(program), tiling_(program.tiling), seat_(seat), row_(row) {}

  /// Those of a step. The edges belong to the first.
  std::vector<Run> of(const Value& step) const {
    const int run = tiling_.run;
    const Value vectors = (program_.width - head()) / run;
    std::vector<Run> runs;
    for (int turn = 0; turn < tiling_.turns; ++turn) {
      const Value vector = (tile_of(step) * tiling_.turns + turn) * tiling_.lanes + seat_.lane;
      runs.push_back({turn, run, head() + vector * run, vector < vectors, vector});
    }
    if (tiling_.edges != RowTiling::Whole) {
      const Value column = seat_.lane + select(seat_.lane < head(), 0, vectors * run);
      runs.push_back({tiling_.turns, 1, column, tile_of(step) == 0 && column < program_.width});
    }
    return runs;
  }

  /// Calls `move` with each element of a run, and its number there. A run outside the row is put
  /// outside the tensor, since a load in a branch would be awaited before the next one starts.
  void visit(const Matrix& matrix, const Run& run,
             const std::function<void(const Element&, const Value&)>& move) const {
    if (run.turn == tiling_.turns)
      return move(matrix.elements(row_, select(run.is_inside, run.column, program_.width)), 0);
    Values at{row_, run.column};
    if (tiling_.edges == RowTiling::Both) {
      const Value own = ceildiv(start(), run.length) + run.vector;
      at = Values{select(run.is_inside, own, matrix.vectors.shape()[0] / run.length) * run.length};
    }
    vectorized(program_.b, run.length, [&](const Value& e) {
      Values own(at.begin(), at.end() - 1);
      move(matrix.vectors.at(joined(own, {at.back() + e})), e);
    });
  }

 private:
  Value start() const { return cast(DType::Int64, row_) * program_.width; }
  Value tile_of(const Value& step) const { return step * tiling_.blocks + seat_.part; }

  /// How many elements come before the first vector.
  Value head() const {
    if (tiling_.edges != RowTiling::Both) return 0;
    return -(row_ % tiling_.run * (program_.width % tiling_.run)) % tiling_.run;
  }

  const RowProgram& program_;
  const RowTiling& tiling_;
  Seat seat_;
  Value row_;
};

void for_each_step(const RowProgram& program, const std::function<void(const Value&)>& body) {
  const RowTiling& tiling = program.tiling;
  if (tiling.steps == 1) return body(0);
  const Value needed = ceildiv(program.width, tiling.tile() * tiling.blocks);
  program.b.serial(tiling.steps > 0 ? tiling.steps : needed, body);
}

/// An array with a place for each element of a thread's runs.
Buffer registers_for(Builder& b, const RowTiling& tiling, DType dtype) {
  const int size = tiling.turns * tiling.run + (tiling.edges == RowTiling::Whole ? 0 : tiling.run);
  return b.local("held", dtype, {size});
}

/// A team's sums down the columns. They stay in registers if a row is one step, and else in memory.
class ColumnSums {
 public:
  ColumnSums(const RowProgram& program, const Seat& seat, const Value& first_row)
      : program_(program), b_(program.b), seat_(seat), runs_(program, seat, first_row) {
    for (const Buffer& sums : program.column_sums) {
      if (program.tiling.steps == 1) {
        const Buffer held = held_.emplace_back(registers_for(b_, program.tiling, DType::Float32));
        b_.unrolled(held.shape()[0], [&](const Value& i) { held(i) = 0; });
      } else {
        for_each_own([&](const Value& column, const Value&) { sums(seat.team, column) = 0; });
      }
    }
  }

  void add(size_t which, const Run& run, const Value& e, const Value& term) const {
    if (program_.tiling.steps == 1) return held_[which](run.turn * program_.tiling.run + e) += term;
    b_.when(run.is_inside,
            [&] { program_.column_sums[which](seat_.team, run.column + e) += term; });
  }

  void finish() const {
    const RowTiling& tiling = program_.tiling;
    for (size_t which = 0; which < held_.size(); ++which) {
      const Buffer& sums = program_.column_sums[which];
      const bool is_alone = tiling.rows == 1;
      const Buffer to =
          is_alone ? sums : b_.shared("by_slot", DType::Float32, {tiling.rows, program_.width});
      for_each_own([&](const Value& column, const Value& i) {
        to(is_alone ? seat_.team : seat_.slot, column) = held_[which](i);
      });
      if (is_alone) continue;
      threads::sync_block(b_);
      b_.parallel({program_.width}, [&](const Value& column) {
        const Element total = b_.variable("total", DType::Float32);
        b_.serial(tiling.rows, [&](const Value& slot) { total += to(slot, column); });
        sums(seat_.team, column) = total;
      });
    }
  }

 private:
  void for_each_own(const std::function<void(const Value& column, const Value& i)>& body) const {
    for_each_step(program_, [&](const Value& step) {
      for (const Run& run : runs_.of(step)) {
        b_.when(run.is_inside, [&] {
          vectorized(b_, run.length, [&](const Value& e) {
            body(run.column + e, run.turn * program_.tiling.run + e);
          });
        });
      }
    });
  }

  const RowProgram& program_;
  Builder& b_;
  Seat seat_;
  Runs runs_;
  std::vector<Buffer> held_;
};

class GpuRow final : public Row {
 public:
  /// `round` counts the rows that the thread has had.
  GpuRow(const RowProgram& program, const Seat& seat, const ColumnSums& sums, const Value& index,
         const Value& round)
      : program_(program),
        b_(program.b),
        tiling_(program.tiling),
        seat_(seat),
        sums_(sums),
        index_(index),
        round_(round),
        runs_(program, seat, index) {
    if (tiling_.steps == 1) held_ = load(0);
    for (size_t i = 0; tiling_.stashes && i < program.inputs.size(); ++i) {
      const Values shape{tiling_.steps * tiling_.turns, tiling_.threads() * tiling_.run};
      stashes_.push_back(b_.shared("stash", program.inputs[i].elements.dtype(), shape));
    }
  }

  Value index() const override { return index_; }

  Value fold(const Fold& fold) override {
    const Variable state(b_, fold.empty);
    sweep([&](const Step& step) {
      const Value own =
          fold.measure([&](Reduction op, const Term& term) { return reduce(step, op, term); });
      if (tiling_.steps == 1) return state.set(own);
      const Value before = state.get();
      state.set(fold.merge(
          [&](Reduction op, const UnaryFunction& f) { return combined(op, f(before), f(own)); }));
    });
    const Value in_warp = merge_lanes(fold, state.get(), std::min(tiling_.lanes, kWarpSize));
    threads::sync_warp(b_);  // What any thread has read may now be written.
    const Value in_block = tiling_.lanes > kWarpSize ? merge_warps(fold, in_warp) : in_warp;
    return tiling_.blocks > 1 ? merge_blocks(fold, in_block) : in_block;
  }

  void store(const std::function<void(const Cell&)>& visit) override {
    sweep([&](const Step& step) {
      for (const Run& run : step.runs) {
        std::vector<Buffer> results;
        for (const Matrix& output : program_.outputs)
          results.push_back(b_.local("result", output.elements.dtype(), {run.length}));
        vectorized(b_, run.length, [&](const Value& e) {
          Cell cell = cell_of(step, run, e);
          cell.store = [&](Output output, const Value& x) {
            results[static_cast<size_t>(output)](e) = x;
          };
          cell.add = [&](ColumnSum sum, const Value& x) {
            sums_.add(static_cast<size_t>(sum), run, e, x);
          };
          visit(cell);
        });
        for (size_t i = 0; i < results.size(); ++i) {
          runs_.visit(program_.outputs[i], run,
                      [&](const Element& element, const Value& e) { element = results[i](e); });
        }
      }
    });
  }

  void once(const Body& body) override {
    b_.when(seat_.lane == 0 && seat_.part == 0 && index_ < program_.count, body);
  }

 private:
  /// A thread's runs, and their elements of each input.
  struct Step {
    std::vector<Run> runs;
    std::vector<Buffer> inputs{};
  };

  Step load(const Value& number, bool only_edges = false) const {
    Step step{runs_.of(number)};
    for (const Matrix& input : program_.inputs) {
      const Buffer held =
          step.inputs.emplace_back(registers_for(b_, tiling_, input.elements.dtype()));
      for (const Run& run : std::span(step.runs).subspan(only_edges ? tiling_.turns : 0)) {
        runs_.visit(input, run, [&](const Element& element, const Value& e) {
          held(run.turn * tiling_.run + e) = element;
        });
      }
    }
    return step;
  }

  /// Calls `move` with each element of a step, in registers and in shared memory.
  void pair_with_stash(const Step& step, const Value& number,
                       const std::function<void(const Element&, const Element&)>& move) const {
    for (size_t i = 0; i < stashes_.size(); ++i) {
      for (const Run& run : std::span(step.runs).first(tiling_.turns)) {
        vectorized(b_, run.length, [&](const Value& e) {
          move(step.inputs[i](run.turn * tiling_.run + e),
               stashes_[i](number * tiling_.turns + run.turn, seat_.thread * tiling_.run + e));
        });
      }
    }
  }

  void sweep(const std::function<void(const Step&)>& body) {
    const bool is_stashed = std::exchange(has_swept_, true) && tiling_.stashes;
    for_each_step(program_, [&](const Value& number) {
      const Step step = held_ && !is_stashed ? *held_ : load(number, is_stashed);
      pair_with_stash(step, number, [&](const Element& held, const Element& kept) {
        is_stashed ? held = kept : kept = held;
      });
      body(step);
    });
  }

  Cell cell_of(const Step& step, const Run& run, const Value& e) const {
    return {run.column + e, [&step, at = run.turn * tiling_.run + e](Input input) {
              return cast(DType::Float32, step.inputs[static_cast<size_t>(input)](at));
            }};
  }

  /// It has no branches, out of which the assembler would move no load.
  Value reduce(const Step& step, Reduction op, const Term& term) const {
    const int parts = term(cell_of(step, step.runs[0], 0)).size();
    const Value nothing = tuple_from(parts, [&](int) { return identity_of(op); });
    const Variable total(b_, nothing);
    for (const Run& run : step.runs) {
      const Variable own(b_, nothing);
      vectorized(b_, run.length, [&](const Value& e) {
        const Value terms = term(cell_of(step, run, e));
        own.set(combined(op, own.get(), terms));
      });
      total.set(combined(op, total.get(), select(run.is_inside, own.get(), nothing)));
    }
    return total.get();
  }

  /// Within each group of so many adjacent lanes, a power of two.
  Value merge_lanes(const Fold& fold, const Value& own, int lanes) const {
    return fold.merge([&](Reduction op, const UnaryFunction& f) {
      const Variable total(b_, f(own));
      for (int bit = 1; bit < lanes; bit *= 2) {
        const Value mine = total.get();
        total.set(combined(op, mine, tuple_from(mine.size(), [&](int i) {
                             return threads::shuffle(b_, mine[i], seat_.thread ^ bit);
                           })));
      }
      return total.get();
    });
  }

  /// Each lane of a warp takes one of so many posts, which are (groups, count, parts).
  Value merge_posts(const Fold& fold, const Buffer& posts, const Value& group, int count) const {
    const int lanes = static_cast<int>(std::bit_ceil<unsigned>(count));
    const Value own = seat_.thread % lanes;
    const Value post = tuple_from(
        fold.empty.size(), [&](int i) { return Value(posts(group, min(own, count - 1), i)); });
    return merge_lanes(fold, select(own < count, post, fold.empty), lanes);
  }

  /// Rounds take turns at two sets of posts, so that one barrier is enough for each.
  Value merge_warps(const Fold& fold, const Value& own) const {
    const int warps = tiling_.lanes / kWarpSize;
    const Buffer posts =
        b_.shared("of_warps", DType::Float32, {2 * tiling_.rows, warps, own.size()});
    const Value group = round_ % 2 * tiling_.rows + seat_.slot;
    b_.when(seat_.lane % kWarpSize == 0, [&] {
      for (int i = 0; i < own.size(); ++i) posts(group, seat_.lane / kWarpSize, i) = own[i];
    });
    threads::sync_block(b_);
    return merge_posts(fold, posts, group, warps);
  }

  Value merge_blocks(const Fold& fold, const Value& own) {
    const Buffer posts = b_.shared("of_blocks", DType::Float32, {2, tiling_.blocks, own.size()});
    if (!std::exchange(has_met_cluster_, true) && program_.column_sums.empty()) await_starts(b_);
    b_.when(seat_.lane < tiling_.blocks, [&] {
      for (int i = 0; i < own.size(); ++i)
        store_in_block(b_, posts(round_ % 2, seat_.part, i), own[i], seat_.lane);
    });
    threads::sync_cluster(b_);
    return merge_posts(fold, posts, round_ % 2, tiling_.blocks);
  }

  const RowProgram& program_;
  Builder& b_;
  const RowTiling& tiling_;
  Seat seat_;
  const ColumnSums& sums_;
  Value index_, round_;
  Runs runs_;
  std::optional<Step> held_;
  std::vector<Buffer> stashes_;
  bool has_swept_ = false, has_met_cluster_ = false;
};

/// A team that takes row after row has too few threads to keep memory busy while they compute.
void prefetch(const RowProgram& program, const Seat& seat, const Value& row) {
  const RowTiling& tiling = program.tiling;
  for (const Matrix& input : program.inputs) {
    const int line = 64 / bytes(internal(input.elements.dtype()));
    for (int first = 0; first < tiling.tile(); first += tiling.lanes * line) {
      const Value column = first + seat.lane * line;
      program.b.when(column < tiling.tile(), [&] {
        program.b.prefetch(input.elements(row, seat.part * tiling.tile() + column));
      });
    }
  }
}

}  // namespace

void write_for_gpu(const RowProgram& program, const std::function<void(Row&)>& body) {
  Builder& b = program.b;
  const RowTiling& tiling = program.tiling;
  const bool stays = !program.column_sums.empty();
  const Value groups = ceildiv(program.count, tiling.rows);
  const Value teams = stays ? program.column_sums[0].shape()[0] : groups;
  const Value parts =
      tiling.kind == RowWork::Map ? ceildiv(program.width, tiling.tile()) : tiling.blocks;
  std::vector<int64_t> cluster;
  if (tiling.blocks > 1) cluster = {tiling.blocks, 1};

  b.cluster_kernel(
      {parts, teams}, cluster, tiling.threads(), [&](const Value& part, const Value& team) {
        const Value thread = threads::index(b);
        const Seat seat{team, part, thread, thread / tiling.lanes, thread % tiling.lanes};
        // Left alone, the assembler may give such a block all the registers, and memory would idle.
        if (!stays && tiling.threads() > 384 && tiling.threads() <= 512) share_sm(b, 2);
        if (tiling.blocks > 1) announce_start(b);
        const auto row_of = [&](const Value& round) {
          return (round * teams + team) * tiling.rows + seat.slot;
        };
        const ColumnSums sums(program, seat, row_of(0));
        const auto take = [&](const Value& round) {
          GpuRow row(program, seat, sums, row_of(round), round);
          if (stays && tiling.steps == 1) prefetch(program, seat, row_of(round + 1));
          body(row);
        };
        if (!stays) return take(0);
        if (tiling.blocks > 1) await_starts(b);
        b.serial(ceildiv(groups - team, max(teams, 1)), take);
        sums.finish();
      });
}

}  // namespace tilewright::ops
