/// Attention in one pass over the keys.

#include "ops/attention/block_mask.h"
#include "ops/attention/forms.h"

namespace tilewright::ops {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// Weights of 8 bits are so many powers of two larger, so that small ones keep their digits.
constexpr int kLift = 8;

/// Hopper keeps about 13 bits of a sum of 8-bit products. So each tile's sum starts anew, for so
/// many columns at a time, and is added to the others in float32.
constexpr int kMostPromotedColumns = 128;

/// A thread holds weights in pairs, and an instruction takes them in fours. So each slot of the
/// instruction has this key, and no weight leaves its thread.
Value key_in(const Value& slot) {
  return slot / 16 * 16 + slot % 4 / 2 * 8 + slot % 16 / 4 * 2 + slot % 2;
}

/// With each comparison turned round. A CPU's loops are fastest where all of theirs hold.
Value opposite(const Value& test) {
  const tw::Expr e = internal(test);
  const auto* op = e.as<tw::Binary>();
  if (!op || (op->op != tw::BinaryOp::And && op->op != tw::BinaryOp::Or)) return !test;
  const Value a = opposite(published(op->a)), b = opposite(published(op->b));
  return op->op == tw::BinaryOp::Or ? a && b : a || b;
}

struct TurnValues {
  int size;

  auto operator<=>(const TurnValues&) const = default;

  Function write() const {
    constexpr int kKeys = 128;
    Builder b("turn_values");
    const Value batch = b.size("batch"), heads = b.size("heads"), keys = b.size("keys");
    const Buffer V = strided(b, "V", DType::UInt8, {batch, heads, keys, size});
    const Buffer Turned = strided(b, "Turned", DType::UInt8, {batch, heads, size, b.size("slots")});
    b.kernel({ceildiv(keys, kKeys), heads, batch}, 256,
             [&](const Value& block, const Value& h, const Value& sequence) {
               const Buffer v = b.shared("v", DType::UInt8, {kKeys, size});
               b.copy(V(sequence, h, block * kKeys, 0), v);
               b.parallel({size, kKeys}, [&](const Value& i, const Value& slot) {
                 Turned(sequence, h, i, block * kKeys + slot) = v(key_in(slot), i);
               });
             });
    return b.finish();
  }
};

/// Finds the exponent of a score's weight, to base 2, from its distance to its row's top.
///
/// Beside tensor cores there is time for only one FMA. The rounding of `top * gain` is common to a
/// row, and so cancels. To keep it from overflowing a weight, the gain is lowered until that
/// product is below 2^27. Neighbouring floats are then still 8 apart, so only the row's greatest
/// scores count, as they should. Weights of 8 bits have less room, and their scores fewer digits.
struct Exponents {
  Value gain;
  bool is_fused;
  int lift;

  Value of(const Value& score, const Value& top) const {
    if (!is_fused) return (score - top) * gain;
    // A power of two that takes `top` to between 2 and 4. A comparison here would cost 3%.
    const Value inverse = reinterpret(DType::Float32, ~reinterpret(DType::Int32, top) & 0x7F800000);
    const Value lowered = min(gain, inverse * (lift ? 0x1p18 : 0x1p25));
    return score * lowered - (lift ? top * lowered - lift : top * lowered);
  }

  /// What a row remembers of its top until the next step. The bound also keeps the product rounded.
  Value level(const Value& top) const { return is_fused ? max(top * gain, kLowest) : top; }

  /// How exponents change when the level rises.
  Value fall(const Value& level, const Value& higher) const {
    return is_fused ? level - higher : (level - higher) * gain;
  }
};

struct ForwardTensors {
  ForwardTensors(Builder& b, const Forward& form)
      : batch(b.size("batch")),
        heads(b.size("heads")),
        kv_heads(b.size("kv_heads")),
        q_rows(b.size("m")),
        k_rows(form.pages ? form.pages->page_size : b.size("n")),
        k_batch(form.pages ? b.size("pages") : batch),
        Q(strided(b, "Q", form.dtype, {batch, heads, q_rows, form.size})),
        K(strided(b, "K", form.stored_dtype, {k_batch, kv_heads, k_rows, form.size})),
        V(strided(b, "V", form.stored_dtype,
                  form.has_turned_values ? Values{batch, kv_heads, form.value_size, b.size("slots")}
                                         : Values{k_batch, kv_heads, k_rows, form.value_size})),
        Out(strided(b, "Out", form.out_dtype, {batch, heads, q_rows, form.value_size})),
        Lse(b.tensor("Lse", DType::Float32, {batch, heads, q_rows})),
        Plan(declare_plan(b)),
        Lists(declare_lists(b)),
        table(form.pages ? std::optional(PageTable(b, *form.pages)) : std::nullopt),
        most_left_alone(form.pages ? b.scalar("most_left_alone", DType::Int32) : 0),
        scores(b, form.scores) {}

