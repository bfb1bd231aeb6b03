#include "ops/few_rows.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "ops/lanes.h"
#include "ops/weight_reader.h"
#include "support/integer.h"
#include "tilewright/threads.h"

namespace tilewright::ops {
namespace {

constexpr int kLanes = 32, kVectorBytes = 16;

/// Four lanes share a row, and so each has this many terms of a run.
constexpr int kOwnTerms = kRun / 4;

/// The weight is the instruction's left operand. Of each 16 rows, a lane has two.
class Writer {
 public:
  explicit Writer(const FewRows& program)
      : p_(program.shares),
        form_(program.form),
        x_(strided(b_, "X", form_.dtype, {m_, k_})),
        weight_(WeightReader(b_, form_, "W", 1, n_, k_).deferring()),
        store_(program.epilogue.declare(b_, {m_, n_})) {}

  Function write() {
    b_.kernel({ceildiv(n_, p_.columns)}, p_.warps * kLanes, [&](const Value& block) {
      const Value thread = threads::index(b_), warp = thread / kLanes;
      const Lane lane{block * p_.columns, thread % kLanes / 4, thread % 4};
      std::vector<Buffer> sums;
      for (int first = 0; first < p_.columns; first += 16) sums.push_back(zeros("sums"));

      b_.serial(warp, runs_, p_.warps, [&](const Value& turn) {
        const Value run = min(turn, runs_ - 1);
        const std::vector<Band> bands = load_bands(lane, run);
        const Buffer x = load_x(lane, run);
        threads::sync_warp(b_);  // Else each load would be put off until it is needed.
        const Buffer right = paired(x);
        for (int i = 0; i < std::ssize(bands); ++i) add_product(bands[i], right, sums[i]);
      });
      add_up_warps(lane, warp, sums);
    });
    return b_.finish();
  }

 private:
  struct Lane {
    Value first_column, row, quarter;
  };

  /// What a lane has of a run of 16 of the weight's rows.
  struct Band {
    Buffer codes, scales;
  };

  bool has_words() const { return form_.codes == DType::Int32; }
  int codes_in_row() const { return has_words() ? kOwnTerms / 8 : kOwnTerms; }

  /// A lane's codes are whole vectors, so the format says which of a run's terms they are.
  Value term_of(const Lane& lane, const Value& own) const {
    if (!has_words()) return own / 16 * 64 + lane.quarter * 16 + own % 16;
    if (!is_interleaved(form_.format.value())) return lane.quarter * kOwnTerms + own;
    return own / 2 * 8 + lane.quarter * 2 + own % 2;
  }

  /// How many of a lane's terms in a row have one scale.
  int terms_of_scale() const {
    const int group = form_.block.columns;
    if (!form_.scales || group == kRun) return kOwnTerms;
    return !has_words() ? 16 : is_interleaved(form_.format.value()) ? group / 4 : group;
  }
  int scales_in_row() const { return kOwnTerms / terms_of_scale(); }

  /// If a whole run has one scale, that multiplies its few sums and not its many weights.
  bool scales_sums() const { return form_.scales && form_.block.columns == kRun; }

  Buffer zeros(const std::string& name) {
    const Buffer sums = b_.local(name, DType::Float32, {p_.rows / 2});
    b_.unrolled(p_.rows / 2, [&](const Value& i) { sums(i) = 0; });
    return sums;
  }

  Band new_band() {
    return {b_.local("codes", form_.codes, {2 * codes_in_row()}),
            b_.local("scales", form_.scales.value_or(DType::Float32), {2 * scales_in_row()})};
  }

  void load(const Band& band, const Lane& lane, int index, const Value& run) {
    const int width = has_words() ? 4 : kVectorBytes, vectors = codes_in_row() / width;
    for (int half = 0; half < 2; ++half) {
      const Value row = min(lane.first_column + index * 16 + half * 8 + lane.row, n_ - 1);
      for (int vector = 0; vector < vectors; ++vector) {
        vectorized(b_, width, [&](const Value& i) {
          band.codes((half * vectors + vector) * width + i) =
              weight_.code(0, row, ((run * vectors + vector) * 4 + lane.quarter) * width + i);
        });
      }
      for (int i = 0; i < scales_in_row(); ++i) {
        band.scales(half * scales_in_row() + i) =
            weight_.scale(0, row, run * kRun + term_of(lane, i * terms_of_scale()));
      }
    }
  }

  std::vector<Band> load_bands(const Lane& lane, const Value& run) {
    std::vector<Band> bands;
    for (int i = 0; i < p_.columns / 16; ++i) load(bands.emplace_back(new_band()), lane, i, run);
    return bands;
  }

