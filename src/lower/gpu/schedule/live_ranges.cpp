#include "lower/gpu/schedule/live_ranges.h"

#include <algorithm>
#include <numeric>

#include "analysis/boxes.h"
#include "analysis/linear.h"
#include "analysis/slices.h"
#include "lower/gpu/memory/gathers.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Where a block stands.
struct Setting {
  Stmt loop;
  int stages = 0;
  std::vector<Expr> control;
  std::optional<Declined> unforeseen;  ///< Why a producer could not tell when the block runs.
};

std::string name_of(const Expr& source) {
  return source.as<Load>() ? cat('\'', source.as<Load>()->buffer->name, '\'') : "the thread";
}

/// Whether `write` keeps clear of what `read` takes in other iterations: along some axis both have
/// the same run, which moves on by at least its length with the loop's index.
bool moves_clear(const Region& read, const Region& write, const For& loop) {
  const ForwardSlice varying(loop.body,
                             [&](const Expr& e) { return e.same_as(loop.var) || e.as<Load>(); });
  for (int axis = 0; axis < read.buffer.rank(); ++axis) {
    if (!equal(read.origin[axis], write.origin[axis])) continue;
    Linear origin = Linear::of(read.origin[axis]);
    const int64_t step = origin.coefficient(loop.var);
    origin.add(loop.var, -step);
    if (std::abs(step) >= std::max(read.extent_on(axis), write.extent_on(axis)) &&
        !origin.overflowed && !varying.reaches(origin.expr()))
      return true;
  }
  return false;
}

/// Whether a load finds the same in its tensor at the start of its loop as in its place.
bool finds_the_same(const Stmt& load, const For& loop, const Facts& facts) {
  const Buffer tensor = tensor_read_by(load);
  bool is_past = false;
  return std::ranges::all_of(statements(loop.body), [&](const Stmt& s) {
    is_past |= s.same_as(load);
    if (any_stmt(s, may_talk_to_other_blocks) || contains<Instruction>(s)) return false;
    if (!facts.may_alias(effects_of(s).writes, tensor)) return true;
    const auto* read = load.as<Copy>();
    const auto* parallel = s.as<Parallel>();
    const auto store = parallel ? as_one_store(parallel->body) : std::nullopt;
    const auto write = s.as<Copy>() ? s.as<Copy>()->destination
                       : store      ? box_of(*parallel, store->buffer, store->indices)
                                    : std::nullopt;
    return is_past && read && write && write->buffer == tensor &&
           moves_clear(read->source, *write, loop);
  });
}

class Finder {
 public:
  Finder(const Stmt& body, const GpuEnv& env, Issuer issuer, const Obstacle& obstacle)
      : env_(env),
        issuer_(issuer),
        obstacle_(obstacle),
        written_(effects_of(body).writes),
        unknown_(body, [this](const Expr& e) { return is_unknown(e); }) {}

  /// Adds the live ranges of `tile` within a block; false if some use of it is outside them all.
  bool find(const Buffer& tile, const Stmt& body, Setting setting, std::vector<LiveRange>& found) {
    bool open = false;
    for (const Stmt& s : statements(body)) {
      if (is_instruction(s, Opcode::ClusterSync))
        setting.unforeseen = because("it follows the exchange of split-K");
      if (!effects_of(s).touches(tile)) {
        // Other ranks may then overwrite the source, so the copy must be over.
        if (open && !found.back().first_use && contains(s, Opcode::Publish))
          found.back().first_use = found.back().last_use = s;
        continue;
      }
      std::vector<LiveRange> inner;
      if (tile_loaded_by(s) == tile && !note(tile, obstacle_to_start(s, tile, setting))) {
        open = true;
        found.push_back({s, {}, {}, setting.loop, setting.stages, setting.control});
      } else if (find_inside(tile, s, setting, inner)) {
        open = false;
        found.insert(found.end(), inner.begin(), inner.end());
      } else if (open) {
        if (!found.back().first_use) found.back().first_use = s;
        found.back().last_use = s;
      } else {
        strays_.try_emplace(tile, s.loc());
        return false;
      }
    }
    return std::ranges::all_of(found, [](const LiveRange& range) { return bool(range.first_use); });
  }

  /// Why `find` has failed.
  Declined why(const Buffer& tile) const {
    if (obstacles_.contains(tile)) return obstacles_.at(tile);
    if (!strays_.contains(tile))
      return because("'", tile->name, "' is not used before the iteration ends");
    return because("line ", strays_.at(tile).line(), " uses '", tile->name,
                   "' outside the iteration that fills it");
  }

 private:
  bool is_constant(const Buffer& buffer) const {
    return buffer.in(Scope::Global) && buffer->role == TeamRole::None &&
           !env_.facts.may_alias(written_, buffer);
  }

  /// The threads start a copy no earlier than its loop, so only what that writes matters.
  bool stays_within_loop(const Stmt& load, const Setting& setting) const {
    return issuer_ == Issuer::Threads && setting.loop && !env_.communicates &&
           tensor_read_by(load)->role == TeamRole::None &&
           finds_the_same(load, *setting.loop.as<For>(), env_.facts);
  }

