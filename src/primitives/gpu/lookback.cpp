#include "primitives/gpu/lookback.h"

#include <bit>

#include "primitives/parts/warp.h"
#include "support/integer.h"

namespace tw::primitives::gpu {
namespace {

constexpr int kTileBits = 31;

Expr mark() { return constant(DType::U64, int64_t{1} << 32); }

Tuple as_words(const Tuple& value) {
  Tuple words;
  for (const Expr& part : value) {
    by_words(part, [&](const Expr& word) {
      words.push_back(cast(DType::U64, word) | mark());
      return word;
    });
  }
  return words;
}

Tuple from_words(const Types& types, const Tuple& words) {
  Tuple value;
  auto next = words.begin();
  for (const Expr& part : zeros(types))
    value.push_back(by_words(part, [&](const Expr&) { return cast(DType::U32, *next++); }));
  return value;
}

int bits_of(int64_t fan) { return std::countr_zero(static_cast<uint64_t>(fan)); }

}  // namespace

Lookback::Lookback(Program& p, Types types, Combiner op, Expr tiles)
    : p_(p),
      types_(std::move(types)),
      op_(std::move(op)),
      tiles_(std::move(tiles)),
      fan_(p.tuning.lookback_fan),
      most_levels_(ceil_div(kTileBits, bits_of(fan_))),
      families_(p.builder.bind("families", ceil_div(tiles_, fan_))) {
  const Expr entries =
      p.builder.bind("entries", select(lt(1, tiles_), entry(i32(most_levels_), i32(0)), i64(0)));
  words_ = p.scratch("totals", types_of(as_words(zeros(types_))), entries);
  p.clear({{words_, entries}});
}

/// Each level above the leaves has the room that the lowest of them needs.
Expr Lookback::entry(const Expr& level, const Expr& node) const {
  const Expr room = ceil_div(families_, fan_) * fan_;
  return select(eq(level, 0), i64(0), families_ * fan_ + wide(level - 1) * room) + wide(node);
}

Expr Lookback::last_warp() const { return i32(p_.builder.threads() / kLanes - 1); }

Tuple Lookback::elder_siblings(const Expr& level, const Expr& node) {
  const Expr elders = p_.let("elders", node % fan_);
  const Expr place = p_.let("place", entry(level, node - elders + lane_of(p_)));
  const Cell seen = p_.cell("seen", zeros(words_.types()));
  const auto look = [&] {
    Tuple words;
    for (const Buffer& buffer : words_.buffers) words.push_back(p_.atomic_load(buffer, place));
    p_.set(seen, words);
  };
  const auto is_missing = [&] {
    Expr missing = boolean(false);
    for (const Expr& word : seen.get()) missing = either(missing, lt(word, mark()));
    return missing;
  };
  p_.when(lt(lane_of(p_), elders), [&] {
    look();
    p_.repeat_while(is_missing, [&] {
      if (p_.tuning.lookback_pause > 0)
        p_.builder.order(Opcode::Sleep, static_cast<int>(p_.tuning.lookback_pause));
      look();
    });
  });
  return reduce_warp(p_, from_words(types_, seen.get()), op_, elders);
}

void Lookback::publish(const Expr& tile, const Tuple& total) {
  p_.when(both(eq(warp_of(p_), last_warp()), lt(wide(tile) + 1, tiles_)), [&] {
    const Cell subtotal = p_.cell("subtotal", total);
    const Cell node = p_.cell("node", {tile});
    const Cell level = p_.cell("level", {i32(0)});
    // Nobody reads a last child.
    p_.repeat_while([&] { return eq(*node % fan_, fan_ - 1); },
                    [&] {
                      p_.set(subtotal,
                             p_.combine(op_, elder_siblings(*level, *node), subtotal.get()));
                      p_.set(node, {*node / fan_});
                      p_.set(level, {*level + 1});
                    });
    p_.when(eq(lane_of(p_), 0), [&] {
      const Tuple words = as_words(subtotal.get());
      for (size_t k = 0; k < words.size(); ++k)
        p_.atomic_store(words_.buffers[k], entry(*level, *node), words[k]);
    });
  });
}

Maybe Lookback::prefix(const Expr& tile) {
  const auto ancestor = [&](const Expr& level) {
    return tile >> min(level * bits_of(fan_), kTileBits);
  };
  const Columns parts = p_.shared_by_hand("parts", types_, most_levels_);
  p_.when(lt(warp_of(p_), last_warp()), [&] {
    const Cell level = p_.cell("level", {warp_of(p_)});
    p_.repeat_while([&] { return lt(0, ancestor(*level)); },
                    [&] {
                      const Expr node = p_.let("node", ancestor(*level));
                      p_.when(ne(node % fan_, 0), [&] {
                        const Tuple part = elder_siblings(*level, node);
                        p_.when(eq(lane_of(p_), 0), [&] { p_.store(parts, *level, part); });
                      });
                      p_.set(level, {*level + last_warp()});
                    });
  });
  p_.builder.barrier();

  const Cell prefix = p_.cell("prefix", zeros(types_));
  const Cell present = p_.cell("present", {boolean(false)});
  const Cell level = p_.cell("level", {i32(0)});
  p_.repeat_while([&] { return lt(0, ancestor(*level)); },
                  [&] {
                    p_.when(ne(ancestor(*level) % fan_, 0), [&] {
                      p_.set(prefix, p_.combine(op_, Maybe{boolean(true), parts[*level]},
                                                Maybe{*present, prefix.get()})
                                         .value);
                      p_.set(present, {boolean(true)});
                    });
                    p_.set(level, {*level + 1});
                  });
  return {lt(0, tile), p_.let("prefix", prefix.get())};
}

}  // namespace tw::primitives::gpu
