#pragma once

#include "builder/builder.h"
#include "primitives/parts/tuple.h"

namespace tw::primitives {

/// An array of tuples, stored as a buffer of one axis for each of their parts.
struct Columns {
  std::vector<Buffer> buffers;

  Tuple operator[](const Expr& i) const;
  Types types() const;

  /// The first part of an item, which often is all of it.
  Expr at(const Expr& i) const { return load(buffers.front(), {i}); }
};

/// A tuple that a thread keeps, and may change.
struct Cell {
  Columns storage;

  Tuple get() const { return storage[i32(0)]; }
  Expr operator*() const { return storage.at(i32(0)); }
};

/// Writes structured code with a Builder: bodies are C++ functions, and values are tuples.
class Script {
 public:
  using Body = std::function<void()>;
  using Turn = std::function<void(const Expr&)>;

  /// If `alone`, what would be the block's memory and loops are those of each thread.
  explicit Script(Builder& builder, bool alone = false) : builder(builder), alone_(alone) {}

  bool is_alone() const { return alone_; }

  Expr let(const std::string& name, const Expr& value) { return builder.snapshot(name, value); }
  Tuple let(const std::string& name, Tuple values);

  Cell cell(const std::string& name, const Tuple& start);
  Columns locals(const std::string& name, const Types& types, int64_t size);

  /// Memory of the block. The compiler orders the uses of the first kind, and may move it; those of
  /// the second are ordered by the program's own barriers.
  Columns shared(const std::string& name, const Types& types, int64_t size);
  Columns shared_by_hand(const std::string& name, const Types& types, int64_t size);

  /// Global memory for the rest of the call. Like those by hand, but with no tests of bounds.
  Columns scratch(const std::string& name, const Types& types, const Expr& size);

  /// All values are read before any is stored, and are cast.
  void store(const Columns& to, const Expr& i, const Tuple& values);
  void set(const Cell& cell, const Tuple& values) { store(cell.storage, i32(0), values); }

  /// Relaxed atomic operations on one buffer.
  Expr atomic_load(const Buffer& from, const Expr& i);
  void atomic_store(const Buffer& to, const Expr& i, const Expr& value);
  void atomic_add(const Buffer& to, const Expr& i, const Expr& value);
  Expr fetch_add(const Buffer& to, const Expr& i, const Expr& value);

  /// With a constant condition, only one arm is written.
  void when(const Expr& condition, const Body& then, const Body& otherwise = nullptr);
  void repeat_while(const std::function<Expr()>& condition, const Body& body);

  /// The index has the type of `extent`, or else is an int32.
  void loop(const std::string& name, const Expr& extent, const Turn& body,
            LoopKind kind = LoopKind::Serial);
  void unrolled(const std::string& name, int64_t extent, const Turn& body);
  void vectorized(const std::string& name, int64_t extent, const Turn& body);
  void parallel(const std::string& name, int64_t extent, const Turn& body);
  void parallel(int64_t rows, int64_t columns,
                const std::function<void(const Expr&, const Expr&)>& body);

  /// The body gets the number of its block.
  void kernel(const Expr& blocks, int64_t threads, const Turn& body, int64_t blocks_per_sm = 0);

  Tuple combine(const Combiner& op, const Tuple& a, const Tuple& b);
  Maybe combine(const Combiner& op, const Maybe& a, const Maybe& b);
  Tuple combine(const Combiner& op, const Maybe& a, const Tuple& b);

  Builder& builder;

 private:
  Columns allocate(const BufferInfo& pattern, const Types& types);

  bool alone_;
};

}  // namespace tw::primitives
