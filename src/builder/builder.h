#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "builder/aliases.h"
#include "builder/definitions.h"
#include "ir/function.h"

namespace tw {

/// What stands between two commas of a subscript: an index, or a half-open slice.
struct Subscript {
  Expr start;  ///< A slice may leave out either end.
  Expr stop{};
  bool is_slice = false;
};

/// A part of a buffer as the user wrote it. Unlike a Region's, its extents may be run-time values.
struct View {
  Buffer buffer;
  std::vector<Expr> origin;
  std::vector<Expr> extents;  ///< Null on an axis that is indexed rather than sliced.
  bool is_whole = false;      ///< The buffer was named without a subscript.

  static View whole(const Buffer& buffer);
  bool is_element() const;
};

/// Reads an element, after the same treatment of its indices as a store gives them.
Expr read_element(const Buffer& buffer, const std::vector<Expr>& indices);

/// Makes a Function from a front end's calls, which come in program order. Whatever the language
/// forbids is a CompileError; one from a helper that knows no line is left to the front end to
/// place. A builder that has thrown is of no further use.
class Builder {
 public:
  struct Warning {
    SourceLoc loc;
    std::string text;
  };

  Builder(std::string name, const SourceLoc& loc);

  /// Sets the line that statements and errors are laid at from now on.
  void at(const SourceLoc& loc) { loc_ = loc; }

  /// Declare parameters, in any order. Without strides, a tensor is dense and row-major.
  Buffer tensor(std::string name, DType dtype, std::vector<Expr> shape, std::vector<Expr> strides);
  Var scalar(std::string name, DType dtype);

  Function finish(std::vector<Parameter> parameters);

  /// Each of these opens a frame, which takes the statements that follow until the matching `end`.
  /// Those of loops and kernels return the indices.
  std::vector<Var> begin_kernel(const std::vector<std::string>& names, std::vector<Expr> grid,
                                int64_t threads);
  std::vector<Var> begin_parallel(const std::vector<std::string>& names, std::vector<Expr> extents);
  Expr begin_for(const std::string& name, Expr start, Expr stop, Expr step,
                 LoopKind kind = LoopKind::Serial, int stages = 0);
  void begin_if(const Expr& given);
  void begin_while();
  void end();

  /// Turns the innermost frame from an `if` into its `else`.
  void begin_else();

  /// Gives the innermost frame, a `while`, its condition. What it holds so far computes that.
  void test_while(const Expr& condition);

  void jump(bool leaves_loop);

  /// What `value` is at this point, whatever is stored later.
  Expr snapshot(const std::string& name, const Expr& value);

  Buffer allocate(std::string name, DType dtype, Scope scope, std::vector<Expr> shape);
  void store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& given);

  /// The same elements in another shape, or as another type of the same size.
  Buffer alias(std::string name, const Buffer& of, DType dtype, std::vector<Expr> shape);

  View view(const Buffer& buffer, const std::vector<Subscript>& subscripts) const;

  /// The same part of the buffer as `view` names at this point.
  View snapshot(const std::string& name, View view);

  void copy(const View& source, const View& destination);
  void fill(const View& destination, const Expr& value);
  void gemm(const View& a, const View& b, const View& c, bool transpose_a, bool transpose_b,
            WarpPolicy policy, const Expr& clear);

  struct Reduction {
    BinaryOp op;  ///< Add, Min or Max.
    bool clears = true;
    bool of_magnitudes = false;
    bool propagates_nan = false;
  };
  void reduce(const View& source, const View& destination, int axis, const Reduction& how);
  void scan(const View& source, const View& destination, int axis, bool reverse);

  /// A fragment for which `r[i] = op(r[i], x)` in a Parallel combines the values of all iterations.
  Buffer allocate_reducer(std::string name, DType dtype, std::vector<Expr> shape, BinaryOp op);

  /// Combines one value into each element of a view. Returns the old element if asked to.
  Expr atomic(const View& destination, const Expr& value, BinaryOp op, bool returns_previous);
  void atomic_copy(const View& source, const View& destination, BinaryOp op);

  /// The thread's number; what `value` is in a lane of its warp; and a barrier for its block.
  Expr thread() const;
  Expr shuffle(const Expr& value, const Expr& lane);
  void barrier();

  int64_t statements_emitted() const { return emitted_; }
  const std::vector<Warning>& warnings() const { return warnings_; }

 private:
  enum class FrameKind : uint8_t { Function, Kernel, Parallel, For, While, Then, Else };

  struct Frame {
    FrameKind kind;
    SourceLoc loc;
    std::function<Stmt(const Stmt& body)> close;
    std::vector<Stmt> stmts{};
    std::vector<const void*> names{};  ///< The variables and buffers that die with it.
    Expr condition{};                  ///< Of an `if` or a `while`.
    bool continued = false;            ///< It is a Parallel that holds a `continue`.
  };

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw CompileError(loc_, parts...);
  }
  template <class... Parts>
  void warn(const Parts&... parts) {
    warnings_.push_back({loc_, cat(parts...)});
  }

  void open(FrameKind kind, std::function<Stmt(const Stmt&)> close);
  bool inside(FrameKind kind) const;
  void emit(const Stmt& s);
  Expr bind(const std::string& name, const Expr& value);
  Expr compact(const Expr& value);
  void declare(const void* id);
  std::vector<Var> declare_indices(const std::vector<std::string>& names);

  void require_kernel(std::string_view what) const;
  void require_whole_block(std::string_view what) const;
  void require_usable(const Expr& e) const;
  void require_usable(const Buffer& buffer) const;
  void require_usable(const View& view) const;

  bool is_collective(std::string_view what, std::initializer_list<const View*> operands) const;
  Region region(const View& view, const std::vector<int>& axes,
                const std::vector<Expr>& extents) const;
  Region tile(const View& view, std::string_view role) const;
  Region matrix(const View& view, std::string_view role) const;
  View spread(const View& corner, const View& other);
  void for_each_point(const std::vector<Expr>& extents, bool collective,
                      const std::function<void(const std::vector<Expr>&)>& body);

  bool may_overlap(const View& a, const View& b) const;
  void transfer(const View& source, const View& destination, std::optional<BinaryOp> op);

  void update(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value,
              BinaryOp op);
  void store_to_reducer(const Expr& element, const Expr& value);

  void require_atomic(const Buffer& buffer) const;
  int checked_axis(int axis, const Region& of) const;

  std::string name_;
  SourceLoc loc_;
  std::vector<Frame> frames_;
  std::set<const void*> in_scope_;
  std::map<Buffer, BinaryOp> reducers_;
  std::set<Buffer> atomic_results_;
  Var thread_;
  int64_t threads_ = 0;         ///< Of the current kernel.
  bool has_long_axis_ = false;  ///< Some tensor's axis may need 64-bit indices.
  Aliases aliases_;
  Definitions definitions_;
  std::vector<Warning> warnings_;
  int64_t emitted_ = 0;
};

}  // namespace tw
