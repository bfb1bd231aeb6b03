#pragma once

#include <deque>
#include <map>
#include <vector>

#include "sim/arithmetic.h"
#include "sim/simulate.h"
#include "sim/undefined_tracker.h"

/// A launch and its arguments, in the form that the simulator executes: a list of steps with jumps,
/// over trees of operations whose types, variables and buffers are all resolved.
namespace tw::sim {

/// The address of a block's shared memory. As on the chip, the first KiB is the driver's.
inline constexpr int64_t kSharedBase = 1024;

/// A buffer, and where it is.
struct Array {
  Buffer buffer;
  int element_bytes = 0;
  int64_t bytes = 0;
  int64_t offset = 0;         ///< In the block's shared memory, or among a thread's locals.
  std::byte* data = nullptr;  ///< Of a global buffer.

  /// Accesses need a look: a global that can change during the launch, or a local that wgmma uses.
  bool watched = false;

  UndefinedTracker::Fresh* fresh = nullptr;  ///< Of a global buffer that starts out unwritten.
  MemoryMarks::Tag tag = MemoryMarks::kAnyTile;
  bool is_symmetric = false;

  bool is_window() const { return buffer->role == TeamRole::Window; }
};

struct Node {
  enum class Kind : uint8_t {
    Constant,
    Variable,
    Load,
    Apply,
    Divide,
    Round,
    Select,
    Narrow,  ///< Brings the exact result of int32 arithmetic back to 32 bits.
  };

  Kind kind;
  int width = 1;  ///< Elements in each lane.
  const Node* a = nullptr;
  const Node* b = nullptr;
  const Node* c = nullptr;  ///< For a Select, the condition.
  const Rounded* rounded = nullptr;
  Operation operation = nullptr;  ///< For a Load, it extends the sign if there is one.
  const Array* array = nullptr;
  uint64_t bits = 0;
  int64_t slot = 0;  ///< Which variable; or where in the scratch space the result goes.
};

/// A value, an element of an array at the index `value`, or a tensor map with its tensor's array.
struct Operand {
  const Node* value = nullptr;
  const Array* array = nullptr;
  const TensorMap* map = nullptr;
  const Array* tile = nullptr;  ///< The shared buffer from whose address the value is computed.
};

struct Step {
  enum class Kind : uint8_t {
    Assign,    ///< (value) to the variable `target`.
    Allocate,  ///< (local array).
    Store,     ///< (element, value) of `width` elements.
    Update,    ///< (element, value), and perhaps (element) for the old value.
    Branch,    ///< (condition): goes to `target` unless it holds.
    Goto,      ///< Goes to `target`.
    Instruction,
    Print,
    Exit,
  };

  Kind kind;
  Stmt source;
  std::vector<Operand> operands{};
  int target = 0;
  int width = 1;

  const Instruction& instruction() const { return *source.as<Instruction>(); }
};

/// Steps keep the order of the source. So if the lanes that are furthest behind always run first,
/// a warp that has diverged comes together again as early as it can.
struct Program {
  /// The variables that a warp starts with.
  static constexpr int kBlock = 0;
  static constexpr int kThread = 1;

  std::vector<Step> steps;
  std::deque<Node> nodes;
  std::map<Buffer, Array> arrays;

  int variables = 0;
  int64_t scratch = 0;      ///< The words that the intermediate values of any one step need.
  int64_t local_bytes = 0;  ///< Of each thread.
  bool has_block_atomics = false;
  bool has_fences = false;  ///< So atomic operations may order other accesses.

  std::map<Var, Expr> definitions;  ///< Of parameters and Lets, for reports.
};

/// The program refers to `arguments`, which must outlive it.
Program translate(const Launch& launch, int64_t blocks, const std::vector<Argument>& arguments,
                  const Config& config, UndefinedTracker& tracker);

}  // namespace tw::sim
