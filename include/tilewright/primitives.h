#pragma once

#include <optional>
#include <variant>

#include "tilewright/execution.h"
#include "tilewright/value.h"

/// Reductions, scans, sorts and selections of whole arrays. Results go into the caller's arrays, so
/// a call on a GPU's memory never waits. Counts and indices are int64.
namespace tilewright::primitives {

/// Items in a dense array, or a recipe for them that is fused into the kernels.
class Input {
 public:
  template <std::convertible_to<Array> T>
  Input(T&& array) : Input(of(std::forward<T>(array))) {}

  Input(const Input&) = default;
  Input& operator=(const Input&) = default;

 private:
  friend struct tilewright::Bridge;
  struct Impl;

  explicit Input(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  static Input of(const Array& array);

  std::shared_ptr<const Impl> impl_;
};

/// These have the type of their first argument, a constant. Without a length, they are as long as
/// the inputs beside them.
Input counting(const Value& start = int64_t{0}, const Value& step = 1,
               std::optional<int64_t> length = {});
Input constant(const Value& value, std::optional<int64_t> length = {});

Input zip(const std::vector<Input>& parts);
Input mapped(const Input& x, const UnaryFunction& function);

/// `values[indices[i]]`. An index outside an array reads zero.
Input permuted(const Input& values, const Input& indices);

/// A dense array for each part of a result's items.
struct Output {
  template <std::convertible_to<Array> T>
  Output(T&& array) : parts(1, std::forward<T>(array)) {}
  Output(std::initializer_list<Array> parts) : parts(parts) {}

  std::vector<Array> parts;
};

enum class Op : uint8_t { Sum, Product, Min, Max, And, Or, Xor };

/// How items are combined, and a constant that goes before them. A function must be associative.
struct Operator {
  Operator(Op op, std::optional<Value> initial = {}) : how(op), initial(std::move(initial)) {}

  template <std::convertible_to<BinaryFunction> F>
  Operator(F function, std::optional<Value> initial = {})
      : how(BinaryFunction(std::move(function))), initial(std::move(initial)) {}

  std::variant<Op, BinaryFunction> how;
  std::optional<Value> initial;
};

using tilewright::Allocator;
using tilewright::Execution;

/// How much scratch memory the one primitive in `call` needs. It does not run.
size_t scratch_bytes(const Execution& on, const std::function<void(const Execution&)>& call);

void transform(const Execution& on, const Input& x, const Output& out,
               const UnaryFunction& function);

void reduce(const Execution& on, const Input& x, const Output& out, const Operator& op = Op::Sum);
void segmented_reduce(const Execution& on, const Input& x, const Input& offsets, const Output& out,
                      const Operator& op = Op::Sum);

/// The index of the first extreme, or of the first NaN; -1 for no items.
void argmin(const Execution& on, const Input& x, const Array& out);
void argmax(const Execution& on, const Input& x, const Array& out);

/// A scan starts afresh where the keys change, or at the offsets.
struct ScanOptions {
  std::optional<Input> keys{};
  std::optional<Input> offsets{};
};
void inclusive_scan(const Execution& on, const Input& x, const Output& out,
                    const Operator& op = Op::Sum, const ScanOptions& options = {});
void exclusive_scan(const Execution& on, const Input& x, const Output& out,
                    const Operator& op = Op::Sum, const ScanOptions& options = {});

/// Sorts are stable, and go along the last axis.
struct SortOptions {
  bool descending = false;
  BinaryFunction less{};           ///< A strict weak order.
  std::optional<Input> offsets{};  ///< Each segment is sorted by itself.
  std::optional<int> bits{};       ///< All keys are integers from 0 to below two to this power.
};
void sort(const Execution& on, const Input& x, const Output& out, const SortOptions& options = {});
void sort_pairs(const Execution& on, const Input& keys, const Input& values, const Output& out_keys,
                const Output& out_values, const SortOptions& options = {});
void argsort(const Execution& on, const Input& x, const Array& out,
             const SortOptions& options = {});

/// The best `k` along the last axis, in order.
void top_k(const Execution& on, const Input& x, int64_t k, const Array& values,
           const Array& indices, bool largest = true);

/// A function of an item, or a flag for each.
using Predicate = std::variant<UnaryFunction, Input>;

/// Those that pass and then the others, both in order; and how many pass.
void partition(const Execution& on, const Input& x, const Output& out, const Array& count,
               const Predicate& predicate);

/// The results of these five may have any length. What they have no room for is counted and
/// dropped, and their items from `count` on are untouched.
void select(const Execution& on, const Input& x, const Output& out, const Array& count,
            const Predicate& predicate);
void unique(const Execution& on, const Input& x, const Output& out, const Array& count);
void unique_by_key(const Execution& on, const Input& keys, const Input& values,
                   const Output& out_keys, const Output& out_values, const Array& count);
void run_length_encode(const Execution& on, const Input& x, const Output& out, const Array& lengths,
                       const Array& count);
void reduce_by_key(const Execution& on, const Input& keys, const Input& values,
                   const Output& out_keys, const Output& totals, const Array& count,
                   const Operator& op = Op::Sum);

/// There is a bin for each element of `counts`: an integer, an equal part of a range, or what lies
/// between two edges.
void bincount(const Execution& on, const Input& x, const Array& counts);
void histogram(const Execution& on, const Input& x, double low, double high, const Array& counts);
void histogram(const Execution& on, const Input& x, const Input& edges, const Array& counts);

/// Where each item would go, before or after its equals.
void lower_bound(const Execution& on, const Input& sorted, const Input& x, const Array& out,
                 const BinaryFunction& less = {});
void upper_bound(const Execution& on, const Input& sorted, const Input& x, const Array& out,
                 const BinaryFunction& less = {});

}  // namespace tilewright::primitives
