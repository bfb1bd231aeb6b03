#pragma once

#include "primitives/device/tuning.h"
#include "primitives/parts/merging.h"

namespace tw::primitives {

/// A sequence as a kernel sees it. Indices are int64, and must be below the length.
struct Items {
  Expr length;
  Types types;
  Reader at;
};

Items items_in(const Columns& columns, const Expr& length);
Items zipped(const Items& front, const Items& back);
Items generated(const Expr& length, DType type, const std::function<Expr(const Expr&)>& f);

/// The host level of a device-wide primitive, which is written for one kind of machine.
class Program : public Script {
 public:
  Program(Builder& builder, const Tuning& tuning, bool on_gpu)
      : Script(builder), tuning(tuning), on_gpu(on_gpu) {}

  /// A kernel that runs `body` for each index below `count`. The first is for bodies that only move
  /// and compute, which it runs in vectors.
  void map(const Expr& count, const Turn& body);
  void visit(const Expr& count, const Turn& body);

  /// A kernel that zeroes so many items of each array.
  void clear(const std::vector<std::pair<Columns, Expr>>& arrays);

  /// In a kernel: makes the call an error unless the condition holds, and goes on.
  void require(const Expr& condition, const std::string& message);

  Writer into(const Columns& columns);

  /// Where block `number` starts if each has `size` of `length` items, and how many it has.
  std::pair<Expr, Expr> share(const Expr& number, int64_t size, const Expr& length);

  const Tuning& tuning;
  const bool on_gpu;
};

/// Two arrays between which the passes of a sort go back and forth, so that the last ends in
/// `home`.
class Shuttle {
 public:
  using Use = std::function<void(const Columns&)>;

  Shuttle(Program& p, Columns home, const Expr& length, Expr passes);

  /// Calls `use` with what a pass writes, in each arm of a branch.
  void with_result_of(const Expr& pass, const Use& use) const;

 private:
  Program& p_;
  Columns home_, away_;
  Expr passes_;
};

}  // namespace tw::primitives