  bool is_unknown(const Expr& e) const {
    if (const auto* op = e.as<Load>()) {
      const Buffer& buffer = op->buffer;
      if (buffer.in(Scope::Global))
        return env_.communicates || (issuer_ == Issuer::Producer && !is_constant(buffer));
      return !is_variable(buffer) && (issuer_ == Issuer::Producer || !buffer.in(Scope::Shared));
    }
    return e.same_as(env_.kernel.thread) || e.same_as(env_.warp) || e.same_as(env_.lane);
  }

  bool note(const Buffer& tile, const std::optional<Declined>& obstacle) {
    if (obstacle) obstacles_.try_emplace(tile, *obstacle);
    return obstacle.has_value();
  }

  std::optional<Declined> obstacle_to_start(const Stmt& s, const Buffer& tile,
                                            const Setting& setting) const {
    if (const auto* copy = s.as<Copy>(); copy && tile_filled_by(s) != tile) {
      const DType stored = copy->source.buffer->dtype;
      if (stored == tile->dtype)
        return because("it fills only a part of '", tile->name, "'; give it a tile of its own");
      return because("it casts; give '", tile->name, "' the dtype ", stored,
                     ", and cast when reading it");
    }
    if (tile->is_pinned) return because("the program keeps the address of '", tile->name, "'");
    if (const Buffer tensor = tensor_read_by(s);
        !is_constant(tensor) && !stays_within_loop(s, setting))
      return because("the kernel may also write '", tensor->name, "'");
    if (issuer_ == Issuer::Producer && setting.unforeseen) return setting.unforeseen;
    Expr source;
    for_each_expr(s, [&](const Expr& e) {
      // What a gather loads is a matter of its tensor alone.
      const bool is_data = e.as<Load>() && e.as<Load>()->buffer == tensor_read_by(s);
      if (!source && !is_data && (e.as<Variable>() || e.as<Load>())) source = unknown_.source_of(e);
    });
    if (!source && issuer_ == Issuer::Threads && setting.loop)
      source = changing_input(s, *setting.loop.as<For>());
    if (source)
      return because("its place depends on ", name_of(source), ", which cannot be known so early");
    return obstacle_(s);
  }

  /// Something that a copy needs and its loop changes.
  Expr changing_input(const Stmt& copy, const For& loop) const {
    const std::set<Buffer> changed = effects_of(loop.body).writes;
    const ForwardSlice changes(loop.body, [&](const Expr& e) {
      return e.as<Load>() && env_.facts.may_alias(changed, e.as<Load>()->buffer);
    });
    Expr source;
    for_each_expr(copy, [&](const Expr& e) { source = source ? source : changes.source_of(e); });
    return source;
  }

  bool find_inside(const Buffer& tile, const Stmt& s, Setting setting,
                   std::vector<LiveRange>& found) {
    const auto under = [&](const Expr& control) {
      setting.control.push_back(control);
      if (const Expr source = unknown_.source_of(control)) {
        setting.unforeseen = because("line ", s.loc().line(), " depends on ", name_of(source),
                                     ", which a producer cannot know");
      }
      return !effects_of(control).touches(tile);
    };
    if (const auto* op = s.as<For>()) {
      setting.loop = s;
      setting.stages = op->stages > 0 ? op->stages : setting.stages;
      if (jumps_out(op->body))
        setting.unforeseen = because("the loop of line ", s.loc().line(), " may end early");
      return under(op->extent) && find(tile, op->body, setting, found);
    }
    setting.loop = {};
    if (const auto* op = s.as<If>()) {
      return under(op->condition) && find(tile, op->then_body, setting, found) &&
             find(tile, op->else_body, setting, found);
    }
    setting.unforeseen = because("it is in the ", s.as<WarpRole>() ? "branch" : "while loop",
                                 " of line ", s.loc().line());
    if (const auto* role = s.as<WarpRole>()) return find(tile, role->body, setting, found);
    const auto* repeat = s.as<While>();
    return repeat && !effects_of(repeat->condition).touches(tile) &&
           find(tile, repeat->body, setting, found);
  }

  const GpuEnv& env_;
  Issuer issuer_;
  const Obstacle& obstacle_;
  std::set<Buffer> written_;
  ForwardSlice unknown_;
  std::map<Buffer, Declined> obstacles_;
  std::map<Buffer, SourceLoc> strays_;
};

}  // namespace

Buffer tile_loaded_by(const Stmt& s) {
  const auto* copy = s.as<Copy>();
  if (!copy) return tile_filled_by(s);
  const bool loads =
      copy->source.buffer.in(Scope::Global) && copy->destination.buffer.in(Scope::Shared);
  return loads ? copy->destination.buffer : Buffer();
}

EarlyLoads find_live_ranges(const Stmt& body, const GpuEnv& env, Issuer issuer,
                            const Obstacle& obstacle) {
  std::set<Buffer> tiles;
  for_each_stmt(body, [&](const Stmt& s) {
    if (const Buffer tile = tile_loaded_by(s)) tiles.insert(tile);
  });
  if (tiles.empty()) return {};
  Finder finder(body, env, issuer, obstacle);
  EarlyLoads loads;
  for (const Buffer& tile : tiles) {
    std::vector<LiveRange> found;
    if (finder.find(tile, body, {}, found)) {
      loads.ranges[tile] = std::move(found);
    } else {
      loads.declined[tile] = finder.why(tile);
    }
  }
  return loads;
}

int depth_of(const std::vector<LiveRange>& ranges, int most) {
  return std::clamp(std::ranges::max(ranges, {}, &LiveRange::stages).stages, 1, most);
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
