/// The gradients of attention.

#include "analysis/derivative.h"
#include "ir/traverse.h"
#include "ops/attention/block_mask.h"
#include "ops/attention/forms.h"

namespace tilewright::ops {
namespace {

using std::numbers::log2e;

/// The parameters with which both programs begin.
struct BackwardTensors {
  BackwardTensors(Builder& b, const AttentionForm& form)
      : batch(b.size("batch")),
        heads(b.size("heads")),
        kv_heads(b.size("kv_heads")),
        q_rows(b.size("m")),
        k_rows(b.size("n")),
        Grad(strided(b, "Grad", form.dtype, {batch, heads, q_rows, form.value_size})),
        Q(strided(b, "Q", form.dtype, {batch, heads, q_rows, form.size})),
        K(strided(b, "K", form.dtype, {batch, kv_heads, k_rows, form.size})),
        V(strided(b, "V", form.dtype, {batch, kv_heads, k_rows, form.value_size})),
        Rows(b.tensor("Rows", DType::Float32, {2, batch, heads, b.size("padded")})),
        Plan(declare_plan(b)),
        Lists(declare_lists(b)) {}

  Value batch, heads, kv_heads, q_rows, k_rows;
  Buffer Grad, Q, K, V;
  Buffer Rows;  ///< Each row's log-sum-exp to base 2, and its `grad . out`.
  Buffer Plan, Lists;
};

struct SharedTiles {
  SharedTiles(Builder& b, const AttentionForm& form, const AttentionTiles& tiles)
      : size(static_cast<int>(tw::round_up(form.size, tiles.unit))),
        value_size(static_cast<int>(tw::round_up(form.value_size, tiles.unit))),
        q(b.shared("q", form.dtype, {tiles.queries, size})),
        grad(b.shared("grad", form.dtype, {tiles.queries, value_size})),
        k(b.shared("k", form.dtype, {tiles.keys, size})),
        v(b.shared("v", form.dtype, {tiles.keys, value_size})) {}

  int size, value_size;
  Buffer q, grad, k, v;
};

/// Takes the gradient of one score: the tile's key, the score's product and place, and that.
using Learn = std::function<void(const Value& j, const Value& product, const Value& query,
                                 const Value& key, const Value& gradient)>;

/// A tile of scores on its way back, with the queries first or the keys.
struct ScoreTile {
  const Scores& scores;
  const Head& head;
  bool has_keys_first;
  Span queries, keys;
  Value query_count, key_count;
  Buffer lse, delta;

  /// Turns products into the weights that met the values, and from the gradients `dp` of those
  /// finds the gradients `ds` of `scale` times the products.
  void differentiate(const Buffer& p, const Buffer& dp, const Buffer& ds, const Value& is_cut,
                     const Learn& learn = {}) const {
    Builder& b = scores.b;
    const tw::Expr& mod = scores.form.mods.score();
    const tw::Expr slope =
        mod ? derivative(mod, Mods::parameter(Mods::Score)) : tw::float_literal(1);
    const bool is_one = equal(slope, tw::float_constant(tw::DType::F32, 1));
    const auto finish = [&](const Place& at, const Value& product, const Value& weight,
                            const Value& is_hidden) {
      const Value gradient = weight * (kept(dp(at.row, at.column), at) - delta(at.i));
      const Value change =
          is_one ? gradient : gradient * head.evaluate(slope, product, at.query, at.key);
      ds(at.row, at.column) = select(is_hidden, 0.0, change);
      p(at.row, at.column) = select(is_hidden, 0.0, kept(weight, at));
      if (learn) b.when(!is_hidden, [&] { learn(at.j, product, at.query, at.key, gradient); });
    };

    // If nothing more needs the products, their exponentials can run beside the GEMM of `dp`.
    if (slope.as<tw::FloatImm>() && !learn) {
      for_each([&](const Place& at) { p(at.row, at.column) = weigh(p(at.row, at.column), at); });
      b.when(is_cut, [&] {
        for_each([&](const Place& at) { b.when(hides(at), [&] { p(at.row, at.column) = 0; }); });
      });
      return for_each([&](const Place& at) { finish(at, 0.0, p(at.row, at.column), false); });
    }
    const auto all_at_once = [&](bool masks) {
      for_each([&](const Place& at) {
        const Value product = p(at.row, at.column);
        const Value weight = b.let("weight", weigh(product, at));
        finish(at, product, weight, masks ? b.let("is_hidden", hides(at)) : false);
      });
    };
    b.when_else(
        is_cut, [&] { all_at_once(true); }, [&] { all_at_once(false); });
  }

