#pragma once

#include "tilewright/buffer.h"
#include "tilewright/kernel.h"

namespace tilewright {

class Trace;

/// The statements of a kernel, loop or branch: a function of a Value for each index. It runs once.
class Body {
 public:
  template <class F>
  Body(F function) : Body(std::move(function), std::make_index_sequence<arity<F>()>()) {}

 private:
  friend class Trace;

  template <class F, class... Indices>
  static constexpr size_t arity() {
    static_assert(sizeof...(Indices) <= 12, "a body takes a Value for each index");
    if constexpr (std::invocable<F&, Indices...> || sizeof...(Indices) > 12) {
      return sizeof...(Indices);
    } else {
      return arity<F, Value, Indices...>();
    }
  }

  template <class F, size_t... kIndex>
  Body(F function, std::index_sequence<kIndex...>)
      : arity_(sizeof...(kIndex)),
        run_([function]([[maybe_unused]] const std::vector<Value>& indices) mutable {
          function(Value(indices[kIndex])...);
        }) {}

  size_t arity_;
  std::function<void(const std::vector<Value>&)> run_;
};

struct GemmOptions {
  bool transpose_a = false;  ///< `a` is K x M.
  bool transpose_b = false;  ///< `b` is N x K.
  Value clear = false;       ///< The product replaces what `c` holds.
  /// If given, `a` holds two of every four terms, and these integers say which, as for T.gemm_sp.
  std::optional<Slice> metadata{};
  bool transpose_metadata = false;
  bool only_starts = false;  ///< It runs on until `threads::wait_for_gemms`.
};

struct Pipeline {
  int stages = 0;  ///< Copies may run so many iterations ahead of their use.
  int splits = 0;  ///< So many blocks should share the iterations, and add up their accumulators.
};

enum class Reduction : uint8_t { Sum, Min, Max };

struct ReduceOptions {
  int axis = -1;
  bool accumulate = false;  ///< The result is combined with what `out` holds.
};

/// Gives the thread that holds an element, or runs an iteration, from a tuple of its indices.
using Owner = UnaryFunction;

/// Relaxed, and for the whole device.
enum class Atomic : uint8_t { Add, Min, Max, And, Or, Xor, Exchange };

/// Makes a Function from calls that come in the program's order. What the language forbids is a
/// CompileError at the caller's line. A builder that has thrown is of no further use.
class Builder {
 public:
  using Shape = std::vector<Value>;

  explicit Builder(const std::string& name, Location at = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Function finish(Location at = {});

  /// A size that each call reads from its tensors. Some extent or stride must be linear in it.
  Value size(const std::string& name, DType dtype = DType::Int32, Location at = {});

  /// The next parameter. Without strides, a tensor is dense and row-major.
  Buffer tensor(const std::string& name, DType dtype, const Shape& shape, const Shape& strides = {},
                Location at = {});
  Value scalar(const std::string& name, DType dtype, Location at = {});

  /// Uninitialised storage: a tensor for the length of a call, a tile in a block's shared memory, a
  /// tile spread over its registers, and an array of each thread.
  Buffer scratch(const std::string& name, DType dtype, const Shape& shape, Location at = {});
  Buffer shared(const std::string& name, DType dtype, const Shape& shape, Location at = {});
  Buffer fragment(const std::string& name, DType dtype, const Shape& shape, Location at = {});
  Buffer local(const std::string& name, DType dtype, const Shape& shape, Location at = {});

  /// A fragment for which `r(i) = op(r(i), x)` in a parallel loop combines all the iterations.
  Buffer reducer(const std::string& name, DType dtype, const Shape& shape, Reduction op,
                 Location at = {});

  /// The same bits in another shape, or as another type; row by row, unless there are strides.
  Buffer view(const Buffer& of, DType dtype, const Shape& shape, const Shape& strides = {},
              Location at = {});

  /// The tensor that an int64 points to.
  Buffer tensor_at(const std::string& name, const Value& address, DType dtype, const Shape& shape,
                   const Shape& strides = {}, Location at = {});

  /// Says what the current kernel reads outside a tensor, in place of zero.
  void pad(const Buffer& tensor, const Value& value, Location at = {});

  /// Says which thread holds each element of a fragment.
  void place(const Buffer& fragment, const Owner& owner, Location at = {});

  /// The same value, computed here once. Others are computed wherever they are used, and a costly
  /// one, such as a quotient, may then stay in a loop.
  Value let(const std::string& name, const Value& value, Location at = {});

  /// A number of each thread that assignment changes.
  Element variable(const std::string& name, DType dtype, const Value& initial = 0,
                   Location at = {});

  /// Runs the body for each block of a grid of one to three axes, in any order.
  void kernel(const Shape& grid, int threads, const Body& body, Location at = {});

  /// The same in clusters of such a shape.
  void cluster_kernel(const Shape& grid, const std::vector<int64_t>& cluster, int threads,
                      const Body& body, Location at = {});

  /// Independent iterations, shared among the threads.
  void parallel(const Shape& extents, const Body& body, Location at = {});

  /// Loops from 0, or from `start`. A pipelined one's copies may run `stages` iterations ahead.
  void serial(const Value& stop, const Body& body, Location at = {});
  void serial(const Value& start, const Value& stop, const Value& step, const Body& body,
              Location at = {});
  /// A serial loop with a name, by which a schedule knows it.
  void loop(const std::string& name, const Value& start, const Value& stop, const Body& body,
            Location at = {});
  void unrolled(const Value& stop, const Body& body, Location at = {});
  void pipelined(const Value& stop, int stages, const Body& body, Location at = {});
  void pipelined(const Value& stop, const Pipeline& pipeline, const Body& body, Location at = {});

  /// The condition is computed before each iteration.
  void while_(const std::function<Value()>& condition, const Body& body, Location at = {});
  void break_(Location at = {});
  void continue_(Location at = {});

  void when(const Value& condition, const Body& then, Location at = {});
  void when_else(const Value& condition, const Body& then, const Body& otherwise, Location at = {});

  /// Makes the call a KernelFault if the condition is false. On a GPU the thread goes on, and a
  /// call that does not wait leaves the error to the next.
  void expect(const Value& condition, const std::string& message, Location at = {});

  /// Prints the texts, with a value between each two.
  void print(const std::vector<std::string>& texts, const std::vector<Value>& values,
             Location at = {});

  /// Asks for a part of a tensor to be brought into the cache.
  void prefetch(const Slice& part, Location at = {});

  void copy(const Slice& from, const Slice& to, Location at = {});
  void fill(const Slice& tile, const Value& value, Location at = {});

  /// Adds the product of `a` and `b` to `c`.
  void gemm(const Slice& a, const Slice& b, const Slice& c, const GemmOptions& options = {},
            Location at = {});
  void reduce(Reduction op, const Slice& tile, const Slice& out, const ReduceOptions& options = {},
              Location at = {});

  /// Updates each element of a tensor or shared tile by one value, or by those of a tile.
  void atomic(Atomic op, const Slice& target, const Value& value, Location at = {});
  void atomic_copy(Atomic op, const Slice& from, const Slice& to, Location at = {});

  /// These give what the element held. The second stores only over the bits of `expected`.
  Value atomic_fetch(Atomic op, const Element& target, const Value& value, Location at = {});
  Value atomic_cas(const Element& target, const Value& expected, const Value& value,
                   Location at = {});

 private:
  friend struct Bridge;

  std::shared_ptr<Trace> trace_;
};

}  // namespace tilewright
