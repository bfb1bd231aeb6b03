#pragma once

#include <functional>

#include "analysis/facts.h"
#include "ir/operators.h"

namespace tw {

/// Writes the statements that stand in for one line of the user's program, so that a pass reads
/// like the code that it makes. Whatever it defines goes into the facts at once.
class Code {
 public:
  Code(const SourceLoc& loc, Facts& facts) : loc_(loc), facts_(facts) {}

  void add(const Stmt& s) { stmts_.push_back(s); }

  template <class Op>
  void add(Op op) {
    add(Stmt(loc_, std::move(op)));
  }

  Var let(std::string name, const Expr& value);
  Buffer allocate(const Buffer& buffer);
  Buffer local(std::string name, DType dtype, int64_t size = 1);
  void store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value);
  void copy(const Region& source, const Region& destination) { add(Copy{source, destination}); }
  void run(Opcode opcode, std::vector<Expr> operands = {}, Modifiers modifiers = {});

  void when(const Expr& condition, const std::function<void()>& then_body,
            const std::function<void()>& else_body = {});
  void loop(std::string name, const Expr& extent, LoopKind kind,
            const std::function<void(const Var&)>& body);
  void unrolled(std::string name, int64_t extent, const std::function<void(const Var&)>& body) {
    loop(std::move(name), i32(extent), LoopKind::Unrolled, body);
  }
  void parallel(const std::vector<int64_t>& shape,
                const std::function<void(const std::vector<Expr>&)>& body);

  void parallel(const FragmentLayout& layout,
                const std::function<void(const std::vector<Expr>&)>& body);

  /// What `body` writes, instead of adding it.
  Stmt capture(const std::function<void()>& body);

  Stmt finish() const { return block(stmts_); }

 private:
  SourceLoc loc_;
  Facts& facts_;
  std::vector<Stmt> stmts_;
};

/// The value of a one-element local buffer.
inline Expr value_of(const Buffer& variable) { return load(variable, {i32(0)}); }

/// Puts `replacement`, which has one more axis in front, in place of `buffer`, at `index` on it.
Stmt add_leading_index(const Stmt& root, const Buffer& buffer, const Buffer& replacement,
                       const Expr& index);

/// Drops the Allocate of each buffer that `unwanted` picks.
Stmt drop_allocations(const Stmt& root, const std::function<bool(const Buffer&)>& unwanted);

/// A buffer of the same name and dtype as `model`.
Buffer sibling(const Buffer& model, Scope scope, const std::vector<int64_t>& shape);

/// The flat array that stores a tile.
Buffer storage_for(const Buffer& tile);

/// A shared tile to hold the elements of a fragment.
Buffer in_memory(const Buffer& fragment);

}  // namespace tw
