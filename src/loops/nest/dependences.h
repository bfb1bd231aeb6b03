#pragma once

#include "loops/nest/accesses.h"

/// Two instances depend on each other if they touch one cell and either writes it. This is exact
/// where bounds, conditions and indices are affine, and elsewhere assumes the worst.
namespace tw::loops {

/// A copy of a statement with variables of its own, to be the other one of a pair.
Statement twin_of(const Statement& s);

/// The present time of a statement, in the variables of its twin.
Time time_as(const Nest& nest, size_t at, const Statement& twin);

/// Where an instance at time `a` comes before one at `b`, if all loops were serial.
Expr precedes(const Time& a, const Time& b);

/// Two instances that must run in this order.
struct Witness {
  struct Instance {
    std::string statement;
    SourceLoc loc;
    std::vector<std::pair<std::string, int64_t>> iteration;
    bool writes;
  };
  Instance source, sink;
  std::string buffer;
  std::vector<std::optional<int64_t>> cell;  ///< Nothing where neither index is affine.
  std::vector<std::pair<std::string, int64_t>> sizes;
  bool is_certain = true;  ///< Nothing that is not affine has a say.
  bool displaces = false;  ///< The source writes another cell, which has the same storage.
};

/// Some point of `pairs`, whose variables are those of two statements that share none.
Witness witness_of(const Nest& nest, const Set& pairs, const Statement& source, const Access& first,
                   const Statement& sink, const Access& second);

/// "S0(i=1) writes A[1], which S1(i=0) then reads".
std::string to_string(const Witness& witness);

/// Records each statement's time, and later finds a dependence whose order then is not certain now.
/// Unless `has_new_cells`, the dependences are those that were in order at the stamping.
void stamp(Nest& nest);
std::optional<Witness> find_broken_dependence(const Nest& nest, bool has_new_cells);

/// The pairs of dependent instances of `source` and of `sink`, a twin. Those between the terms of
/// one reduction are left out, unless `with_terms`.
Set conflicts(const Statement& source, const Statement& sink, bool with_terms);

/// Where a statement and a twin of a neighbour are in one iteration of their first loops.
Expr same_iteration(const Statement& s, const Statement& twin, size_t depth);

/// The instances of a read for which nothing surely writes the cell before, in the same iteration
/// of the span's loops. If `since` is given, it is a time that the write must follow.
Set exposed(const Nest& nest, Span span, size_t reader, const Access& read,
            const Time* since = nullptr);
bool has_exposed_reads(const Nest& nest, Span span, const Buffer& buffer);

/// Whether, by the loop at `depth`, a reduction has terms for one cell in different iterations.
bool carries_terms(const Nest& nest, size_t statement, size_t depth);

}  // namespace tw::loops
