#pragma once

#include "loops/generate/storage.h"
#include "loops/nest/contraction.h"

namespace tw::loops {

/// Writes the three tensorized loops of a statement as copies into tiles and products of those.
class ProductWriter {
 public:
  /// Adds a term to the statement's element.
  using Combine = std::function<Stmt(const Expr& term)>;

  /// `context` is what holds around the loops.
  ProductWriter(const Statement& s, const Set& context, Storage& storage);

  /// The tiles that it needs go into `allocations`.
  Stmt write(const Combine& combine, std::vector<Stmt>& allocations);

  int64_t rows() const { return count(contraction_.row); }
  int64_t sums() const { return rows() * count(contraction_.column); }

 private:
  struct Operand {
    Buffer tile;
    Vars axes;
    Stmt fill;
  };

  int64_t count(const Var& var) const { return *as_int(boxes_.at(var).count); }
  Expr offset(const Var& var) const { return cast(DType::I32, var - boxes_.at(var).first); }
  Expr element(const Buffer& tile, const Vars& axes) const;
  Set inside(const Vars& vars) const;
  Stmt for_all(const Vars& vars, const Stmt& body) const;
  Stmt where(const Set& set, const Vars& vars, const Stmt& body) const;

  Operand operand(const Expr& factor, const Var& own, const Var& other);
  std::optional<Region> box_in_tensor(const Expr& value, const Vars& axes) const;
  bool can_add_in_place();

  const Statement& s_;
  Storage& storage_;
  Contraction contraction_;
  Set context_;
  Set reached_;  ///< Where the loops have any iteration.
  Set depths_;   ///< The values that the loop of the sum has.
  std::map<Var, Bounds> boxes_;
};

}  // namespace tw::loops
