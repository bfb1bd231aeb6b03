#pragma once

#include <concepts>
#include <optional>
#include <utility>
#include <vector>

namespace tw::algebra {

/// A leaf, or a tuple of trees. A tuple of one is not the same as its member.
template <class Leaf>
class Tree {
 public:
  Tree(Leaf leaf) : leaf_(std::move(leaf)) {}  // NOLINT(google-explicit-constructor)
  /// Where leaves are optional, from one that is there.
  template <class Value>
  requires std::same_as<Leaf, std::optional<Value>> Tree(Value value)
      : leaf_(Leaf(std::move(value))) {}  // NOLINT(google-explicit-constructor)
  static Tree tuple(std::vector<Tree> members) { return Tree(std::nullopt, std::move(members)); }

  /// Null for a tuple.
  const Leaf* leaf() const { return leaf_ ? &*leaf_ : nullptr; }

  /// A tuple's members. A leaf is its own only mode.
  std::vector<Tree> modes() const { return leaf_ ? std::vector<Tree>(1, *this) : members_; }
  size_t rank() const { return leaf_ ? 1 : members_.size(); }

  std::vector<Leaf> leaves() const {
    if (leaf_) return std::vector<Leaf>(1, *leaf_);
    std::vector<Leaf> result;
    for (const Tree& member : members_) {
      for (Leaf& leaf : member.leaves()) result.push_back(std::move(leaf));
    }
    return result;
  }

  /// Replaces each leaf, from left to right, by the tree or leaf that `f` makes of it.
  template <class To = Leaf, class F>
  Tree<To> map(F&& f) const {
    if (leaf_) return f(*leaf_);
    std::vector<Tree<To>> result;
    result.reserve(members_.size());
    for (const Tree& member : members_) result.push_back(member.template map<To>(f));
    return Tree<To>::tuple(std::move(result));
  }

  bool operator==(const Tree&) const = default;

 private:
  Tree(std::nullopt_t none, std::vector<Tree> members)
      : leaf_(none), members_(std::move(members)) {}

  std::optional<Leaf> leaf_;
  std::vector<Tree> members_;
};

}  // namespace tw::algebra
