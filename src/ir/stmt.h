#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/buffer.h"
#include "ir/expr.h"
#include "ir/opcode.h"
#include "support/error.h"

/// Statements, for all levels of the IR.
///
/// - Host level is what stands outside kernels: Block, Let, Allocate of global scratch, If, For,
///   and either Kernel (before lowering) or MakeTensorMap and Launch (after).
/// - Tile level is the body of a Kernel. It means what one thread would compute by running it in
///   order, block by block.
/// - Scheduled level is what a GPU's block runs: WarpRoles side by side, each with a TileLoop, and
///   Pipes between them. Shared buffers have their places.
/// - Thread level is the body of a Launch: what each thread runs. It has instructions and flat
///   offsets, and no tile operations, roles, pipes or fragments.
namespace tw {

enum class StmtKind : uint8_t {
  Block,
  Let,
  Allocate,
  Store,
  Update,
  If,
  For,
  While,
  Jump,
  Parallel,
  Copy,
  Fill,
  Gemm,
  Async,
  Await,
  WarpRole,
  TileLoop,
  Pipe,
  Handover,
  Instruction,
  Call,
  Print,
  Kernel,
  MakeTensorMap,
  Launch,
};

class Stmt {
 public:
  /// Does nothing. Blocks drop it.
  Stmt() = default;

  template <class Op>
  Stmt(const SourceLoc& loc, Op op)
      : node_(std::make_shared<const Holder<Op>>(Holder<Op>{{Op::kKind, loc}, std::move(op)})) {}

  explicit operator bool() const { return node_ != nullptr; }
  StmtKind kind() const { return node_->kind; }
  SourceLoc loc() const { return node_ ? node_->loc : SourceLoc(); }

  /// The node, if it is an `Op`.
  template <class Op>
  const Op* as() const {
    return node_ && kind() == Op::kKind ? &static_cast<const Holder<Op>&>(*node_).op : nullptr;
  }

  bool same_as(const Stmt& other) const { return node_ == other.node_; }
  const void* id() const { return node_.get(); }

 private:
  struct Node {
    StmtKind kind;
    SourceLoc loc;
  };
  template <class Op>
  struct Holder : Node {
    Op op;
  };

