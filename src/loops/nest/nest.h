#pragma once

#include <span>
#include <string>

#include "ir/function.h"
#include "loops/sets/set.h"

/// Loop nests: statements that each run once for every point of a set of integers.
///
/// A statement is always written in the variables of its present loops, so a command is a change of
/// variables, and code is generated without inverting anything.
namespace tw::loops {

/// How a loop runs. From Parallel on, its iterations have no order.
enum class Tag : uint8_t { Serial, Unrolled, Parallel, Blocks, Threads, Vector, Matrix };

constexpr bool is_concurrent(Tag tag) { return tag >= Tag::Parallel; }
constexpr bool is_grid(Tag tag) { return tag == Tag::Parallel || tag == Tag::Blocks; }

/// Statements share a loop if they have the same variable for it. They are then neighbours.
struct Loop {
  Var var;
  Tag tag = Tag::Serial;

  /// If set, the variable counts from 0 to below this, which no set can express; the domains let it
  /// count to kUnbounded.
  Expr bound{};

  int64_t width = 0;  ///< If positive, it goes through a tile that is full at so many.
  bool counts_tiles = false;

  static constexpr int64_t kUnbounded = int64_t{1} << 30;
};

/// When a statement's instances run: by the values of shared loops, and then by position.
struct Time {
  struct Level {
    Var loop;  ///< Only says which loop it is.
    Expr value;
    Tag tag;
  };
  std::vector<Level> levels;
  size_t position = 0;
};

/// One store. No access in it is out of bounds.
struct Statement {
  std::string name;
  SourceLoc loc;
  std::vector<Loop> loops;  ///< Outermost first.
  Set domain;
  Expr predicate;  ///< What else must hold, and no set can express.

  Buffer target;
  std::vector<Expr> indices;
  Expr value;

  /// If set, `value` is combined into the element, in any order with others that do the same.
  std::optional<BinaryOp> reduction{};

  /// If set, ranks share the instances out by this value. Otherwise each rank runs them all.
  Expr owner{};

  /// For reports: the indices that the user wrote.
  std::vector<std::pair<std::string, Expr>> iteration{};

  /// Its time before the command that is being checked.
  Time stamp{};

  /// The variables of the loops from one depth up to another.
  Vars vars(size_t from = 0, size_t to = SIZE_MAX) const;
  std::optional<size_t> depth_of(std::string_view loop) const;
  std::string unused_loop_name(const std::string& wish) const;
  Expr element() const { return load(target, indices); }

  /// Rewrites all that is evaluated, the element included, which must stay a load.
  void rewrite(const std::function<Expr(const Expr&)>& f);
  void substitute(const Substitution& values);
};

/// Where a temporary should be, if it is small enough.
enum class Memory : uint8_t { Any, Shared, Registers };

/// A buffer that callers do not see. Its storage is made to fit the cells that are in use at once.
struct Temporary {
  int hidden_axes = 0;  ///< In front of the user's. They keep the iterations of loops apart.
  Memory memory = Memory::Any;
};

/// The statements from `first` to before `last`, which share `depth` loops.
struct Span {
  size_t first, last, depth;

  bool operator==(const Span&) const = default;
};

struct Nest {
  Function function;  ///< Its body only names what is computed from the sizes.
  Set sizes;          ///< What is known of those.
  DType index_type;
  std::vector<Statement> statements;
  std::map<Buffer, Temporary> temporaries;

  Span all() const { return {0, statements.size(), 0}; }
  std::span<Statement> operator[](Span s) {
    return {statements.data() + s.first, s.last - s.first};
  }
  std::span<const Statement> operator[](Span s) const {
    return {statements.data() + s.first, s.last - s.first};
  }

  /// What is in the loop at that depth around a statement; and that loop, of such a span.
  Span body_of(size_t statement, size_t depth) const;
  const Loop& loop_of(Span body) const { return statements[body.first].loops[body.depth - 1]; }

  /// What stands directly in a span: the bodies of loops, and lone statements at its own depth.
  std::vector<Span> children(Span span) const;

  Time time_of(size_t statement) const;
  void insert(size_t place, Statement s);

  /// The tensors that are parameters, and then the temporaries.
  std::vector<Buffer> buffers() const;

  std::string unused_statement_name(const std::string& wish) const;
  std::string unused_buffer_name(const std::string& wish) const;

  /// The values that the first `depth` loops take for the statements of a span.
  Set domain_of(Span span, size_t depth) const;

  /// Gives the statements of a span loops of their own, from its depth on.
  void renew(Span span);

  /// Makes the loops from `depth` down to a body's own hold nothing else.
  void isolate(Span body, size_t depth);

  /// Replaces a temporary by one whose cells are `map` of its own in each statement of a span.
  using CellMap = std::function<std::vector<Expr>(const Statement&, const std::vector<Expr>&)>;
  void redirect(Span span, const Buffer& from, const Buffer& to, const CellMap& map);

  /// Gives a span a temporary in place of `buffer`, with a copy for each iteration of the loops
  /// from one depth up to another.
  Buffer separate(Span span, const Buffer& buffer, size_t from, size_t to);

  /// A temporary like `model`, with so many more axes in front.
  Buffer add_temporary(const Buffer& model, std::string name, size_t more_axes, DType dtype);
};

size_t shared_depth(const Statement& a, const Statement& b);

/// The indices of a cell in the copy of a temporary that belongs to an iteration.
std::vector<Expr> within(const Vars& iteration, const std::vector<Expr>& cell);

/// `wish`, or else that with the first number that makes it free.
std::string unused(const std::string& wish,
                   const std::function<bool(const std::string&)>& is_taken);

/// As indented loops.
std::string to_string(const Nest& nest);

}  // namespace tw::loops
