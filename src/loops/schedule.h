#pragma once

#include "loops/nest/dependences.h"

namespace tw::loops {

/// A command would change what a nest computes.
struct IllegalSchedule : CompileError {
  IllegalSchedule(const std::string& command, Witness witness);

  std::string command;
  Witness witness;
};

/// A nest, and the commands that have been given to it; docs/loops.md says what each does.
///
/// A command that fails changes nothing. It throws IllegalSchedule, or std::invalid_argument if it
/// makes no sense. "i" names every loop of that name, and "S1.i" the one around a statement.
class Schedule {
 public:
  using Name = const std::string&;
  using Names = const std::vector<std::string>&;

  explicit Schedule(Nest nest) : nest_(std::move(nest)) {}

  const Nest& nest() const { return nest_; }

  /// Each as a call in Python.
  const std::vector<std::string>& commands() const { return commands_; }

  // The shapes of loops.
  void split(Name loop, int64_t size, Name outer = "", Name inner = "");
  void tile(Names loops, const std::vector<int64_t>& sizes);
  void interchange(Name a, Name b);
  void reorder(Names loops);
  void shift(Name loop, int64_t by);
  void reverse(Name loop);
  void skew(Name by, Name loop, int64_t factor);

  // Which statements share them.
  void order(Names parts);
  void fuse(Name first, Name second);
  void distribute(Name loop);
  void arrange(const std::vector<std::pair<std::string, std::string>>& times);

  // How they run. A size of 0 leaves the loop whole.
  void reduction(Names statements);
  void parallelize(Names loops);
  void vectorize(Name loop, int64_t size = 0);
  void unroll(Name loop, int64_t size = 0);
  void gpu_blocks(Names loops);
  void gpu_threads(Names loops);
  void tensorize(Names loops);
  void distribute_over_ranks(Names loops);

  // Storage.
  void compute_at(Name buffer, Name loop);
  void inline_(Name buffer);
  void store(Name buffer, Name mapping);
  void fold(Name buffer, int axis, int64_t size);
  void cache(Name buffer, Name loop, Name memory);

  // Solvers, which give the commands after which the one in their name is legal.
  void skew_to_tile(Names loops);
  void skew_to_parallelize(Names loops);
  void shift_to_fuse(Name first, Name second);

  /// For tests, to see what a refused command would have done.
  void stop_checking() { checks_ = false; }

 private:
  enum class Change : uint8_t { Order, Cells };

  /// Keeps what `change` makes of a copy of the nest, if that is legal.
  void apply(const std::string& command, const std::function<void(Nest&)>& change,
             Change kind = Change::Order);
  void mark(const std::string& command, Names loops, Tag tag, int64_t size = 0);
  void remap(const std::string& command, Name buffer,
             const std::function<std::vector<Expr>(const std::vector<Expr>&)>& map);

  Nest nest_;
  std::vector<std::string> commands_;
  bool checks_ = true;
};

}  // namespace tw::loops
