#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "builder/aliases.h"
#include "builder/definitions.h"
#include "builder/ownership.h"
#include "builder/tile_layouts.h"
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

  /// Lets the mistakes through that `examine` can find later, for a front end that reports them
  /// all.
  void be_lenient() { lenient_ = true; }

  /// Sets the line that statements and errors are laid at from now on.
  void at(const SourceLoc& loc) { loc_ = loc; }

  /// Declare parameters, in any order. Without strides, a tensor is dense and row-major.
  Buffer tensor(std::string name, DType dtype, std::vector<Expr> shape, std::vector<Expr> strides);
  Var scalar(std::string name, DType dtype);

  /// For programs that the compiler writes itself: a parameter, and storage, just as described.
  Buffer tensor(BufferInfo info);
  Buffer allocate(BufferInfo info);

  Var pointer(std::string name) {
    return pointers_.emplace_back(scalar(std::move(name), DType::I64));
  }
  /// A function that computes and has no kernel is plain: it becomes the work of one thread.
  Function finish(std::vector<Parameter> parameters);
  bool is_plain() const { return first_plain_.has_value(); }

  /// Each of these opens a frame, which takes the statements that follow until the matching `end`.
  /// Those of loops and kernels return the indices.
  std::vector<Var> begin_kernel(const std::vector<std::string>& names, std::vector<Expr> grid,
                                int64_t threads, int blocks_per_sm = 0,
                                std::vector<int64_t> cluster = {});
  /// So many blocks of the current kernel must fit in an SM's registers.
  void share_sm(int blocks) { kernel_.blocks_per_sm = blocks; }
  std::vector<Var> begin_parallel(const std::vector<std::string>& names, std::vector<Expr> extents);
  Expr begin_for(const std::string& name, Expr start, Expr stop, Expr step,
                 LoopKind kind = LoopKind::Serial, int stages = 0, int splits = 0);
  void begin_if(const Expr& given);
  void begin_while();
  void end();

  /// Turns the innermost frame from an `if` into its `else`.
  void begin_else();

  /// Ends an `if` that stands for an arm of a choice, and gives the values that it computed.
  std::vector<Expr> end_with(std::vector<Expr> values);

  /// Gives the innermost frame, a `while`, its condition. What it holds so far computes that.
  void test_while(const Expr& condition);

  void jump(bool leaves_loop);

  /// What `value` is at this point, whatever is stored later.
  Expr snapshot(const std::string& name, const Expr& value);

  /// A place in the program so far: a frame's depth, and a count of its statements.
  using Moment = std::pair<size_t, size_t>;
  Moment now() const;

  /// What `value` was at an earlier place in an open frame. Only if it may have changed since is a
  /// snapshot put there.
  Expr as_it_was(const Moment& then, const Expr& value);

  /// A snapshot that is always a variable. Outside kernels, the host then computes it for them.
  Expr bind(const std::string& name, const Expr& value);

  Buffer allocate(std::string name, DType dtype, Scope scope, std::vector<Expr> shape);
  void store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& given);

  /// The same bits in another shape, or as another type; row by row, unless there are strides.
  Buffer alias(std::string name, const Buffer& of, DType dtype, std::vector<Expr> shape,
               std::vector<Expr> strides = {});

  /// Says what the current kernel reads outside a tensor, in place of zero.
  void pad(const Buffer& tensor, const Expr& value);

  /// A tensor at the address that an integer holds.
  Buffer tensor_at(std::string name, const Expr& pointer, DType dtype, std::vector<Expr> shape,
                   std::vector<Expr> strides);

  View view(const Buffer& buffer, const std::vector<Subscript>& subscripts) const;

  /// The same part of the buffer as `view` names at this point.
  View snapshot(const std::string& name, View view);

  void copy(const View& source, const View& destination);
  void fill(const View& destination, const Expr& value);
  /// With `metadata`, `a` is sparse.
  void gemm(const View& a, const View& b, const View& c, bool transpose_a, bool transpose_b,
            WarpPolicy policy, const Expr& clear, bool only_starts = false,
            const std::optional<View>& metadata = {}, bool transpose_metadata = false);

  /// Says which threads hold a fragment, run the Parallel that has just begun, or make the copy
  /// that has just been written.
  void place(const Buffer& fragment, Ownership wish);
  void place_loop(const Var& first, Ownership wish);
  void place_copy(const Ownership& wish);

  /// Says how a shared tile lies in memory, in case the program comes to see its addresses.
  void place_tile(const Buffer& tile, TileWish wish);

  struct Reduction {
    BinaryOp op;  ///< Add, Min, Max, And, Or or Xor.
    bool clears = true;
    bool of_magnitudes = false;
    bool propagates_nan = false;
  };
  void reduce(const View& source, const View& destination, int axis, const Reduction& how);

  /// A fragment for which `r[i] = op(r[i], x)` in a Parallel combines the values of all iterations.
  Buffer allocate_reducer(std::string name, DType dtype, std::vector<Expr> shape, BinaryOp op);
  BinaryOp operator_of(const Buffer& reducer) const;

  /// A relaxed atomic operation; ir/stmt.h has the meaning of the fields.
  struct Atomic {
    UpdateKind kind = UpdateKind::Combine;
    BinaryOp op = BinaryOp::Add;
    Reach reach = Reach::Device;
    bool returns_previous = false;
    Expr expected{};
  };
  /// Updates each element of a view by one value, or by those of another view.
  Expr atomic(const View& destination, const Expr& value, const Atomic& how);
  void atomic_copy(const View& source, const View& destination, const Atomic& how);
  void fence(Reach reach, bool sequential);

  /// Asks for part of a tensor to be brought into the cache.
  void prefetch(const View& part);

  /// The thread's number, and what `value` is in a lane of its warp. The lanes of `mask` take part.
  Expr thread() const;
  Expr shuffle(const Expr& value, const Expr& lane, const Expr& mask);
  /// A bit for each lane of `mask` in which `predicate` holds, or whose value has the same bits.
  Expr ballot(const Expr& predicate, const Expr& mask);
  Expr match(const Expr& value, const Expr& mask);
  /// The same for the whole warp and some low bits of an int32, which takes less time.
  Expr match(const Expr& value, int bits);
  Expr active_lanes();
  void end_thread();

  /// Barriers: for the block, for some lanes, for so many threads, and for the grid.
  void barrier();
  void warp_barrier(const Expr& mask);
  void numbered_barrier(const Expr& id, const Expr& threads, bool waits);
  void grid_barrier();

  /// An array of mbarriers, each ready for so many arrivals a phase.
  Buffer allocate_barriers(std::string name, const std::vector<int64_t>& arrivals);
  /// One of the instructions on an mbarrier, with its other operand if it has one.
  void signal(Opcode opcode, const View& barrier, const std::optional<Expr>& operand);
  /// A fence, a commit, a wait or a change of registers: an instruction that has only a count.
  void order(Opcode opcode, int count);
  /// A copy into a shared tile that the barrier, or else the next group, waits for.
  void start_copy(const View& source, const View& destination, const std::optional<View>& barrier);
  /// One thread's copy of consecutive elements, as part of its next group; of zeros unless
  /// `wanted`.
  void start_thread_copy(const View& source, const View& destination, int64_t count,
                         const Expr& wanted);

  /// The block's rank in its cluster; ClusterSync, ClusterArrive or ClusterWait; and barriers that
  /// are ready in every block of the cluster before any block begins.
  Expr cluster_rank() const;
  void cluster_barrier(Opcode opcode, bool is_relaxed = false);
  Buffer allocate_cluster_barriers(std::string name, const std::vector<int64_t>& arrivals);
  /// An arrival of each thread at an mbarrier of the block that has `rank`.
  void arrive_remotely(const View& barrier, const Expr& rank);
  /// A copy into a shared tile of that block. With a barrier it is only started, and is one arrival
  /// there.
  void copy_remotely(const View& source, const View& destination, const Expr& rank,
                     const std::optional<View>& barrier);
  /// This thread stores a word to an element of a shared tile in that block.
  void store_remotely(const View& element, const Expr& value, const Expr& rank);
  /// A copy in which the blocks of a mask of ranks all get the source that the first of them names.
  /// With a barrier it is only started, as by `start_copy`.
  void multicast(const View& source, const View& destination, int64_t mask,
                 const std::optional<View>& barrier);

  /// Where an element is, as ir/buffer.h's Address says. A shared tile then stays where it is.
  Expr address_of(const View& element);

  /// Instructions that a program runs itself; ir/opcode.h has their meaning. A View stands for the
  /// place of its first element.
  using Operand = std::variant<Expr, View>;
  void load_matrices(const View& rows, const View& registers, int count, bool transposes);
  void multiply_in_warp(const View& d, const View& a, const View& b, const Modifiers& form);
  void multiply_in_warpgroup(const View& d, const Operand& a, const Expr& b,
                             const Expr& accumulates, const Modifiers& form);
  /// `op` needs no variable. Equal descriptions give the same one.
  Expr describe_tensor(MakeTensorMap op);
  void load_box(const Expr& map, const View& barrier, const View& tile,
                const std::vector<Expr>& corner);

  /// CUDA source for the current kernel, and a call into it. A View is passed by its address.
  void include(std::string source);
  Expr call(const std::string& function, const std::vector<Operand>& arguments,
            std::optional<DType> result);
  /// Prints the texts with a value between each two; or ends the launch with an error.
  void print(std::vector<std::string> texts, const std::vector<Expr>& values);
  void fail(const std::string& message);
  /// An error that need not stop the thread, nor make the host wait to hear of it. It is for
  /// the ready operations, whose kernels serve many lines of a program, and so names none.
  void report(const std::string& message);

  /// For those who make tile operations of these calls: the block's size; whether its threads share
  /// an operation; an operand of constant size; and an axis of that, counted from the front.
  int64_t threads() const { return kernel_.threads; }
  bool is_collective(std::string_view what, std::initializer_list<const View*> operands) const;
  Region tile(const View& view, std::string_view role) const;
  int checked_axis(int axis, const Region& of) const;

  /// Whether what is being written may be the work of a warp role rather than of the block.
  bool may_be_in_role() const;

  /// Whether two integers are plainly equal, given what their names stand for.
  bool are_equal(const Expr& a, const Expr& b) const { return definitions_.difference(a, b) == 0; }

  /// Whether a subscript counts from the end, as a negative constant does.
  bool counts_backward(const Expr& index) const {
    return is_integer(index.dtype()) && definitions_.counts_backward(index);
  }

  int64_t statements_emitted() const { return emitted_; }
  const std::vector<Warning>& warnings() const { return warnings_; }

 private:
  friend class ClusterCopy;
  friend class Remote;

  enum class FrameKind : uint8_t { Function, Kernel, Parallel, For, While, Then, Else };

  struct Frame {
    FrameKind kind;
    SourceLoc loc;
    std::function<Stmt(const Stmt& body)> close;
    std::vector<Stmt> stmts{};
    std::vector<const void*> names{};     ///< The variables and buffers that die with it.
    Expr condition{};                     ///< Of an `if` or a `while`.
    bool continued = false;               ///< It is a Parallel that holds a `continue`.
    std::vector<Stmt> before{}, after{};  ///< To stand around the statement that it becomes.
  };

  /// The two sides of a copy, the axes on which they pair up, and the extent along each pair.
  struct Pairing {
    View source, destination;
    std::vector<int> from{}, to{};
    std::vector<Expr> extents{};
    std::vector<bool> clipped{};  ///< The destination may end sooner, at run time.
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

  Expr compact(const Expr& value);
  void emit_on_host(const Stmt& s);
  void declare(const void* id);
  std::vector<Var> declare_indices(const std::vector<std::string>& names);

  void require_kernel(std::string_view what) const;
  void require_code(std::string_view what) const;
  void presume_plain(const std::string& otherwise) const;
  Stmt as_one_thread(const Stmt& body);
  void require_whole_block(std::string_view what) const;
  Stmt finish_kernel(Kernel kernel, const SourceLoc& loc);
  void form_cluster(const std::vector<Var>& blocks, const std::vector<Expr>& grid,
                    std::vector<int64_t> cluster);
  void use_cluster(std::string_view what);
  Expr checked_rank(const Expr& rank);
  Stmt initialize_barriers() const;
  Expr barrier_address(const View& barrier) const;
  BufferInfo packed(BufferInfo tensor, bool is_dense) const;
  bool is_known_on_host(const Expr& value) const;
  Buffer tensor_view(std::string name, const Buffer& of, DType dtype,
                     const std::vector<Expr>& shape, const std::vector<Expr>& strides);
  Expr registers(const View& first, int count, std::string_view role) const;
  Expr shared_address(const View& element, std::string_view role) const;
  Buffer memory_of(const Buffer& buffer) const;
  Expr vote(Opcode opcode, std::vector<Expr> operands, int count);
  Expr lane_mask(const Expr& mask);
  void require_whole_warps(std::string_view what) const;
  void require_usable(const Expr& e) const;
  void require_usable(const Buffer& buffer) const;
  void require_usable(const View& view) const;

  Region region(const View& view, const std::vector<int>& axes,
                const std::vector<Expr>& extents) const;
  Region matrix(const View& view, std::string_view role) const;
  View spread(const View& corner, const View& other);
  void for_each_point(const std::vector<Expr>& extents, bool collective,
                      const std::function<void(const std::vector<Expr>&)>& body,
                      LoopKind innermost = LoopKind::Unrolled);

  bool may_overlap(const View& a, const View& b) const;
  Pairing pair_up(std::string_view what, const View& source, const View& destination);
  void transfer(const View& source, const View& destination, const std::optional<Atomic>& op);

  void update(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value,
              BinaryOp op, Reach reach = Reach::Device);
  void store_to_reducer(const Expr& element, const Expr& value);

  void require_integers(const Buffer& buffer, BinaryOp op) const;
  void require_atomic(const Buffer& buffer, const Atomic& how) const;

  std::string name_;
  SourceLoc loc_;
  std::vector<Frame> frames_;
  std::set<const void*> in_scope_;
  std::map<Buffer, BinaryOp> reducers_;
  std::set<Buffer> atomic_results_;
  std::vector<Var> pointers_;

  /// What belongs to the current kernel.
  struct Current {
    Var thread;
    int64_t threads = 0;
    Expr block{}, blocks{};  ///< Its number in the grid, and their count, as int64.
    std::map<Buffer, std::vector<int64_t>> barriers{};
    std::vector<std::string> sources{};
    std::map<Buffer, bool> escaping{};  ///< Whether the program keeps each one's address, too.
    std::map<Buffer, TileWish> tile_layouts{};
    std::map<Buffer, Expr> paddings{};
    std::vector<MakeTensorMap> maps{};
    std::map<Buffer, Ownership> fragment_layouts{};
    std::map<Var, Ownership> loop_layouts{};
    std::map<std::pair<const void*, TeamRole>, Buffer>
        of_team{};                   ///< What each tensor has been given.
    std::vector<int64_t> cluster{};  ///< An extent for each axis of the grid, if only of 1.
    Expr rank{};
    std::set<Buffer> sent{};       ///< The tiles whose layouts a copy between blocks relies on.
    bool has_cluster = false;      ///< It is larger than one block, or the program uses it.
    bool shares_barriers = false;  ///< Other blocks may use its mbarriers from the start.
    int blocks_per_sm = 0;
    Stmt beginning{}, ending{};
  } kernel_;

  /// Why the function must be plain, which is the error if a kernel follows.
  mutable std::optional<Warning> first_plain_;
  bool has_long_axis_ = false;  ///< Some tensor's axis may need 64-bit indices.
  Aliases aliases_;
  std::map<Buffer, Buffer> viewed_;  ///< The tensors that lie over others, and those others.
  Definitions definitions_;
  std::vector<Warning> warnings_;
  int64_t emitted_ = 0;
  bool lenient_ = false;
};

}  // namespace tw
