#pragma once

#include <deque>
#include <map>
#include <memory>

#include "sim/times.h"

/// What fences and atomic operations pass from thread to thread, also between clusters.
namespace tw::sim {

/// The times that are known of any number of clusters, each named by its first block.
class News {
 public:
  Time of(int cluster, size_t agent) const;
  void join(int cluster, const std::shared_ptr<const Times>& times);
  void join(const News& other, int horizon);

 private:
  std::map<int, std::shared_ptr<const Times>> times_;
};

/// What a thread had done, and knew of its own cluster, at a fence.
struct Release {
  std::shared_ptr<const Times> known;
  int cluster = 0;
  uint32_t agent = 0;
  Time time = 0;
};

/// A set of releases. Most are never relied on, so sets are joined in constant time, and added up
/// only for an access that nothing else orders.
class Releases {
 public:
  struct Node;
  struct Arena;

  explicit operator bool() const { return root_ != nullptr; }

  /// Adds `release` and all that had been `acquired` before it.
  void add(Arena& arena, const Release& release, Releases acquired);
  void join(Releases other);

  const News& news() const;

 private:
  const Node* root_ = nullptr;
};

struct Releases::Node {
  Arena* arena;
  const Node* left;
  const Node* right;
  int born;                              ///< The arena's `newest` then.
  Release release{};                     ///< Empty in a node that only joins two others.
  mutable std::unique_ptr<News> news{};  ///< Of all that is below, once someone has asked.
};

/// It must outlive the sets.
struct Releases::Arena {
  std::deque<Node> nodes;
  int newest = 0;  ///< The first block of the last launch to begin.
  int horizon =
      0;  ///< All ranks know that the blocks below this have ended, so news of them is dropped.
};

}  // namespace tw::sim
