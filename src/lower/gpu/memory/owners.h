#pragma once

#include <tuple>

#include "analysis/effects.h"
#include "lower/gpu/gpu_env.h"

namespace tw {

/// Tells which accesses to memory keep each element to one thread. Two that do so in the same way
/// need no barrier between them, whatever else their indices depend on.
///
/// On some axes, an index must be a digit of the thread's number, plus less than one step of that
/// digit, plus multiples of its whole range, plus what is the same throughout the block. Those
/// digits can then be read off the element, and must tell the threads apart. Failing that, an
/// access of single threads is tried at all its points, and then has a way that no other has.
class Owners {
 public:
  /// Equal numbers stand for the same way.
  using Way = int;
  static constexpr Way kAnyThread = 0;

  /// Who makes an access: the threads of `role`, as the iterations of `loop` if there is one.
  struct Site {
    ThreadRange role;
    Stmt loop{};
  };

  Owners(const Stmt& body, const GpuEnv& env);

  Way of(const Access& access, const Site& site);

 private:
  /// An axis on which `digit + base` is what is left of an index without those other parts.
  struct Axis {
    Expr digit, base;
    std::vector<int64_t> values;  ///< Of the digit, for each thread.
  };

  Way work_out(const Access& access, const Site& site);
  bool is_exclusive(const Buffer& buffer, const std::vector<Expr>& indices,
                    ThreadRange threads) const;
  std::optional<Axis> read_off(const Expr& index, ThreadRange threads, bool has_base,
                               const Facts& facts) const;
  bool is_steady(const Expr& e) const;

  const GpuEnv& env_;
  std::set<Buffer> written_;
  Substitution names_;
  std::set<const void*> counters_;  ///< The variables of serial loops.
  std::set<const void*> changing_;  ///< The variables that differ between threads or over time.
  std::vector<Var> slot_digits_;    ///< Those among them that stand for a loop's slots.

  using Key = std::tuple<Buffer, std::vector<const void*>, ThreadRange, const void*, bool>;
  std::map<Key, std::tuple<Way, std::vector<Expr>, Stmt>> known_;
  std::map<std::vector<int64_t>, int> digits_;  ///< A number for each list of threads' values.
  std::vector<std::pair<ThreadRange, std::vector<Expr>>> ways_;
};

}  // namespace tw
