#include "graph/plan.h"

namespace tilewright::graph {

Term Storage::span() const {
  if (elements() == 0) return 0;
  Terms last;
  for (const Term& extent : shape) last.push_back(extent - 1);
  return offset_of(last, strides) + 1;
}

std::set<BufferId> Step::reads() const {
  std::set<BufferId> all;
  for (const View& view : operands) all.insert(view.buffer);
  for (const Term& load : nest.loads()) all.insert(static_cast<BufferId>(load->number));
  all.erase(kProduct);
  return all;
}

std::set<BufferId> Step::writes() const {
  std::set<BufferId> all;
  for (const View& view : results) all.insert(view.buffer);
  for (const Store& store : nest.stores) {
    if (store.mode != Store::Fail) all.insert(store.buffer);
  }
  return all;
}

}  // namespace tilewright::graph
