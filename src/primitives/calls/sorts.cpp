/// Sorting, and top-k.

#include <algorithm>
#include <bit>

#include "primitives/calls/boundaries.h"
#include "primitives/calls/primitives.h"
#include "primitives/device/algorithms.h"
#include "primitives/parts/order.h"
#include "support/integer.h"

namespace tw::primitives {
namespace {

/// An input as rows along its last axis.
struct Matrix {
  Matrix(Job& job, const Job::Input& input)
      : length(input.shape->back()),
        count(input.size() / length),
        length_symbol(job.fixed(count == 1) ? job.size(length) : job.stride(length)),
        count_symbol(job.size(count)) {}

  Rows of(const Items& items) const {
    return {items, count == 1 ? i64(1) : count_symbol(), length_symbol()};
  }

  Items places(const Items& items) const {
    return generated(items.length, DType::I64,
                     [this](const Expr& i) { return count == 1 ? i : i % length_symbol(); });
  }

  /// How blocks can sort these rows by themselves, if they can. Few sizes get a kernel of their
  /// own.
  std::optional<ShortSort> short_sort(Job& job, const Types& types, bool numbered) const {
    const int64_t most =
        line_capacity(job.tuning(), joined(types, Types(numbered ? 1 : 0, DType::I32)));
    if (job.fixed(length > most)) return std::nullopt;
    int64_t capacity = most;
    while (count > 1 && capacity / 4 >= std::max<int64_t>(length, 16)) capacity /= 4;
    return ShortSort{nullptr, {}, job.fixed(capacity), most / capacity, numbered};
  }

  int64_t length, count;
  Job::Scalar length_symbol, count_symbol;
};

/// A sort of any length. Rows and segments are sorted as one sequence, with their numbers as the
/// first keys.
class LongSort {
 public:
  /// The items are of `types`, and `keys` describes their first parts. Without segments, they
  /// are 1.
  LongSort(Job& job, const Types& types, std::vector<Digits::Key> keys, bool compares,
           int64_t length, int64_t segments)
      : keys_(std::move(keys)),
        number_bits_(job.fixed(
            round_up(std::bit_width(static_cast<uint64_t>(segments - 1)), Digits::kBits))),
        is_long_(job.fixed(length >= job.tuning().radix_wide_from)),
        passes_(job.scalar(
            "passes", DType::I32,
            int64_t{compares ? merge_passes(job.tuning(), joined(number_types(), types), length)
                             : 0})) {}

  Types number_types() const {
    return Types(number_bits_ > 0 ? 1 : 0, number_bits_ > 32 ? DType::U64 : DType::U32);
  }

  /// `less` is there if the sort compares.
  void run(Program& p, Items items, const std::function<Expr(const Expr&)>& segment_of, Less less,
           Columns sorted) const {
    std::vector<Digits::Key> keys = keys_;
    if (number_bits_ > 0) {
      items = zipped(generated(items.length, number_types()[0], segment_of), items);
      sorted.buffers =
          joined(p.scratch("segments", number_types(), items.length).buffers, sorted.buffers);
      keys.insert(keys.begin(), {static_cast<int>(number_bits_), false});
      if (less) {
        less = [within = less](const Tuple& a, const Tuple& b) {
          return either(lt(a[0], b[0]), both(eq(a[0], b[0]), within(drop(a, 1), drop(b, 1))));
        };
      }
    }
    if (less) return merge_sort(p, items, less, passes_(), sorted);
    algorithms(p).radix_sort(p, items, Digits(keys), is_long_, sorted);
  }