  std::shared_ptr<const Node> node_;
};

/// Two or more statements in order, none of them a block. Make one with `block`.
struct Block {
  static constexpr StmtKind kKind = StmtKind::Block;
  std::vector<Stmt> stmts;
};

/// Evaluates `value` here, and names it for the rest of the enclosing block.
struct Let {
  static constexpr StmtKind kKind = StmtKind::Let;
  Var var;
  Expr value;
};

/// Brings an uninitialised buffer to life for the rest of the enclosing block.
struct Allocate {
  static constexpr StmtKind kKind = StmtKind::Allocate;
  Buffer buffer;
  int64_t offset = -1;  ///< Once placed: a shared buffer's byte offset in the block's memory.
  /// If set, the buffer is global, and another shape or type for the memory of this dense tensor.
  Buffer over{};
};

/// Writes an element, or a vector of them; indexed like a Load. The value has the buffer's dtype.
/// At tile level, a store to a global element out of bounds is dropped.
struct Store {
  static constexpr StmtKind kKind = StmtKind::Store;
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
};

enum class UpdateKind : uint8_t {
  Combine,
  Replace,  ///< The element becomes `value`.
  Read,     ///< It stays as it is.
  Swap,     ///< It becomes `value` if it has the bits of `expected`.
};

/// Combines `value` into an element, indivisibly, by `op`: Add, Min, Max, And, Or or Xor.
/// Iterations of a Parallel, and blocks, may update one element in any order. On a tensor or a
/// shared tile this is an atomic operation, and on a fragment a reduction: there the loop must not
/// otherwise use the fragment. In lowered code the value may be a vector, whose lanes are updated
/// one by one.
struct Update {
  static constexpr StmtKind kKind = StmtKind::Update;
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  BinaryOp op;
  Buffer previous{};  ///< If set, a one-element local buffer that gets the element's old value.
  UpdateKind kind = UpdateKind::Combine;  ///< The other kinds are for memory, and ignore `op`.
  Expr expected{};
  Reach reach = Reach::Device;
};

struct If {
  static constexpr StmtKind kKind = StmtKind::If;
  Expr condition;
  Stmt then_body;
  Stmt else_body{};
};

/// How a loop should be compiled. All kinds mean the same.
enum class LoopKind : uint8_t {
  Serial,
  Rolled,      ///< Not worth unrolling: its body is large already.
  Unrolled,    ///< The extent is constant.
  Vectorized,  ///< The iterations are independent.
};

/// Runs `body` with `var` = 0, 1, ... below `extent`, which is evaluated once and has var's type.
struct For {
  static constexpr StmtKind kKind = StmtKind::For;
  static constexpr int kAnyStages = INT32_MAX;  ///< As many as pay on the target.
  Var var;
  Expr extent;
  Stmt body;
  LoopKind loop_kind = LoopKind::Serial;
  int stages = 0;  ///< A hint: copies may run this many iterations ahead of their use.
  int splits =
      0;  ///< A hint: this many blocks should share the iterations, and add up their accumulators.
};

struct While {
  static constexpr StmtKind kKind = StmtKind::While;
  Expr condition;
  Stmt body;
};

/// `break` or `continue`, on the innermost For or While. It never leaves a Parallel.
struct Jump {
  static constexpr StmtKind kKind = StmtKind::Jump;
  bool leaves_loop;
  bool ends_thread = false;  ///< It is a `return` instead. None is left in a finished Kernel.
};

/// Runs `body` once for each point of a box, in any order. The variables are int32, and the body
/// has no tile operations.
struct Parallel {
  static constexpr StmtKind kKind = StmtKind::Parallel;
  std::vector<Var> vars;
  std::vector<Expr> extents;
  Stmt body;
  std::optional<FragmentLayout> layout{};  ///< Set by layout inference, or from the wish.
  bool is_tile_operation = false;        ///< It spells one out, and must not depend on the thread.
  std::optional<FragmentLayout> wish{};  ///< The program's layout, kept if it could tell.
};

/// Copies between two regions of equal shape, casting if their dtypes differ. Global elements out
/// of bounds read as zero and are not written.
struct Copy {
  static constexpr StmtKind kKind = StmtKind::Copy;
  Region source, destination;

  /// For one that is only started: the Address of an mbarrier whose current phase waits for it.
  /// Without that, it is part of the threads' next group of cp.async.
  Expr barrier{};
  /// If set, both blocks of a cluster want the copy, and each multicasts the half of this number.
  Expr multicast_rank{};
  Expr cache_policy{};                   ///< For TMA, if set.
  std::optional<FragmentLayout> wish{};  ///< As for a Parallel.
  /// If not zero, a bit for each rank in the program's cluster. The whole copy goes to all of those
  /// blocks, and its bytes are counted on the barrier in each.
  int cluster_mask = 0;
};

struct Fill {
  static constexpr StmtKind kKind = StmtKind::Fill;
  Region destination;
  Expr value;  ///< Has the buffer's dtype.
};

/// A hint: how to divide a GEMM's accumulator among warps. The numbers are TileLang's.
enum class WarpPolicy : uint8_t { Square = 0, FullRow = 1, FullCol = 2 };

/// c += op(a) op(b), or c = op(a) op(b) if `clear` is true. All three regions have rank 2.
struct Gemm {
  static constexpr StmtKind kKind = StmtKind::Gemm;
  Region a, b, c;
  bool transpose_a = false;  ///< a is K x M.
  bool transpose_b = false;  ///< b is N x K.
  Expr clear;                ///< A bool.
  WarpPolicy policy = WarpPolicy::Square;

  /// Set by lowering: the name of an MmaAtom, and how many warps divide each axis of c.
  std::string atom{};
  int warps_m = 1;
  int warps_n = 1;

  /// If it has a buffer, `a` holds only half of K, and these integers say which half:
  /// lower/sparse.h has the code.
  Region metadata{};
  bool transpose_metadata = false;

  int64_t m() const { return c.shape[0]; }
  int64_t n() const { return c.shape[1]; }
  int64_t k() const { return b.shape[transpose_b ? 1 : 0]; }
  int64_t depth_of_a() const { return a.shape[transpose_a ? 0 : 1]; }
  bool is_sparse() const { return bool(metadata.buffer); }
  int64_t terms_in_nibble() const { return bytes(a.buffer->dtype) == 4 ? 2 : 4; }

