#pragma once

#include <set>

#include "loops/nest/nest.h"

namespace tw::loops {

/// States a nest as computations over domains, which run in the order of their declarations.
/// Mistakes are a CompileError.
class Algorithm {
 public:
  Algorithm(std::string name, const SourceLoc& loc);

  /// Parameters, in the order of a call's arguments. A variable in a shape is a dynamic size.
  Buffer tensor(std::string name, DType dtype, std::vector<Expr> shape, bool is_input);
  Var scalar(std::string name, DType dtype);

  Buffer temporary(std::string name, DType dtype, std::vector<Expr> shape);

  /// An index from `first` to below `last`, which may use other iterators and read buffers.
  Var iterator(std::string name, const Expr& first, const Expr& last);

  struct Domain {
    Vars iterators;  ///< Outermost first.
    Expr where{};
    Var shares{};  ///< It shares the loops down to this one with the computation before it.

    /// From a front end's values, of which the last two may be null.
    static Domain of(const std::vector<Expr>& iterators, const Expr& where, const Expr& shares);
  };

  /// Stores a value at each point of a domain.
  void update(std::string name, const Domain& domain, const Expr& element, const Expr& value,
              const SourceLoc& loc);

  /// The same, into a temporary of that name which the iterators index.
  Buffer computation(std::string name, const Domain& domain, const Expr& value,
                     const SourceLoc& loc);

  Nest nest() const;

 private:
  struct Range {
    Expr first, last;
  };
  struct Computation {
    std::string name;
    SourceLoc loc;
    Domain domain;
    size_t shared;
    Store store;
  };

  void require_new(const std::string& name) const;
  Buffer buffer(std::string name, DType dtype, std::vector<Expr> shape) const;
  void require_known(const Expr& e, const Vars& iterators, const SourceLoc& loc) const;
  Stmt loops(std::span<const Computation> all, size_t depth) const;
  Function function() const;

  Function function_;
  std::set<Buffer> inputs_;
  std::vector<Buffer> temporaries_;
  std::map<Var, Range> ranges_;
  std::vector<Computation> computations_;
};

}  // namespace tw::loops
