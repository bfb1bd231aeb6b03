#include "ops/attention/decoding.h"

#include <numeric>
#include "ops/attention/sequences.h"

namespace tilewright::ops {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

class Writer {
 public:
  Writer(Builder& b, const Decode& form)
      : b_(b),
        form_(form),
        group_(form.heads / form.kv_heads),
        tokens_(b.size("tokens")),
        pages_(b.size("pages")),
        Q(strided(b, "Q", form.dtype, {tokens_, form.heads, form.size})),
        K(declare_cache("K")),
        V(declare_cache("V")),
        Out(strided(b, "Out", form.dtype, {tokens_, form.heads, form.value_size})),
        Parts(strided(
            b, "Parts", DType::Float32,
            {b.size("slots"), form.kv_heads, b.size("rows"), form.value_size + Decode::kMargin})),
        table_(b, form.pages),
        division_(b, form.division, table_),
        scores_(b, form.scores),
        most_rows_(form.has_one_query ? group_ : division_.most_queries() * group_) {}

  void write() const {
    division_.lay_out(scores_);
    const Value across = ceildiv(most_rows_, form_.tiles.rows);
    b_.kernel(joined({across * form_.kv_heads}, division_.grid()), form_.tiles.threads,
              [&](const Value& block, const Value& x, const Value& y) {
                const Value kv_head = b_.let("kv_head", block / across);
                const Value first = b_.let("first", block % across * form_.tiles.rows);
                division_.for_each_part(scores_, x, y, [&](const Sequence& s, const Part& part) {
                  attend({s, kv_head, first}, part);
                });
              });
    if (form_.division.sharing != Sharing::None) merge();
  }

 private:
  /// Some rows of a sequence, for one head of keys.
  struct Rows {
    const Sequence& sequence;
    Value kv_head, first;
  };

  Buffer declare_cache(const std::string& name) const {
    return strided(b_, name, form_.stored_dtype,
                   {pages_, form_.kv_heads, form_.pages.page_size, form_.size});
  }

  Value query_of(const Rows& rows, const Value& i) const {
    return form_.has_one_query ? 0 : (rows.first + i) / group_;
  }

  Value head_number(const Rows& rows, const Value& i) const {
    return rows.kv_head * group_ + rows.first + i - query_of(rows, i) * group_;
  }

  Value has_row(const Rows& rows, const Value& i) const {
    return rows.first + i < (form_.has_one_query ? group_ : rows.sequence.queries * group_);
  }

  Element element(const Buffer& Of, const Rows& rows, const Value& i, const Value& j) const {
    return Of(rows.sequence.first_query + query_of(rows, i), head_number(rows, i), j);
  }

  Head head_of(const Rows& rows, const Value& i) const {
    const Sequence& s = rows.sequence;
    return {scores_,
            {s.number, head_number(rows, i), rows.kv_head, s.queries, s.tokens.end,
             s.tokens.end - s.queries}};
  }

  Buffer load_queries(const Rows& rows, int first_column, int columns) const {
    const Buffer q = b_.shared("q", form_.dtype, {form_.tiles.rows, columns});
    b_.parallel(q.shape(), [&](const Value& i, const Value& j) {
      q(i, j) = element(Q, rows, i, first_column + j);
    });
    return q;
  }

  /// Without tensor cores, or where warps cannot share both alike, the two GEMMs lay their rows out
  /// apart.
  void rescale(const Buffer& sums, const Buffer& factors) const {
    const bool shares = form_.dtype == DType::Float32 || form_.value_size % 64 != 0;
    const Buffer held = shares ? b_.shared("factors", DType::Float32, factors.shape()) : factors;
    if (shares) b_.copy(factors, held);
    b_.parallel(sums.shape(), [&](const Value& i, const Value& j) { sums(i, j) *= held(i); });
  }