  std::vector<Region Gemm::*> inputs() const {
    if (is_sparse()) return {&Gemm::a, &Gemm::b, &Gemm::metadata};
    return {&Gemm::a, &Gemm::b};
  }
  std::vector<Region Gemm::*> operands() const {
    std::vector all = inputs();
    all.push_back(&Gemm::c);
    return all;
  }
};

/// Only starts a Copy, a Gemm, or a Parallel that gathers a tile; a later wait finishes it. Doing
/// it at once is always right, so a rewrite that makes something else of the operation unwraps it.
struct Async {
  static constexpr StmtKind kKind = StmtKind::Async;
  Stmt operation;
};

/// Finishes all the GEMMs that have been started but the last few. Those that it finishes have used
/// their operands until here.
struct Await {
  static constexpr StmtKind kKind = StmtKind::Await;
  int left_running = 0;
  std::vector<Buffer> operands{}, accumulators{};
};

/// Threads of a block with consecutive numbers.
struct ThreadRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  bool holds(const ThreadRange& other) const {
    return first <= other.first && other.end() <= end();
  }
  bool meets(const ThreadRange& other) const { return first < other.end() && other.first < end(); }
  auto operator<=>(const ThreadRange&) const = default;
};

/// Some of a block's threads run `body` as if they were a block themselves, and share its tile
/// operations. They are whole warps, or one thread. The others go on to the next statement.
struct WarpRole {
  static constexpr StmtKind kKind = StmtKind::WarpRole;
  ThreadRange threads;
  Stmt body;
};

/// How the points of a grid come to blocks. A point is called a tile here.
enum class TileScheduling : uint8_t {
  OneEach,
  Static,   ///< Persistent blocks take them in turn.
  Dynamic,  ///< A persistent block takes the next when its producer is free.
};

/// A numbering of a grid's tiles; lower/block_order.h says how it is chosen.
struct TileOrder {
  int concurrent = 1;  ///< About how many run at once.
  int64_t band = 1;    ///< So many rows of the grid are gone through side by side.
  int paired_axis =
      -1;  ///< If any: tiles 2n and 2n + 1 are neighbours along it, and form a cluster.
  int sloping_axis = -1;  ///< If any: tiles grow or shrink along it, and the longest come first.
  bool rises = false;
};

/// Runs `body` for each tile that is given to the block, with the Kernel's indices standing for it.
/// All of a block's roles go through the same tiles.
struct TileLoop {
  static constexpr StmtKind kKind = StmtKind::TileLoop;
  TileScheduling scheduling = TileScheduling::OneEach;
  TileOrder order;
  Stmt body;
  bool is_producer = false;
  Buffer mailbox{};  ///< If dynamic: where the producer tells the others which tile comes next.
};

/// Opens a ring of slots that one role fills and another empties. The tiles in it have a first axis
/// that counts the slots.
struct Pipe {
  static constexpr StmtKind kKind = StmtKind::Pipe;
  Buffer barriers;  ///< Names the pipe. Row 0 says that a slot is full, and row 1 that it is empty.
  int writers = 1, readers = 1;  ///< How many threads, and how many warps, arrive on those.
  int64_t tma_bytes = 0;         ///< Of a slot.
  bool gathers = false;          ///< All the writing role's threads fill a tile by cp.async.
  int blocks = 1;                ///< Of a cluster, that write each other's slots.

  int depth() const { return static_cast<int>(barriers.static_shape().back()); }
};

/// One role's step at a Pipe. Each role counts slots as its own code runs.
struct Handover {
  static constexpr StmtKind kKind = StmtKind::Handover;
  enum class Step : uint8_t {
    Acquire,  ///< The writer waits until the slot is empty.
    Commit,   ///< The slot is full once the copies into it have landed.
    Wait,     ///< The reader waits until it is.
    Release,
    ReleasePrevious,  ///< The same for the slot before.
    Advance,          ///< Either goes on to the next slot.
    Drain,            ///< At its end, the writer waits until every slot is empty.
  };
  Step step{};
  Buffer pipe;
  Buffer slot;  ///< The role's own int32 variable.
};

