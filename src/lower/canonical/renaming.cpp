#include "analysis/dependence_graph.h"
#include "analysis/roles.h"
#include "lower/canonical/canonical.h"

namespace tw {

Stmt rename_tiles(const Stmt& body, const Env& env) {
  if (!contains<Gemm>(body) || !env.options.automatic_barriers || is_scheduled_by_hand(body))
    return body;
  std::vector<Stmt> stmts = statements(body);
  std::set<Buffer> loaded;
  BufferMap renamed;
  for (Stmt& s : stmts) {
    if (!renamed.empty()) s = replace_buffers(s, renamed);
    const bool loads = s.as<Copy>() && s.as<Copy>()->source.buffer.in(Scope::Global);
    for (const Buffer& tile : loads || loaded.empty() ? std::set<Buffer>() : effects_of(s).writes) {
      if (!loaded.contains(tile) || !DependenceGraph(s, env.facts).starts_afresh(tile)) continue;
      const Buffer twin(*tile);
      for (auto& [first, latest] : renamed) latest = latest == tile ? twin : latest;
      renamed[tile] = twin;
      s = block({{s.loc(), Allocate{twin}}, replace_buffers(s, {{tile, twin}})});
    }
    for_each<Copy>(s, [&](const Copy& copy) {
      const Buffer& tile = copy.destination.buffer;
      if (copy.source.buffer.in(Scope::Global) && tile.in(Scope::Shared) && !tile->escapes &&
          !tile->is_pinned && !tile->ordered_by_hand)
        loaded.insert(tile);
    });
  }
  return block(stmts);
}

}  // namespace tw