  /// Of a score: in the fragments, in the tile, and in the sequence.
  struct Place {
    Value row, column, i, j, query, key;
  };

  void for_each(const std::function<void(const Place&)>& f) const {
    const Values shape =
        has_keys_first ? Values{keys.count, queries.count} : Values{queries.count, keys.count};
    scores.b.parallel(shape, [&](const Value& row, const Value& column) {
      const Value i = has_keys_first ? column : row, j = has_keys_first ? row : column;
      f({row, column, i, j, queries.first + i, keys.first + j});
    });
  }

  Value weigh(const Value& product, const Place& at) const {
    return exp2(head.score(product, at.query, at.key) * (head.factor() * log2e) - lse(at.i));
  }

  Value hides(const Place& at) const {
    return at.key >= key_count || at.query >= query_count || head.hides(at.query, at.key);
  }

  Value kept(const Value& x, const Place& at) const {
    return scores.form.drops ? head.if_kept(x * scores.kept_gain, at.query, at.key) : x;
  }
};

/// The gradients of the tensors that `score_mod` captures.
class Learned {
 public:
  Learned(Builder& b, const Backward& form) : b_(b), mods_(form.scores.mods) {
    for (const tw::Buffer& tensor : mods_.captured()) {
      if ((form.learns >> mods_.number_of(tensor) & 1) == 0) continue;
      Values shape;
      while (std::ssize(shape) < tensor.rank()) shape.push_back(b.size("extent"));
      sums_.emplace(tensor, b.tensor("d_" + tensor->name, DType::Float32, shape));
    }
  }

  /// Runs the loop over one head's queries. An element that all of a key's scores read gets their
  /// sum at the end, and the others get each score's part at once.
  void during(const Head& head, const Span& keys,
              const std::function<void(const Learn&)>& loop) const {
    std::vector<std::pair<tw::Expr, std::optional<Buffer>>> loads;
    for (const tw::Expr& e : Mods::loads_in(mods_.score())) {
      if (!sums_.contains(e.as<tw::Load>()->buffer)) continue;
      std::optional<Buffer>& of_keys = loads.emplace_back(e, std::nullopt).second;
      if (uses(e, Mods::parameter(Mods::Query)) || uses(e, Mods::parameter(Mods::Score))) continue;
      of_keys = b_.reducer("learned", DType::Float32, {keys.count}, Reduction::Sum);
      b_.fill(*of_keys, 0);
    }
    if (loads.empty()) return loop({});

    loop([&](const Value& j, const Value& product, const Value& query, const Value& key,
             const Value& gradient) {
      for (const auto& [e, of_keys] : loads) {
        const tw::Expr slope = derivative(mods_.score(), tw::cast(tw::DType::F32, e));
        const Value part = gradient * head.evaluate(slope, product, query, key);
        of_keys ? (*of_keys)(j) += part : add(head, e, product, query, key, part);
      }
    });
    for (const auto& load : loads) {
      if (!load.second) continue;
      b_.parallel({keys.count}, [&](const Value& j) {
        add(head, load.first, 0.0, 0, keys.first + j, (*load.second)(j));
      });
    }
  }

 private:
  void add(const Head& head, const tw::Expr& e, const Value& product, const Value& query,
           const Value& key, const Value& part) const {
    const tw::Load& load = *e.as<tw::Load>();
    b_.atomic(Atomic::Add, sums_.at(load.buffer).at(head.indices_of(load, product, query, key)),
              part);
  }