/// One GPU instruction; ir/opcode.h lists the operands, and says which may stand at tile level.
struct Instruction {
  static constexpr StmtKind kKind = StmtKind::Instruction;
  Opcode opcode;
  std::vector<Expr> operands{};
  Modifiers modifiers{};

  /// For a wait: the shared buffers that hold new data afterwards. Only lowering looks at this.
  std::vector<Buffer> completes{};
  std::vector<Buffer> reads{};  ///< For a program's own wgmma: the tiles that it may describe.
};

/// Each thread calls a function of the user's own CUDA source. An Address is passed as a pointer.
struct Call {
  static constexpr StmtKind kKind = StmtKind::Call;
  std::string function;
  std::vector<Expr> arguments;
  Buffer result{};  ///< If set, a one-element local buffer.
};

/// Each thread prints a line: the texts, with a value between each two. Values are int64, uint64
/// or float64.
struct Print {
  static constexpr StmtKind kKind = StmtKind::Print;
  std::vector<std::string> texts;
  std::vector<Expr> values{};
  /// The line is the error with which the call ends. Its only value, if any, is the world's link,
  /// through which a GPU then reports it.
  bool fails = false;
  /// The thread could go on without harm. On a GPU it does, and leaves word for the host. Any
  /// further texts, with the values between them, say the same in more detail for the simulator.
  bool goes_on = false;
};

/// Stream-K: a block runs the iterations from `first` to before `end` of a tile's main loop. If
/// that is not all of them, another block goes on from there, and they meet at a `slot`.
struct TileShare {
  Expr iterations{};  ///< An int32 that the host knows. Without it, every tile is run whole.
  Var first{}, end{}, slot{};
  int slots = 0;
};

/// Runs a tile-level body once for each point of a grid, in any order. An empty grid runs nothing.
struct Kernel {
  static constexpr StmtKind kKind = StmtKind::Kernel;
  std::vector<Var> blocks;  ///< One to three int32 indices; the first varies fastest.
  std::vector<Expr> grid;
  Var thread;  ///< The int32 number of the thread within its block.
  int threads;
  Stmt body;
  std::vector<std::string> sources{};  ///< CUDA source that defines what the body calls.
  int blocks_per_sm = 0;  ///< If positive, registers should be rationed so that this many fit.
  /// The program's own cluster, if it has one: a box of blocks that run at once, and can reach each
  /// other's shared memory. Each extent divides the grid's. Ranks count along the first axis first.
  std::vector<int64_t> cluster{};

  // Lowering for a GPU sets the rest.
  Var warp{};  ///< Known to the assembler to be the same in all lanes.
  Var lane{};
  Var leader{};                   ///< A bool that is true in one lane of each warp.
  bool counts_by_warp = false;    ///< Layouts' indices are written in `warp` and `lane`.
  bool schedules_itself = false;  ///< The compiler adds no threads, and moves no copies.
  /// The blocks of a cluster that split-K gives each tile to, and this one's number among them.
  int splits = 1;
  Var split{};
  TileShare share{};
};

/// How TMA's im2col mode walks along one axis of an image: from `lower`, by `stride`, as far as
/// `upper` past the last pixel. It then starts again, one step further along the next axis.
struct PixelWalk {
  int lower = 0, upper = 0, stride = 1;

  bool operator==(const PixelWalk&) const = default;
};

/// Describes a tensor to TMA, and names the description for the rest of the block. The
/// vectors go innermost first; all but `box` are int64.
struct MakeTensorMap {
  static constexpr StmtKind kKind = StmtKind::MakeTensorMap;
  Var map;
  Buffer tensor;
  std::vector<Expr> extents;
  std::vector<Expr> byte_strides;  ///< Of every axis but the innermost.
  std::vector<int> box;
  int swizzle_bytes;  ///< 0, 32, 64 or 128.
  /// In im2col mode: one for each axis between the first and the last. The box is then so many
  /// channels of so many pixels, and its other sides are 1.
  std::vector<PixelWalk> walks{};
};

/// A scalar or tensor map passed by value, or a global buffer passed by its address.
using Parameter = std::variant<Var, Buffer>;

