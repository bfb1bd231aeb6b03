#pragma once

#include "primitives/calls/arguments.h"

/// The device-wide primitives, for any front end; docs/primitives.md says what each computes. Each
/// names its results here in the order of their numbers. A null sequence is one that is left out.
namespace tw::primitives {

/// Results: the total.
void reduce(Caller& caller, const Sequence& x, const Operation& operation);

/// Results: the index.
void find_extreme(Caller& caller, const Sequence& x, bool greatest);

/// Results: the totals.
void segmented_reduce(Caller& caller, const Sequence& x, const Sequence& offsets,
                      const Operation& operation);

/// Results: the first key of each run, its total, and the count of runs.
void reduce_by_key(Caller& caller, const Sequence& keys, const Sequence& values,
                   const Operation& operation);
void run_length_encode(Caller& caller, const Sequence& x);

/// It starts afresh where `keys` change, or at `offsets`. Results: the running totals.
struct ScanRequest {
  bool exclusive = false;
  const Sequence* keys = nullptr;
  const Sequence* offsets = nullptr;
};
void scan(Caller& caller, const Sequence& x, const Operation& operation,
          const ScanRequest& request);

/// Results: the keys, and the values if there are any; or only the indices.
struct SortRequest {
  const Sequence* values = nullptr;
  const Sequence* offsets = nullptr;
  Callback less{};
  bool descending = false;
  std::optional<int64_t> bits{};
  bool gives_indices = false;
};
void sort(Caller& caller, const Sequence& keys, const SortRequest& request);

/// Results: the values and their indices.
void top_k(Caller& caller, const Sequence& x, int64_t k, bool largest);

/// An item passes by a predicate, or else by its flag. Results: the items, and how many passed.
struct Test {
  Callback predicate{};
  const Sequence* flags = nullptr;
};
void select(Caller& caller, const Sequence& x, const Test& test);
void partition(Caller& caller, const Sequence& x, const Test& test);

/// Results: the first key of each run, its value if there are values, and the count of runs.
void unique(Caller& caller, const Sequence& keys, const Sequence* values);

/// Results: the counts.
void bincount(Caller& caller, const Sequence& x, int64_t bins);
void histogram(Caller& caller, const Sequence& x, int64_t bins, double low, double high);
void histogram(Caller& caller, const Sequence& x, const Sequence& edges);

/// Results: the indices.
void search(Caller& caller, const Sequence& sorted, const Sequence& x, const Callback& less,
            bool after_equals);

/// Results: the items.
void transform(Caller& caller, const Sequence& x, const Types& types);

}  // namespace tw::primitives