  Buffer load_x(const Lane& lane, const Value& run) {
    const bool is_spread = is_interleaved(form_.format.value());
    const int count = p_.rows / 8 * kOwnTerms, width = is_spread ? 2 : 8;
    const Buffer x = b_.local("x", form_.dtype, {count});
    for (int first = 0; first < count; first += width) {
      vectorized(b_, width, [&](const Value& i) {
        x(first + i) = x_(min(first / kOwnTerms * 8 + lane.row, m_ - 1),
                          run * kRun + term_of(lane, first % kOwnTerms) + i);
      });
    }
    return x;
  }

  /// Codes of four bits are decoded in pairs from the halves of a word, which in a checkpoint are
  /// four terms apart. The terms of X are paired alike.
  Buffer paired(const Buffer& x) {
    if (!has_words() || is_interleaved(form_.format.value())) return x;
    const Buffer pairs = b_.local("pairs", form_.dtype, x.shape());
    b_.unrolled(x.shape()[0], [&](const Value& i) { pairs(i) = x(i / 8 * 8 + nibble_at(i)); });
    return pairs;
  }

  static Value nibble_at(const Value& own) { return own % 8 / 2 + own % 2 * 4; }

  void add_product(const Band& band, const Buffer& x, const Buffer& sums) {
    const WeightReader reader = scales_sums() ? weight_.unscaled() : weight_;
    const Buffer w = b_.local("w", form_.dtype, {2 * kOwnTerms});
    b_.unrolled(2 * kOwnTerms, [&](const Value& i) {
      const Value half = i / 2 % 2, own = i / 4 * 2 + i % 2;
      const Value code = band.codes(half * codes_in_row() + (has_words() ? own / 8 : own));
      const Value scale = band.scales(half * scales_in_row() + own / terms_of_scale());
      w(i) = reader.decoded(code, nibble_at(own), scales_sums() ? 1.0 : decoded_scale(scale));
    });
    const Buffer part = scales_sums() ? zeros("part") : sums;
    for (int own = 0; own < kOwnTerms; own += 4) {
      for (int eight = 0; eight < p_.rows / 8; ++eight)
        multiply_in_warp(b_, form_.dtype, part(eight * 4), w(own * 2), x(eight * kOwnTerms + own));
    }
    if (!scales_sums()) return;
    b_.unrolled(p_.rows / 2, [&](const Value& i) {
      sums(i) += part(i) * decoded_scale(band.scales(i / 2 % 2));
    });
  }

  void add_up_warps(const Lane& lane, const Value& warp, const std::vector<Buffer>& sums) {
    constexpr int kSkew = 4;  // It keeps the lanes' stores in different banks.
    const Buffer all = b_.shared("all", DType::Float32, {p_.warps, p_.rows, p_.columns + kSkew});
    for (int band = 0; band < std::ssize(sums); ++band) {
      b_.unrolled(p_.rows / 2, [&](const Value& i) {
        all(warp, i / 4 * 8 + lane.quarter * 2 + i % 2, band * 16 + i / 2 % 2 * 8 + lane.row) =
            sums[band](i);
      });
    }
    b_.parallel({p_.rows, p_.columns}, [&](const Value& i, const Value& j) {
      Value total = all(0, i, j);
      for (int other = 1; other < p_.warps; ++other) total = total + all(other, i, j);
      const Value column = lane.first_column + j;
      store_({0, i, column}, weight_.completed(total, 0, column));
    });
  }

  FewRows::Shares p_;
  WeightForm form_;
  Builder b_{"quantized_linear"};
  // No size is 0, so an index that is clamped to it needs no test.
  Value m_ = b_.size("last_row") + 1, n_ = b_.size("last_column") + 1;
  Value runs_ = b_.size("last_run") + 1, k_ = runs_ * kRun;
  Buffer x_;
  WeightReader weight_;
  Store store_;
};

}  // namespace

std::optional<FewRows::Shares> FewRows::shares_for(const Processor& processor, const Weight& weight,
                                                   const tw::GemmShape& shape) {
  // Tiles are faster for 8-bit weights; and beyond a few rows, for those that are quick to decode.
  const WeightFormat format = weight.format().value();
  const int most_rows = !has_four_bits(format) ? 0 : is_interleaved(format) ? 4 : 16;
  if (!processor.gpu || processor.gpu->capability < 80 || processor.gpu->is_amd ||
      processor.is_batch_invariant || shape.m > most_rows || shape.element_bytes != 2 ||
      !weight.can_be_read_by_threads())
    return std::nullopt;
  const auto cost = [&](int columns) {
    return tw::ceil_div(tw::ceil_div(shape.n, columns), processor.units) * (columns + shape.m + 2);
  };
  constexpr std::array kWidths{16, 32, 48, 64};
  const int columns = *std::ranges::min_element(kWidths, {}, cost);
  const int64_t in_sm = tw::ceil_div(tw::ceil_div(shape.n, columns), processor.units);
  return Shares{shape.m <= 8 ? 8 : 16, columns, in_sm == 1 ? 16 : in_sm == 2 ? 8 : 4};
}

Function FewRows::write() const { return Writer(*this).write(); }

}  // namespace tilewright::ops