/// Runs thread-level code on a one-dimensional grid. On a CPU, a block is a task with one thread,
/// and its shared memory is scratch space of the worker that runs it.
struct Launch {
  static constexpr StmtKind kKind = StmtKind::Launch;
  std::string name;                   ///< A C identifier, unique within the function.
  std::vector<Parameter> parameters;  ///< All that the body uses of the host level.
  Expr grid;                          ///< An int64. Nothing runs unless it is positive.
  Var block, block_count, thread;     ///< int32: blockIdx.x, gridDim.x and threadIdx.x.
  Stmt body;

  int threads = 1;
  int64_t shared_bytes = 0;  ///< Starts on a 1024-byte boundary on a GPU, a 64-byte one on a CPU.
  int cluster = 1;           ///< Consecutive blocks that run together; it divides the grid.
  int blocks_per_sm = 0;     ///< If positive, registers are rationed so that this many fit.

  /// The body does all the work with any number of whole clusters, so no more than can be resident
  /// at once should be launched.
  bool persistent = false;

  /// No buffer that the body writes overlaps another parameter.
  bool distinct_buffers = false;
  bool cooperative = false;  ///< Blocks wait for each other, so all must be resident at once.
  std::vector<std::string> sources{};  ///< As in Kernel.
  bool communicates = false;
  bool uses_library = false;       ///< It communicates with ranks whose memory is not mapped.
  std::vector<Buffer> streamed{};  ///< Parameters whose lines should leave the caches first.
};

/// The statements in order, with nested blocks spliced in and empty statements dropped.
Stmt block(const std::vector<Stmt>& stmts);

/// The inverse: a block's statements, or the statement alone, or none.
std::vector<Stmt> statements(const Stmt& s);

/// Whether a statement is work that the threads of a block or role share.
inline bool is_collective(const Stmt& s) {
  return s.as<Parallel>() || s.as<Copy>() || s.as<Fill>() || s.as<Gemm>();
}
inline bool is_instruction(const Stmt& s, Opcode opcode) {
  return s.as<Instruction>() && s.as<Instruction>()->opcode == opcode;
}

/// Whether the lanes of a warp give each other values.
inline bool is_lane_exchange(const Stmt& s) {
  return is_instruction(s, Opcode::Shuffle) || is_instruction(s, Opcode::Ballot) ||
         is_instruction(s, Opcode::Match) || is_instruction(s, Opcode::ActiveLanes) ||
         is_instruction(s, Opcode::Reduce);
}

/// Whether the last operand names the lanes that take part.
inline bool has_lane_mask(const Instruction& op) {
  if (op.opcode == Opcode::Match) return op.modifiers.count == 32;
  return op.modifiers.count == 1 && (op.opcode == Opcode::WarpSync ||
                                     op.opcode == Opcode::Shuffle || op.opcode == Opcode::Ballot);
}

inline bool is_wgmma(const Stmt& s) {
  return is_instruction(s, Opcode::Wgmma) || is_instruction(s, Opcode::WgmmaRegisters);
}
/// Whether warps work on matrices that are spread over their lanes.
inline bool is_matrix_instruction(const Stmt& s) {
  return is_wgmma(s) || is_instruction(s, Opcode::Mma) || is_instruction(s, Opcode::LoadMatrix);
}

/// The operation, if a statement only starts one of this kind.
template <class Op>
const Op* started(const Stmt& s) {
  return s.as<Async>() ? s.as<Async>()->operation.as<Op>() : nullptr;
}

inline bool starts_filling(const Stmt& s) { return started<Copy>(s) || started<Parallel>(s); }

inline bool is_step(const Stmt& s, Handover::Step step) {
  return s.as<Handover>() && s.as<Handover>()->step == step;
}

inline bool is_cluster_barrier(const Stmt& s) {
  return is_instruction(s, Opcode::ClusterSync) || is_instruction(s, Opcode::ClusterArrive) ||
         is_instruction(s, Opcode::ClusterWait);
}

inline bool is_plain_barrier(const Stmt& s) {
  return is_instruction(s, Opcode::BarrierSync) && s.as<Instruction>()->operands.empty();
}

/// The failures after which a GPU goes on, in order. If a launch has any, it takes one more
/// parameter: the address of a uint32, in which a thread stores the number of one, counted from 1.
std::vector<Stmt> reports_in(const Stmt& s);

/// What a Print that fails says, after its line if it has one.
std::string message_of(const Stmt& failure);

std::string to_string(const Stmt& s);

}  // namespace tw
