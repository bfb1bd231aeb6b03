#include "lower/gpu/episodes.h"

#include <algorithm>
#include <numeric>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/gpu/gathers.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Where a block stands.
struct Setting {
  Stmt loop;
  int stages = 0;
  std::vector<Expr> control;
  bool predictable = true;
};

class Finder {
 public:
  Finder(const Stmt& body, const GpuContext& context, bool within_teams,
         const std::function<bool(const Stmt&)>& eligible)
      : facts_(context.facts),
        within_teams_(within_teams),
        eligible_(eligible),
        written_(effects_of(body).writes),
        unpredictable_(body, [this, &context](const Expr& e) {
          const auto* op = e.as<Load>();
          return op ? context.communicates || !is_constant(op->buffer)
                    : e.same_as(context.kernel.thread);
        }) {}

  /// Adds the episodes of `tile` within a block; false if some use of it is outside them all.
  bool find(const Buffer& tile, const Stmt& body, const Setting& setting,
            std::vector<Episode>& found) const {
    bool open = false;
    for (const Stmt& s : statements(body)) {
      if (!effects_of(s).touches(tile)) {
        // Other ranks may then overwrite the source, so the copy must be over.
        if (open && !found.back().first_use && contains(s, Opcode::Publish))
          found.back().first_use = found.back().last_use = s;
        continue;
      }
      std::vector<Episode> inner;
      if (starts_episode(s, tile, setting)) {
        open = true;
        found.push_back({s, {}, {}, setting.loop, setting.stages, setting.control});
      } else if (find_inside(tile, s, setting, inner)) {
        open = false;
        found.insert(found.end(), inner.begin(), inner.end());
      } else if (open) {
        if (!found.back().first_use) found.back().first_use = s;
        found.back().last_use = s;
      } else {
        return false;
      }
    }
    return std::ranges::all_of(found,
                               [](const Episode& episode) { return bool(episode.first_use); });
  }

 private:
  bool is_constant(const Buffer& buffer) const {
    return buffer.in(Scope::Global) && buffer->role == TeamRole::None &&
           !facts_.may_alias(written_, buffer);
  }

  bool starts_episode(const Stmt& s, const Buffer& tile, const Setting& setting) const {
    if (!setting.predictable || tile_filled_by(s) != tile) return false;
    bool predictable =
        std::ranges::all_of(effects_of(s).reads, [&](const Buffer& b) { return is_constant(b); });
    for_each_expr(
        s, [&](const Expr& e) { predictable &= !e.as<Variable>() || !unpredictable_.reaches(e); });
    return predictable && eligible_(s);
  }

  bool find_inside(const Buffer& tile, const Stmt& s, Setting setting,
                   std::vector<Episode>& found) const {
    const auto under = [&](const Expr& control) {
      setting.control.push_back(control);
      setting.predictable &= !unpredictable_.reaches(control);
      return !effects_of(control).touches(tile);
    };
    if (const auto* op = s.as<For>()) {
      setting.loop = s;
      setting.stages = op->stages > 0 ? op->stages : setting.stages;
      setting.predictable &= !jumps_out(op->body);
      return under(op->extent) && find(tile, op->body, setting, found);
    }
    setting.loop = {};
    if (const auto* team = s.as<Team>())
      return within_teams_ && find(tile, team->body, setting, found);
    const auto* op = s.as<If>();
    return op && under(op->condition) && find(tile, op->then_body, setting, found) &&
           find(tile, op->else_body, setting, found);
  }

  const Facts& facts_;
  bool within_teams_;
  const std::function<bool(const Stmt&)>& eligible_;
  std::set<Buffer> written_;
  Taint unpredictable_;
};

}  // namespace

Episodes find_episodes(const Stmt& body, const GpuContext& context, bool within_teams,
                       const std::function<bool(const Stmt&)>& eligible) {
  std::set<Buffer> tiles;
  for_each_stmt(body, [&](const Stmt& s) {
    if (const Buffer tile = tile_filled_by(s); tile && !tile->is_pinned) tiles.insert(tile);
  });
  const Finder finder(body, context, within_teams, eligible);
  Episodes episodes;
  for (const Buffer& tile : tiles) {
    std::vector<Episode> found;
    if (finder.find(tile, body, {}, found)) episodes[tile] = std::move(found);
  }
  return episodes;
}

int depth_of(const std::vector<Episode>& episodes, int most) {
  return std::clamp(std::ranges::max(episodes, {}, &Episode::stages).stages, 1, most);
}

Buffer versioned(const Buffer& tile, int depth) {
  BufferInfo info = *tile;
  info.ordered_by_hand = false;
  if (!info.panels) {
    const int64_t rows = tile.static_shape().front();
    const int64_t row_bytes = tile.storage_bytes() / rows;
    info.shape.front() = i32(round_up(rows, 128 / std::gcd(row_bytes, 128)));
  }
  info.made_from = std::make_shared<const BufferInfo>(*tile);
  info.shape.insert(info.shape.begin(), i32(depth));
  return Buffer(info);
}

}  // namespace tw
