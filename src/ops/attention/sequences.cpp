#include "ops/attention/sequences.h"

namespace tilewright::ops {
namespace {

/// The rows before the first sequence and after the last are two more, which meet nothing. Of all
/// these, number s has its tiles from `start / tile + s` on, which leaves it enough.
struct PlanTiles {
  std::string own_name, other_name;

  auto operator<=>(const PlanTiles&) const = default;

  Function write() const {
    constexpr int kThreads = 128;
    Builder b("plan_sequences");
    const bool has_other = !other_name.empty();
    const Value count = b.size("count");
    const Buffer Starts = b.tensor("Starts", DType::Int32, {count});
    const Buffer Others = b.tensor("Others", DType::Int32, {count});
    const Value rows = b.scalar("rows", DType::Int32);
    const Value other_rows = b.scalar("other_rows", DType::Int32);
    const Value tile = b.scalar("tile", DType::Int32), descends = b.scalar("descends", DType::Bool);
    const Buffer Plan = declare_plan(b);

    const auto bound = [&](const Buffer& Table, const Value& total, const Value& s) {
      return select(s == 0, 0, select(s > count, total, Table(s - 1)));
    };
    const auto falls = [&](const Buffer& Table, const Value& total, const std::string& name) {
      const Buffer found = b.reducer("falls", DType::Int32, {1}, Reduction::Max);
      b.fill(found, 0);
      b.serial(ceildiv(count + 1, kThreads), [&](const Value& step) {
        b.parallel({kThreads}, [&](const Value& i) {
          const Value s = step * kThreads + i;
          b.when(bound(Table, total, s) > bound(Table, total, s + 1),
                 [&] { found(0) = max(found(0), 1); });
        });
      });
      b.expect(found(0) == 0, '\'' + name + "' falls, or leaves the tokens");
      return found(0) != 0;
    };
    const auto enter = [&](const Value& number, const Values& fields) {
      for (int field = 0; field < TilePlace::kFields; ++field) Plan(number, field) = fields[field];
    };
    const auto plan = [&](const Value& number) {
      const Element low = b.variable("low", DType::Int32);
      const Element high = b.variable("high", DType::Int32, count);
      b.while_([&] { return low < high; },
               [&] {
                 const Value middle = (low + high + 1) / 2;
                 b.when_else(
                     Starts(middle - 1) / tile + middle <= number, [&] { low = middle; },
                     [&] { high = middle - 1; });
               });
      const Value s = low, start = bound(Starts, rows, s);
      const Value length = bound(Starts, rows, s + 1) - start;
      const Value other = has_other ? bound(Others, other_rows, s) : 0;
      const Value met = select(0 < s && s < count, has_other ? Others(s) - other : 1, 0);
      const Value own = number - start / tile - s, last = ceildiv(length, tile) - 1;
      const Value first = select(descends && own <= last, last - own, own) * tile;
      enter(number, {s - 1, first, start, length, other, met});
    };

    b.kernel({ceildiv(Plan.shape()[0], kThreads)}, kThreads, [&](const Value& block) {
      const Value own_fall = falls(Starts, rows, own_name);
      const Value are_wrong =
          has_other ? falls(Others, other_rows, other_name) || own_fall : own_fall;
      b.parallel({kThreads}, [&](const Value& i) {
        const Value number = block * kThreads + i;
        b.when_else(
            are_wrong,
            [&] {
              enter(number, {0, number * tile, 0, rows, 0, -1});
            },
            [&] { plan(number); });
      });
    });
    return b.finish();
  }
};

}  // namespace

TilePlace TilePlace::planned(const Buffer& Plan, const Value& tile) {
  return {Plan(tile, 0), Plan(tile, 1), Plan(tile, 2), Plan(tile, 3), Plan(tile, 4), Plan(tile, 5)};
}

Buffer declare_plan(Builder& b) {
  return b.tensor("Plan", DType::Int32, {b.size("planned"), TilePlace::kFields});
}

Tensor plan_tiles(Call& call, const Side& own, const std::optional<Side>& other, int tile,
                  bool descends) {
  const Tensor plan = call.temporary(
      tw::DType::I32, {own.rows / tile + extent(own.starts, 0) + 1, TilePlace::kFields});
  call.run(PlanTiles{own.name, other ? other->name : ""}, own.starts,
           other ? std::optional(other->starts) : std::nullopt, own.rows, other ? other->rows : 0,
           tile, descends, plan);
  return plan;
}

Buffer in_dtype(Builder& b, const Buffer& tile, DType dtype) {
  if (tile.dtype() == dtype) return tile;
  const Buffer widened = b.shared("widened", dtype, tile.shape());
  b.copy(tile, widened);
  return widened;
}

void clear_from(Builder& b, const Value& rows, const std::vector<Buffer>& tiles) {
  b.when(rows < tiles.front().shape()[0], [&] {
    for (const Buffer& tile : tiles) {
      if (tile.shape().size() == 1) {
        b.parallel(tile.shape(), [&](const Value& i) { b.when(i >= rows, [&] { tile(i) = 0; }); });
      } else {
        b.parallel(tile.shape(), [&](const Value& i, const Value& j) {
          b.when(i >= rows, [&] { tile(i, j) = 0; });
        });
      }
    }
  });
}

}  // namespace tilewright::ops