  void attend(const Rows& rows, const Part& part) const {
    const Sequence& s = rows.sequence;
    const auto [m, n, stages, threads] = form_.tiles;
    const int size = form_.value_size, rest = form_.size - size;
    const Buffer scores = b_.fragment("scores", DType::Float32, {m, n});
    const Buffer weights = m == 64 && threads == 128 ? b_.fragment("weights", form_.dtype, {m, n})
                                                     : b_.shared("weights", form_.dtype, {m, n});
    const Buffer sums = b_.fragment("sums", DType::Float32, {m, size});
    const Buffer top = b_.fragment("top", DType::Float32, {m});
    const Buffer shrink = b_.fragment("shrink", DType::Float32, {m});
    // Columns are summed only at the end, which spares the threads a meeting in each step.
    const Buffer totals = b_.fragment("totals", DType::Float32, {m, n});
    b_.fill(sums, 0);
    b_.fill(totals, 0);
    b_.fill(top, kLowest);

    const Pages pages(table_, s.number, s.tokens);
    const Range tokens{(s.first_step + part.steps.begin) * n, (s.first_step + part.steps.end) * n};
    const Value steps = ceildiv(min(tokens.end, s.tokens.end) - tokens.begin, n);
    const Buffer q = load_queries(rows, 0, size);
    const std::optional<Buffer> q_rest =
        form_.is_latent ? std::optional(load_queries(rows, size, rest)) : std::nullopt;
    const auto check = [&] { return pages.check(tokens, pages_, form_.tiles.threads); };
    // A producer has the first tiles under way meanwhile.
    const std::optional<Value> is_valid =
        form_.pages.has_strays(n) ? std::optional(check()) : std::nullopt;

    b_.pipelined(steps, stages, [&, m = m, n = n](const Value& step) {
      const Span keys{b_.let("key", tokens.begin + step * n), n};
      const auto load = [&](const Buffer& From, int first_column, int columns) {
        const Buffer tile = b_.shared("stored", form_.stored_dtype, {n, columns});
        pages.load(keys, tile, [&](const Value& page, const Value& slot, const Value& j) {
          return From(page, rows.kv_head, slot, first_column + j);
        });
        return tile;
      };
      const Buffer stored_k = load(K, 0, size);
      const Buffer second = form_.is_latent ? load(K, size, rest) : load(V, 0, size);
      const Buffer k = in_dtype(b_, stored_k, form_.dtype);
      b_.gemm(q, k, scores, {.transpose_b = true, .clear = true});
      if (q_rest)
        b_.gemm(*q_rest, in_dtype(b_, second, form_.dtype), scores, {.transpose_b = true});
      b_.parallel({m, n}, [&](const Value& i, const Value& j) {
        const Head head = head_of(rows, i);
        const Value query = query_of(rows, i), key = keys.first + j;
        scores(i, j) = select(key >= s.tokens.end || head.hides(query, key), -kInfinity,
                              head.score(scores(i, j), query, key) * (head.factor() * log2e));
      });
      b_.copy(top, shrink);
      b_.reduce(Reduction::Max, scores, top, {.accumulate = true});
      b_.parallel({m}, [&](const Value& i) { shrink(i) = exp2(shrink(i) - top(i)); });
      b_.parallel({m, n}, [&](const Value& i, const Value& j) {
        scores(i, j) = exp2(scores(i, j) - top(i));
        totals(i, j) = totals(i, j) * shrink(i) + scores(i, j);
      });
      b_.copy(scores, weights);
      rescale(sums, shrink);
      const Buffer v = form_.is_latent ? k : in_dtype(b_, second, form_.dtype);
      if (form_.pages.has_strays(n)) clear_from(b_, s.tokens.end - keys.first, {v});
      b_.gemm(weights, v, sums);
    });

    const Value is_right = is_valid ? *is_valid : check();
    const Buffer total = b_.fragment("total", DType::Float32, {m});
    b_.reduce(Reduction::Sum, totals, total);
    b_.parallel({m}, [&](const Value& i) { total(i) = select(is_right, total(i), kNan); });
    b_.when_else(
        part.is_whole, [&] { store_result(rows, sums, top, total, q); },
        [&] { store_part(rows, part.slot, sums, top, total); });
  }