  Value batch, heads, kv_heads, q_rows, k_rows, k_batch;
  Buffer Q, K, V, Out, Lse, Plan, Lists;
  std::optional<PageTable> table;
  Value most_left_alone;
  Scores scores;
};

/// One tile of queries, and the state of their attention over the keys so far.
class Block {
 public:
  Block(Builder& b, const Forward& form, const ForwardTensors& t, const Value& block,
        const Value& h, const Value& batch)
      : b_(b),
        form_(form),
        t_(t),
        m_(form.tiles.queries),
        n_(form.tiles.keys),
        size_(static_cast<int>(tw::round_up(form.size, form.tiles.unit))),
        value_size_(static_cast<int>(tw::round_up(form.value_size, form.tiles.unit))),
        block_(block),
        batch_(batch),
        h_(h),
        g_(b.let("kv_head", h / (t.heads / t.kv_heads))),
        place_(find_place()),
        queries_{place_.first, m_},
        head_(t.scores, {place_.sequence, h, g_, place_.length, place_.other_length,
                         form.pages ? place_.other_length - place_.length : 0}),
        exponents_{head_.factor() * log2e, form.is_on_gpu && form.dtype != DType::Float32,
                   form.has_turned_values ? kLift : 0},
        q_(b.shared("q", form.dtype, {m_, size_})),
        k_(b.shared("k", form.stored_dtype, {n_, size_})),
        v_(b.shared("v", form.stored_dtype,
                    form.has_turned_values ? Values{value_size_, n_} : Values{n_, value_size_})),
        scores_(b.fragment("scores", DType::Float32, {m_, n_})),
        weights_(b.fragment("weights", weight_dtype(), {m_, n_})),
        top_(b.fragment("top", DType::Float32, {m_})),
        shrink_(b.fragment("shrink", DType::Float32, {m_})),
        total_(b.fragment("total", DType::Float32, {m_})),
        factor_(shares_factors() ? b.shared("factor", DType::Float32, {m_}) : shrink_) {
    const bool is_cut = form.has_turned_values && value_size_ > kMostPromotedColumns;
    columns_ = is_cut ? value_size_ / 2 : value_size_;
    for (int first = 0; first < value_size_; first += columns_)
      sums_.push_back(b.fragment("out", DType::Float32, {m_, columns_}));
    if (t.table)
      pages_.emplace(*t.table, place_.sequence, tokens_seen(t.scores, keys(), place_.length));
  }

  void write() {
    b_.copy(t_.Q(batch_, h_, place_.start + place_.first, 0), q_);
    for (const Buffer& sums : sums_) b_.fill(sums, 0);
    b_.fill(total_, form_.is_packed ? select(keys() < 0, kNan, 0.0) : 0.0);
    b_.fill(top_, kLowest);
    b_.copy(top_, shrink_);
    if (form_.is_listed) {
      go_through_list();
    } else {
      const auto [begin, end] = head_.tiles_of_keys(queries_, n_);
      const Value steps =
          form_.is_packed ? select(place_.first < place_.length, end - begin, 0) : end - begin;
      if (pages_) {
        go_through_pages(end, steps);
      } else if (form_.is_packed) {
        go_through_sequence(end, steps);
      } else if (form_.reads_in_place) {
        go_through_whole_tiles(end, steps);
      } else {
        go_through_range(end, steps);
      }
    }
    store();
  }

 private:
  using Stray = std::function<Value(const Value& key)>;

  const Value& keys() const { return place_.other_length; }

  /// Without tensor cores, other threads hold a row of the sums than hold that of the scores.
  bool shares_factors() const { return form_.dtype == DType::Float32; }

  DType weight_dtype() const {
    if (form_.has_turned_values) return DType::Float8E4M3;
    return is_8_bit(form_.dtype) ? DType::Float16 : form_.dtype;
  }

  TilePlace find_place() const {
    const TilePlace p = form_.place(t_.Plan, block_, batch_, m_, t_.q_rows, t_.k_rows);
    if (!t_.table) return p;
    const Value is_sequence = p.other_length > 0;
    return {p.sequence, p.first,
            p.start,    select(is_sequence && p.length <= t_.most_left_alone, 0, p.length),
            0,          select(is_sequence, t_.table->length_of(p.sequence), p.other_length)};
  }

  Value may_hide(const Value& key) const { return head_.may_hide(queries_, {key, n_}); }

