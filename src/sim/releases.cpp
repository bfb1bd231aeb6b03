#include "sim/releases.h"

#include <unordered_set>

namespace tw::sim {

Time News::of(int cluster, size_t agent) const {
  const auto found = times_.find(cluster);
  return found != times_.end() ? (*found->second)[agent] : 0;
}

void News::join(int cluster, const std::shared_ptr<const Times>& times) {
  std::shared_ptr<const Times>& mine = times_.try_emplace(cluster, times).first->second;
  if (mine == times) return;
  auto joined = std::make_shared<Times>(*mine);
  joined->join(*times);
  if (*joined != *mine) mine = std::move(joined);
}

void News::join(const News& other, int horizon) {
  for (const auto& [cluster, times] : other.times_) {
    if (cluster < 0 || cluster >= horizon) join(cluster, times);
  }
}

void Releases::add(Arena& arena, const Release& release, Releases acquired) {
  root_ = &arena.nodes.emplace_back(Node{&arena, root_, acquired.root_, arena.newest, release});
}

void Releases::join(Releases other) {
  if (root_ == nullptr) root_ = other.root_;
  if (other.root_ == nullptr || other.root_ == root_ || other.root_ == root_->right) return;
  Arena& arena = *root_->arena;
  root_ = &arena.nodes.emplace_back(Node{&arena, root_, other.root_, arena.newest});
}

const News& Releases::news() const {
  static const News kNone;
  if (root_ == nullptr) return kNone;
  if (root_->news) return *root_->news;

  const int horizon = root_->arena->horizon;
  auto news = std::make_unique<News>();
  std::map<int, Times> found;
  std::unordered_set<const void*> seen{nullptr};
  for (std::vector pending{root_}; !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second || node->born < horizon) continue;
    if (node->news) {
      news->join(*node->news, horizon);
      continue;
    }
    pending.insert(pending.end(), {node->left, node->right});
    if (const Release& release = node->release; release.known) {
      Times& times = found[release.cluster];
      if (seen.insert(release.known.get()).second) times.join(*release.known);
      times.raise(release.agent, release.time);
    }
  }
  for (auto& [cluster, times] : found)
    news->join(cluster, std::make_shared<Times>(std::move(times)));
  return *(root_->news = std::move(news));
}

}  // namespace tw::sim
