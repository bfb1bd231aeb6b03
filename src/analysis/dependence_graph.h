#pragma once

#include <optional>

#include "analysis/effects.h"
#include "analysis/facts.h"
#include "analysis/footprint.h"
#include "ir/traverse.h"

namespace tw {

/// Why one statement must run before another.
struct Dependence {
  enum class Kind : uint8_t {
    Name,    ///< The first defines a variable or a buffer of the second's.
    Flow,    ///< The first writes what the second reads.
    Anti,    ///< The second overwrites what the first reads.
    Output,  ///< Both write the same.
    Order,   ///< One of them is opaque.
  };
  Kind kind;
  Buffer buffer{};
};

/// The statements of a block, and what orders them. Two accesses are ordered only if the regions
/// that they reach may overlap. Edges are worked out when asked for, so a long block costs little.
class DependenceGraph {
 public:
  /// A fragment and its registers are one buffer here.
  DependenceGraph(const Stmt& body, const Facts& facts);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Stmt& operator[](int node) const { return nodes_[node].stmt; }
  const Effects& effects(int node) const { return nodes_[node].effects; }

  /// Those of the nodes from `first` to before `end`.
  Effects effects(int first, int end) const;

  /// Whether a node does more than compute and move values in code without loops. It then orders
  /// all others, and forbids nothing else.
  bool is_opaque(int node) const { return nodes_[node].is_opaque; }

  /// What makes `to` follow `from` within one run of the block.
  std::optional<Dependence> edge(int from, int to) const;

  /// The same where the block is a loop's body, and `to` runs in a later iteration.
  std::optional<Dependence> carried_edge(int from, int to) const;

  /// Whether the block's first use of a buffer replaces all of it, so that no value flows in.
  bool starts_afresh(const Buffer& buffer) const;

  /// Whether all that a node does to a buffer is to add to each element. Such nodes commute.
  bool accumulates(int node, const Buffer& buffer) const;

 private:
  using Footprints = std::map<Buffer, Footprint>;
  struct Node {
    Stmt stmt;
    Effects effects{};
    Footprints reads{}, writes{};
    bool is_opaque = false;
  };

  Node describe(const Stmt& s, const BufferMap& fragments) const;
  Buffer overlap(const Footprints& these, const Footprints& those) const;

  const Facts& facts_;
  std::vector<Node> nodes_;
};

/// Says what an edge is, with the lines of its ends.
std::string describe(const Dependence& edge, const Stmt& from, const Stmt& to);

}  // namespace tw