  Builder& b_;
  const Mods& mods_;
  std::map<tw::Buffer, Buffer> sums_;
};

/// Calls `meet(first, is_cut)` in a pipelined loop, for each tile of the other side that counts.
void for_each_other(Builder& b, const AttentionForm& form, const AttentionTiles& tiles,
                    const TileList& list, const Head& head, const TilePlace& place, Listed listed,
                    const std::function<void(const Value&, const Value&)>& meet) {
  const bool meets_keys = listed == Listed::Keys;
  const Span own{place.first, meets_keys ? tiles.queries : tiles.keys};
  const int tile = meets_keys ? tiles.keys : tiles.queries;
  if (form.is_listed) {
    return b.pipelined(list.length(), tiles.stages, [&](const Value& step) {
      const auto [number, is_cut] = list.at(step);
      meet(number * tile, is_cut);
    });
  }
  const Range range = meets_keys ? head.tiles_of_keys(own, tile) : head.tiles_of_queries(own, tile);
  const Value count = range.end - range.begin;
  const Value steps = form.is_packed ? select(place.first < place.length, count, 0) : count;
  b.pipelined(steps, tiles.stages, [&](const Value& step) {
    const Span other{b.let("first", (range.begin + step) * tile), tile};
    meet(other.first, own.first + own.count > place.length ||
                          other.first + tile > place.other_length ||
                          (meets_keys ? head.may_hide(own, other) : head.may_hide(other, own)));
  });
}

/// Stores a block's own rows of a gradient.
void store_rows(Builder& b, const AttentionForm& form, const TilePlace& place, const Buffer& sums,
                const Value& factor, const Buffer& To, const Value& batch, const Value& head) {
  b.parallel(sums.shape(), [&](const Value& i, const Value& d) {
    b.when(form.is_packed ? place.first + i < place.length : true,
           [&] { To(batch, head, place.start + place.first + i, d) = sums(i, d) * factor; });
  });
}

Value nothing_yet(const AttentionForm& form, const TilePlace& place) {
  return form.is_packed ? select(place.other_length < 0, kNan, 0.0) : 0.0;
}

}  // namespace

Function Backward::write() const {
  const int m = tiles.queries, n = tiles.keys;
  Builder b("attention_backward");
  const BackwardTensors t(b, *this);
  const Value owners = is_in_parts ? b.size("parts") : t.kv_heads;
  const DType kept_dtype = is_in_parts ? DType::Float32 : dtype;
  const Buffer dK = strided(b, "dK", kept_dtype, {t.batch, owners, t.k_rows, size});
  const Buffer dV = strided(b, "dV", kept_dtype, {t.batch, owners, t.k_rows, value_size});
  const Buffer Sums = b.tensor("Sums", DType::Float32, {t.batch, t.heads, t.q_rows, size});
  const Learned learned(b, *this);
  const Scores hooks(b, scores);

  // Where warps share the rows of the keys' sums, each needs all of those rows' weights.
  const bool shares_rows = n * 2 < tiles.threads;

  const auto body = [&](const Value& block, const Value& owner, const Value& batch) {
    const SharedTiles s(b, *this, tiles);
    const Buffer lse = b.shared("lse", DType::Float32, {m});
    const Buffer delta = b.shared("delta", DType::Float32, {m});
    const Buffer p = b.fragment("p", DType::Float32, {n, m});
    const Buffer dp = b.fragment("dp", DType::Float32, {n, m});
    const Buffer weights =
        shares_rows ? b.shared("weights", dtype, {n, m}) : b.fragment("weights", dtype, {n, m});
    const Buffer ds = b.fragment("ds", dtype, {n, m});
    const Buffer ds_of_all = b.shared("ds_of_all", dtype, {n, m});
    const Buffer dq = b.fragment("dq", DType::Float32, {m, s.size});
    const Buffer dk = b.fragment("dk", DType::Float32, {n, s.size});
    const Buffer dv = b.fragment("dv", DType::Float32, {n, s.value_size});

    const TilePlace at = place(t.Plan, block, batch, n, t.k_rows, t.q_rows);
    const Value heads = b.let("heads", t.heads / owners);
    const Value g = b.let("kv_head", is_in_parts ? owner / (owners / t.kv_heads) : owner);
    const Span keys{at.first, n};
    b.copy(t.K(batch, g, at.start + at.first, 0), s.k);
    b.copy(t.V(batch, g, at.start + at.first, 0), s.v);
    if (is_packed) clear_from(b, at.length - at.first, {s.k, s.v});
    b.fill(dk, nothing_yet(*this, at));
    b.fill(dv, nothing_yet(*this, at));

    const auto add_to_queries = [&](const Value& h, const Value& first) {
      b.when(is_packed ? first + m > at.other_length : false, [&] {
        b.parallel(dq.shape(), [&](const Value& i, const Value& d) {
          b.when(first + i >= at.other_length, [&] { dq(i, d) = 0; });
        });
      });
      b.parallel(dq.shape(), [&](const Value& i, const Value& d) {
        b.atomic(Atomic::Add, Sums(batch, h, at.other_start + first + i, d), dq(i, d));
      });
    };
    const auto meet = [&](const Head& head, const Value& h, const Value& first, const Value& is_cut,
                          const Learn& learn) {
      const Value row = at.other_start + first;
      b.copy(t.Q(batch, h, row, 0), s.q);
      b.copy(t.Rows(0, batch, h, row), lse);
      const Head boxed = head.with_boxes({first, m}, keys, Mods::Query);
      b.copy(t.Grad(batch, h, row, 0), s.grad);
      b.copy(t.Rows(1, batch, h, row), delta);
      if (is_packed) clear_from(b, at.other_length - first, {s.q, s.grad, delta});
      b.gemm(s.k, s.q, p, {.transpose_b = true, .clear = true});
      b.gemm(s.v, s.grad, dp, {.transpose_b = true, .clear = true});
      ScoreTile{hooks, boxed, true, {first, m}, keys, at.other_length, at.length, lse, delta}
          .differentiate(p, dp, ds, is_cut, learn);
      b.copy(p, weights);
      if (!shares_rows) b.gemm(weights, s.grad, dv);
      if (shares_rows || adds_to_queries) b.copy(ds, ds_of_all);
      if (adds_to_queries) b.gemm(ds_of_all, s.k, dq, {.transpose_a = true, .clear = true});
      if (shares_rows) b.gemm(weights, s.grad, dv);
      b.gemm(shares_rows ? ds_of_all : ds, s.q, dk);
      if (adds_to_queries) add_to_queries(h, first);
    };

    b.serial(owner * heads, (owner + 1) * heads, 1, [&](const Value& h) {
      const Head head(hooks, {at.sequence, h, g, at.other_length, at.length});
      learned.during(head, keys, [&](const Learn& learn) {
        for_each_other(
            b, *this, tiles, {t.Lists, batch, h, block}, head, at, Listed::Queries,
            [&](const Value& first, const Value& is_cut) { meet(head, h, first, is_cut, learn); });
      });
    });
    store_rows(b, *this, at, dk, hooks.scale, dK, batch, owner);
    store_rows(b, *this, at, dv, 1.0, dV, batch, owner);
  };
  kernel(b, {blocks(t.Plan, n, t.k_rows), owners, t.batch}, tiles.threads, body);
  return b.finish();
}

Function QueryGradients::write() const {
  const int m = tiles.queries, n = tiles.keys;
  Builder b("attention_query_gradients");
  const BackwardTensors t(b, *this);
  const Buffer dQ = strided(b, "dQ", dtype, {t.batch, t.heads, t.q_rows, size});
  const Scores hooks(b, scores);

  const auto body = [&](const Value& block, const Value& h, const Value& batch) {
    const SharedTiles s(b, *this, tiles);
    const Buffer lse = b.fragment("lse", DType::Float32, {m});
    const Buffer delta = b.fragment("delta", DType::Float32, {m});
    const Buffer p = b.fragment("p", DType::Float32, {m, n});
    const Buffer dp = b.fragment("dp", DType::Float32, {m, n});
    const Buffer ds = b.fragment("ds", dtype, {m, n});
    const Buffer dq = b.fragment("dq", DType::Float32, {m, s.size});

    const TilePlace at = place(t.Plan, block, batch, m, t.q_rows, t.k_rows);
    const Value g = b.let("kv_head", h / (t.heads / t.kv_heads)), row = at.start + at.first;
    const Span queries{at.first, m};
    const Head head(hooks, {at.sequence, h, g, at.length, at.other_length});
    b.copy(t.Q(batch, h, row, 0), s.q);
    b.copy(t.Grad(batch, h, row, 0), s.grad);
    b.copy(t.Rows(0, batch, h, row), lse);
    b.copy(t.Rows(1, batch, h, row), delta);
    b.fill(dq, nothing_yet(*this, at));
    const auto meet = [&](const Value& first, const Value& is_cut) {
      b.copy(t.K(batch, g, at.other_start + first, 0), s.k);
      b.copy(t.V(batch, g, at.other_start + first, 0), s.v);
      const Head boxed = head.with_boxes(queries, {first, n}, Mods::Key);
      if (is_packed) clear_from(b, at.other_length - first, {s.k, s.v});
      b.gemm(s.q, s.k, p, {.transpose_b = true, .clear = true});
      b.gemm(s.grad, s.v, dp, {.transpose_b = true, .clear = true});
      ScoreTile{hooks, boxed, false, queries, {first, n}, at.length, at.other_length, lse, delta}
          .differentiate(p, dp, ds, is_cut);
      b.gemm(ds, s.k, dq);
    };
    for_each_other(b, *this, tiles, {t.Lists, batch, h, block}, head, at, Listed::Keys, meet);
    store_rows(b, *this, at, dq, hooks.scale, dQ, batch, h);
  };
  kernel(b, {blocks(t.Plan, m, t.q_rows), t.heads, t.batch}, tiles.threads, body);
  return b.finish();
}

}  // namespace tilewright::ops