  /// It passes through `spare`, a shared tile of its shape, so that the stores are wide.
  void store_result(const Rows& rows, const Buffer& sums, const Buffer& top, const Buffer& total,
                    const Buffer& spare) const {
    b_.parallel(total.shape(), [&](const Value& i) {
      total(i) = head_of(rows, i).finish(top(i) * ln2, total(i)).first;
    });
    rescale(sums, total);
    b_.copy(sums, spare);
    b_.parallel(sums.shape(), [&](const Value& i, const Value& j) {
      b_.when(has_row(rows, i), [&] { element(Out, rows, i, j) = spare(i, j); });
    });
  }

  void store_part(const Rows& rows, const Value& slot, const Buffer& sums, const Buffer& top,
                  const Buffer& total) const {
    if (form_.division.sharing == Sharing::None) return;
    const auto store = [&](const Value& i, const Value& j, const Value& x) {
      b_.when(has_row(rows, i), [&] { Parts(slot, rows.kv_head, rows.first + i, j) = x; });
    };
    b_.parallel(sums.shape(), [&](const Value& i, const Value& j) { store(i, j, sums(i, j)); });
    b_.parallel(top.shape(), [&](const Value& i) {
      store(i, form_.value_size, top(i));
      store(i, form_.value_size + 1, total(i));
    });
  }

  /// Each thread goes through the parts of its own elements, with the loads of several under way.
  void merge() const {
    const int size = form_.value_size, columns = std::min(size, 128);
    const int height = form_.has_many_parts ? 1 : 4, depth = form_.has_many_parts ? 16 : 4;
    const Value down = ceildiv(most_rows_, height);
    const Values grid{ceildiv(size, columns), down * form_.kv_heads, division_.most_cut()};
    b_.kernel(grid, 128, [&](const Value& strip, const Value& block, const Value& which) {
      division_.if_cut(scores_, which, [&](const Sequence& s, const Range& slots) {
        const Rows rows{s, b_.let("kv_head", block / down), b_.let("first", block % down * height)};
        const Buffer sums = b_.fragment("sums", DType::Float32, {height, columns});
        const Buffer top = b_.fragment("top", DType::Float32, {height, columns});
        const Buffer total = b_.fragment("total", DType::Float32, {height, columns});
        b_.fill(sums, 0);
        b_.fill(top, kLowest);
        b_.fill(total, 0);
        b_.serial(slots.begin, slots.end, depth, [&](const Value& first) {
          b_.parallel(sums.shape(), [&](const Value& i, const Value& j) {
            const auto read = [&](int part, const Value& column) -> Value {
              return Parts(min(first + part, slots.end - 1), rows.kv_head, rows.first + i, column);
            };
            Values tops{top(i, j)}, totals{total(i, j)}, terms{sums(i, j)};
            for (int part = 0; part < depth; ++part) {
              tops.push_back(select(first + part < slots.end, read(part, size), -kInfinity));
              totals.push_back(read(part, size + 1));
              terms.push_back(read(part, strip * columns + j));
            }
            const Value highest =
                b_.let("highest",
                       std::accumulate(tops.begin() + 1, tops.end(), tops[0],
                                       [](const Value& x, const Value& y) { return max(x, y); }));
            top(i, j) = highest, total(i, j) = 0, sums(i, j) = 0;
            for (size_t part = 0; part < tops.size(); ++part) {
              const Value weight = b_.let("weight", exp2(tops[part] - highest));
              total(i, j) += weight * totals[part];
              sums(i, j) += weight * terms[part];
            }
          });
        });
        b_.parallel(sums.shape(), [&](const Value& i, const Value& j) {
          const Value factor = head_of(rows, i).finish(top(i, j) * ln2, total(i, j)).first;
          b_.when(has_row(rows, i),
                  [&] { element(Out, rows, i, strip * columns + j) = sums(i, j) * factor; });
        });
      });
    });
  }

  Builder& b_;
  const Decode& form_;
  int group_;
  Value tokens_, pages_;
  Buffer Q, K, V, Out, Parts;
  PageTable table_;
  Division division_;
  Scores scores_;
  Value most_rows_;
};

}  // namespace

Function Decode::write() const {
  Builder b(is_latent ? "mla_decode" : "paged_attention");
  Writer(b, *this).write();
  return b.finish();
}

}  // namespace tilewright::ops