 private:
  std::vector<Digits::Key> keys_;
  int64_t number_bits_;
  bool is_long_;
  Job::Scalar passes_;
};

std::vector<Digits::Key> radix_keys(Job& job, const Types& types, const SortRequest& request) {
  std::vector<Digits::Key> keys;
  for (const DType type : types) keys.push_back({key_bits(type), request.descending});
  if (!job.fixed(request.bits.has_value())) return keys;
  if (request.less || types.size() != 1 || !is_integer(types[0]))
    job.refuse<ArgumentTypeError>("'bits' is for integer keys without 'less'");
  if (*request.bits < 1 || *request.bits > keys[0].bits)
    job.refuse("'bits' is ", *request.bits, ", but must be from 1 to ", keys[0].bits);
  keys[0].bits = static_cast<int>(job.fixed(*request.bits));
  return keys;
}

/// The same keys, of which any that needs more bits is reported when it is read.
Items within_bits(Program& p, const Items& keys, int bits) {
  return {keys.length, keys.types, [&p, keys, bits](const Expr& i) {
            const Tuple key = p.let("key", keys.at(i));
            const Expr word = cast(DType::U64, key[0]);
            p.require(eq(word >> bits, 0),
                      cat("a key is negative, or has more than 'bits'=", bits));
            return key;
          }};
}

/// For each item, how many offsets are at or before it.
Columns number_segments(Program& p, const Items& offsets, const Expr& length, DType type) {
  Columns numbers = p.scratch("numbers", {type}, length);
  p.visit(offsets.length, [&](const Expr& i) { require_rise(p, offsets, i, length); });
  p.visit(length, [&](const Expr& i) {
    p.store(numbers, i, {bisect(p, i64(0), offsets.length, [&](const Expr& k) {
              return le(offset_at(p, offsets, k, length), i);
            })});
  });
  return numbers;
}

}  // namespace

void sort(Caller& caller, const Sequence& keys, const SortRequest& request) {
  Job job(request.gives_indices ? "argsort" : request.values ? "sort_pairs" : "sort", caller);
  const Job::Input leader =
      job.input(request.values ? "keys" : "x", keys,
                {.has_rows = request.offsets == nullptr, .companion = request.values});
  std::optional<Job::Input> values, cuts;
  std::optional<Lambda> function;
  if (request.values) values = job.beside(leader, "values", *request.values);
  if (job.fixed(request.offsets != nullptr)) cuts = offsets_for(job, *request.offsets);
  if (job.fixed(static_cast<bool>(request.less)))
    function = job.trace_test("'less'", request.less, {leader.types, leader.types});
  const bool descending = job.fixed(request.descending);
  const std::vector<Digits::Key> digits = radix_keys(job, leader.types, request);

  const Types riders = request.gives_indices ? Types{DType::I64} : values ? values->types : Types();
  std::vector results{job.output(0, values ? "out[0]" : "out",
                                 request.gives_indices ? riders : leader.types, *leader.shape)};
  if (values) results.push_back(job.output(1, "out[1]", riders, *leader.shape));
  if (leader.size() == 0) return;
  const Matrix matrix(job, leader);

  const auto given = [&](Program& p) {
    const bool is_bounded = request.bits && *request.bits < key_bits(leader.types[0]);
    const Items own = is_bounded ? within_bits(p, leader(p), digits[0].bits) : leader(p);
    return values ? zipped(own, (*values)(p)) : own;
  };
  const auto out = [&] {
    return Columns{
        joined(results[0]().buffers, values ? results[1]().buffers : std::vector<Buffer>())};
  };
  const auto order = [&](Program& p) {
    const Less own = [&](const Tuple& a, const Tuple& b) { return (*function)(p, {a, b})[0]; };
    return order_by(leader.types.size(), function ? own : nullptr, descending);
  };
  if (auto how = cuts ? std::nullopt
                      : matrix.short_sort(job, joined(leader.types, values ? riders : Types()),
                                          request.gives_indices)) {
    return job.run([&](Program& p) {
      const Rows rows = matrix.of(given(p));
      how->less = order(p);
      how->keep = rows.length;
      how->is_wary = function.has_value();
      sort_short_rows(p, rows, *how, [&](const Expr& row, const Expr& i, const Tuple& item) {
        p.store(out(), row * rows.length + i, request.gives_indices ? Tuple{item.back()} : item);
      });
    });
  }

  const LongSort sorter(job, joined(leader.types, riders), digits, function.has_value(),
                        leader.size(), cuts ? cuts->size() + 1 : matrix.count);
  job.run([&](Program& p) {
    Items items = given(p);
    Columns sorted = out();
    if (request.gives_indices) {
      items = zipped(items, matrix.places(items));
      sorted.buffers =
          joined(p.scratch("keys", leader.types, items.length).buffers, sorted.buffers);
    }
    const Columns numbers =
        cuts ? number_segments(p, (*cuts)(p), items.length, sorter.number_types()[0]) : Columns();
    const auto segment_of = [&](const Expr& i) {
      return cuts ? numbers.at(i) : i / matrix.length_symbol();
    };
    sorter.run(p, items, segment_of, function ? order(p) : nullptr, sorted);
  });
}

void top_k(Caller& caller, const Sequence& x, int64_t k, bool largest) {
  Job job("top_k", caller);
  const Job::Input items = job.numbers("x", x, {.has_rows = true});
  Shape shape = *items.shape;
  if (k < 0 || k > shape.back())
    job.refuse("'k' is ", k, ", but must be from 0 to the length of a row, ", shape.back());
  shape.back() = k;
  const Job::Output values = job.output(0, "out[0]", items.types, shape);
  const Job::Output indices = job.output(1, "out[1]", {DType::I64}, shape);
  if (values.size == 0) return;
  const Matrix matrix(job, items);
  const Job::Scalar kept = job.size(k);
  job.fixed(largest);
  const auto write = [&](Program& p, const Expr& row, const Expr& i, const Tuple& item) {
    p.store({joined(values().buffers, indices().buffers)}, row * kept() + i, item);
  };

  if (auto how = matrix.short_sort(job, items.types, true)) {
    return job.run([&](Program& p) {
      how->less = order_by(1, nullptr, largest);
      how->keep = kept();
      sort_short_rows(p, matrix.of(items(p)), *how, std::bind_front(write, std::ref(p)));
    });
  }
  const auto plan = Tournament::plan(job.tuning(), items.types[0], matrix.length, k);
  if (job.fixed(plan.has_value())) {
    job.fixed(std::array{plan->most_kept, plan->group, plan->levels, plan->finalists,
                         int64_t{plan->has_long_rows}});
    return job.run([&](Program& p) {
      const Rows rows = matrix.of(items(p));
      play_tournament(
          p, rows, *plan, kept(), largest, [&](const Expr& row, const Expr& i, const Tuple& place) {
            write(p, row, i, joined(rows.items.at(row * rows.length + place[0]), place));
          });
    });
  }

  const Types pair{items.types[0], DType::I64};
  const LongSort sorter(job, pair, {{key_bits(pair[0]), largest}}, false, items.size(),
                        matrix.count);
  job.run([&](Program& p) {
    const Rows rows = matrix.of(items(p));
    const Columns sorted = p.scratch("sorted", pair, items.count());
    sorter.run(
        p, zipped(rows.items, matrix.places(rows.items)),
        [&](const Expr& i) { return i / rows.length; }, nullptr, sorted);
    p.visit(rows.count * kept(), [&](const Expr& i) {
      const Expr row = p.let("row", i / kept());
      write(p, row, i - row * kept(), sorted[row * rows.length + i - row * kept()]);
    });
  });
}

}  // namespace tw::primitives