  /// The ragged tile goes first, so that the others need no test for it.
  void go_through_range(const Value& end, const Value& steps) {
    b_.pipelined(steps, form_.tiles.stages, [&](const Value& step) {
      const Value own = b_.let("key", (end - 1 - step) * n_), is_last = step == 0;
      meet(own, (is_last && own + n_ > keys()) || may_hide(own),
           [&](const Value& key) { return is_last && key >= keys(); });
    });
  }

  /// A ragged tile would have to be copied, so it moves back if it can.
  void go_through_whole_tiles(const Value& end, const Value& steps) {
    b_.pipelined(steps, form_.tiles.stages, [&](const Value& step) {
      const Value own = (end - 1 - step) * n_, first = b_.let("key", max(min(own, keys() - n_), 0));
      meet(first, own + n_ > keys() || may_hide(first),
           [&](const Value& key) { return key < own || key >= keys(); });
    });
  }

  /// A ragged tile moves back, so as to hold none of a neighbour's keys.
  void go_through_sequence(const Value& end, const Value& steps) {
    b_.when(steps > 0 && keys() < n_, [&] { meet_last(0); });
    b_.pipelined(select(keys() < n_, 0, steps), form_.tiles.stages, [&](const Value& step) {
      const Value own = (end - 1 - step) * n_, first = b_.let("key", min(own, keys() - n_));
      meet(first, own + n_ > keys() || may_hide(first),
           [&](const Value& key) { return key < own; });
    });
  }

  void go_through_pages(const Value& end, const Value& steps) {
    const Value ragged = cast(DType::Int32, steps > 0 && end * n_ > keys());
    b_.when(ragged != 0, [&] { meet_last((end - 1) * n_); });
    b_.pipelined(steps - ragged, form_.tiles.stages, [&](const Value& step) {
      const Value own = b_.let("key", (end - ragged - 1 - step) * n_);
      meet(own, may_hide(own), [](const Value&) { return false; });
    });
    b_.when(place_.first < place_.length && keys() >= 0, [&] {
      const Value is_valid =
          pages_->check({(end - steps) * n_, end * n_}, t_.k_batch, form_.tiles.threads);
      b_.when(!is_valid, [&] { b_.fill(total_, kNan); });
    });
  }

  void go_through_list() {
    const TileList list(t_.Lists, batch_, h_, block_);
    b_.pipelined(list.length(), form_.tiles.stages, [&](const Value& step) {
      const auto [tile, is_cut] = list.at(step);
      meet(tile * n_, is_cut, [&](const Value& key) { return key >= keys(); });
    });
  }

  void meet_last(const Value& first) {
    meet(
        first, true, [&](const Value& key) { return key >= keys(); }, true);
  }

  /// A tile of keys or values, in the dtype of its GEMM.
  Buffer load(const Buffer& From, const Value& first, const Buffer& tile, DType dtype) {
    if (pages_) {
      pages_->load({first, n_}, tile, [&](const Value& page, const Value& slot, const Value& j) {
        return From(page, g_, slot, j);
      });
    } else {
      b_.copy(From(batch_, g_, place_.other_start + first, 0), tile);
    }
    return in_dtype(b_, tile, dtype);
  }

  /// Takes in the tile of keys from `first` on. If it `is_cut`, some scores are hidden or stray.
  void meet(const Value& first, const Value& is_cut, const Stray& is_stray, bool trims = false) {
    const Buffer k = load(t_.K, first, k_, form_.dtype);
    // In a packed sequence a box could start anywhere, which TMA does not allow.
    const Head head = form_.is_packed ? head_ : head_.with_boxes(queries_, {first, n_}, Mods::Key);
    b_.gemm(q_, k, scores_, {.transpose_b = true, .clear = true});
    if (head.changes_products()) {
      b_.parallel({m_, n_}, [&](const Value& i, const Value& j) {
        scores_(i, j) = head.score(scores_(i, j), place_.first + i, first + j);
      });
    }
    b_.when(is_cut, [&] {
      b_.parallel({m_, n_}, [&](const Value& i, const Value& j) {
        const Value is_hidden = is_stray(first + j) || head.hides(place_.first + i, first + j);
        if (form_.is_on_gpu) return b_.when(is_hidden, [&] { scores_(i, j) = -kInfinity; });
        scores_(i, j) = select(opposite(is_hidden), b_.let("score", scores_(i, j)), -kInfinity);
      });
    });

    b_.reduce(Reduction::Max, scores_, top_, {.accumulate = true});
    b_.parallel({m_}, [&](const Value& i) {
      shrink_(i) = exp2(exponents_.fall(shrink_(i), exponents_.level(top_(i))));
      total_(i) *= shrink_(i);
    });
    b_.parallel({m_, n_}, [&](const Value& i, const Value& j) {
      scores_(i, j) = exp2(exponents_.of(scores_(i, j), top_(i)));
    });
    b_.reduce(Reduction::Sum, scores_, total_, {.accumulate = true});
    if (form_.scores.drops) {
      b_.parallel({m_, n_}, [&](const Value& i, const Value& j) {
        scores_(i, j) = head.if_kept(scores_(i, j), place_.first + i, first + j);
      });
    }
    form_.has_turned_values ? add_turned_values(first) : add_values(first, trims);
  }

