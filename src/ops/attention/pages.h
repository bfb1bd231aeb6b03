#pragma once

#include <numeric>

#include "ops/attention/attention.h"
#include "ops/attention/scores.h"

/// Keys and values that are kept in pages.
namespace tilewright::ops {

inline constexpr std::array kIndices{tw::DType::I32, tw::DType::I64};

struct PageForm {
  int page_size;
  DType index;

  auto operator<=>(const PageForm&) const = default;

  /// So many of a tile's keys lie together. TMA takes a run of eight or more, but only whole.
  int run_in(int keys) const { return std::gcd(page_size, keys); }
  bool has_strays(int keys) const { return run_in(keys) % 8 == 0; }
};

/// The table and the lengths as parameters. Each is one column, so that no size is in a stride,
/// where it would pick a variant.
struct PageTable {
  PageTable(Builder& builder, const PageForm& form);

  /// As much of it as the table has room for.
  Value length_of(const Value& sequence) const;

  Builder& b;
  PageForm form;
  Value batch, listed;
  Buffer Table, Lengths;
};

/// The pages of one sequence.
class Pages {
 public:
  using Source = std::function<Element(const Value& page, const Value& slot, const Value& column)>;

  /// No query sees the tokens before `seen.begin`, whose pages may be gone.
  Pages(const PageTable& table, const Value& sequence, const Range& seen)
      : table_(table), sequence_(sequence), seen_(seen) {}

  /// Fills a tile with those tokens. If it `has_strays`, it may hold what follows the sequence.
  void load(const Span& tokens, const Buffer& tile, const Source& source) const;

  /// Whether the length is right, and the entries for some tokens. Loads are guarded anyway.
  Value check(const Range& tokens, const Value& pages, int threads) const;

 private:
  const PageTable& table_;
  Value sequence_;
  Range seen_;
};

/// The tokens of a sequence that its last few queries may see.
Range tokens_seen(const Scores& scores, const Value& length, const Value& queries);

/// A cache is never copied: that would cost more than reading it, and lose what is written.
void require_pages(std::string_view name, const Tensor& cache, int64_t page_size);

/// All elements in one column.
Tensor as_column(Call& call, const Tensor& indices);

}  // namespace tilewright::ops