  /// There are no registers for a fragment of their own.
  void remember_levels() {
    b_.parallel({m_}, [&](const Value& i) { shrink_(i) = exponents_.level(top_(i)); });
  }

  void add_values(const Value& first, bool trims) {
    const Buffer& sums = sums_.front();
    if (shares_factors()) b_.copy(shrink_, factor_);
    b_.parallel(sums.shape(), [&](const Value& i, const Value& j) { sums(i, j) *= factor_(i); });
    remember_levels();
    b_.copy(scores_, weights_);
    const Buffer v = load(t_.V, first, v_, weight_dtype());
    if (trims) clear_from(b_, keys() - first, {v});
    b_.gemm(weights_, v, sums);
  }

  void add_turned_values(const Value& first) {
    b_.parallel({m_, n_}, [&](const Value& i, const Value& slot) {
      weights_(i, slot) = scores_(i, key_in(slot));
    });
    b_.copy(t_.V(batch_, g_, 0, first), v_);
    const Buffer part = b_.fragment("part", DType::Float32, {m_, columns_});
    for (int slice = 0; slice < std::ssize(sums_); ++slice) {
      const Buffer& sums = sums_[slice];
      b_.gemm(weights_, v_.slice({{slice * columns_, (slice + 1) * columns_}, {}}), part,
              {.transpose_b = true, .clear = true});
      b_.parallel(sums.shape(), [&](const Value& i, const Value& j) {
        sums(i, j) = sums(i, j) * shrink_(i) + part(i, j);
      });
    }
    remember_levels();
  }

  void store() {
    const Value row = place_.start + place_.first, rows = place_.length - place_.first;
    b_.parallel({m_}, [&](const Value& i) {
      const Value top = top_(i) * head_.factor();
      const auto [gain, lse] =
          head_.finish(exponents_.lift ? top - exponents_.lift * ln2 : top, total_(i));
      shrink_(i) = gain;
      if (form_.saves) b_.when(i < rows, [&, lse = lse] { t_.Lse(batch_, h_, row + i) = lse; });
    });
    if (shares_factors()) b_.copy(shrink_, factor_);
    for (int slice = 0; slice < std::ssize(sums_); ++slice) {
      b_.parallel({m_, columns_}, [&](const Value& i, const Value& j) {
        b_.when(form_.is_packed ? i < rows : true, [&] {
          t_.Out(batch_, h_, row + i, slice * columns_ + j) = sums_[slice](i, j) * factor_(i);
        });
      });
    }
  }

  Builder& b_;
  const Forward& form_;
  const ForwardTensors& t_;
  int m_, n_, size_, value_size_, columns_;
  Value block_, batch_, h_, g_;
  TilePlace place_;
  Span queries_;
  Head head_;
  Exponents exponents_;
  Buffer q_, k_, v_, scores_, weights_, top_, shrink_, total_, factor_;
  std::vector<Buffer> sums_;
  std::optional<Pages> pages_;
};

}  // namespace

Function Forward::write() const {
  Builder b("attention");
  const ForwardTensors t(b, *this);
  const Value count = tiles.is_paired ? ceildiv(t.q_rows, 2 * tiles.queries) * 2
                                      : blocks(t.Plan, tiles.queries, t.q_rows);
  kernel(b, {count, t.heads, t.batch}, tiles.threads,
         [&](const Value& block, const Value& h, const Value& batch) {
           Block(b, *this, t, block, h, batch).write();
         });
  return b.finish();
}

Tensor turned_values(Call& call, const Tensor& v) {
  Tensor bytes = v;
  bytes.dtype = tw::DType::U8;
  Tensor turned = call.temporary(
      bytes.dtype, {extent(v, 0), extent(v, 1), extent(v, 3), tw::round_up(extent(v, 2), 128)});
  call.run(TurnValues{static_cast<int>(extent(v, 3))}, bytes, turned);
  turned.dtype = v.dtype;
  return turned;
}

}  // namespace tilewright::ops
