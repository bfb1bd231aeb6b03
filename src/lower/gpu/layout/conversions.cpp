#include "lower/gpu/layout/conversions.h"

#include "lower/indexing.h"

namespace tw {
namespace {

/// Past this many shuffles for each slot, shared memory is quicker.
constexpr size_t kMostShufflesPerSlot = 4;

/// The thread digits that tell warps apart, if digits can be cut there.
std::optional<std::vector<Digit>> warp_digits(const FragmentLayout& layout, int64_t lanes) {
  std::vector<Digit> result;
  for (const Digit& digit : layout.thread_digits()) {
    if (lanes > 1 && lanes % digit.extent == 0) {
      lanes /= digit.extent;
    } else if (digit.extent % lanes == 0) {
      result.push_back({digit.extent / lanes, digit.axis, digit.stride * lanes});
      lanes = 1;
    } else {
      return std::nullopt;
    }
  }
  return lanes == 1 ? std::optional(result) : std::nullopt;
}

/// The slots of `from` in which the lanes find what they are to hold in `slot` of `to`.
std::set<int64_t> source_slots(const FragmentLayout& from, const FragmentLayout& to, int64_t slot,
                               int lanes) {
  std::set<int64_t> result;
  for (int lane = 0; lane < lanes; ++lane) result.insert(from.slot_of(to.coordinates(lane, slot)));
  return result;
}

bool can_shuffle(const Buffer& source, const Buffer& destination, int lanes) {
  const FragmentLayout& from = source->fragment.value();
  const FragmentLayout& to = destination->fragment.value();
  const auto warps = warp_digits(from, lanes);
  if (!warps || warps != warp_digits(to, lanes)) return false;
  for (int64_t slot = 0; slot < to.slots(); ++slot) {
    if (source_slots(from, to, slot, lanes).size() > kMostShufflesPerSlot) return false;
  }
  return true;
}

/// Copies one whole buffer to another, on the threads of a fragment among them.
void move(Code& code, const Buffer& from, const Buffer& to) {
  code.parallel((to->fragment ? to : from)->fragment.value(),
                [&](const std::vector<Expr>& i) { code.store(to, i, load(from, i)); });
}

/// Returns whether the elements had to leave the registers.
bool convert(Code& code, const Buffer& from, const Buffer& to, const SourceLoc& loc,
             const GpuEnv& env, Report& report) {
  if (!from->fragment || !to->fragment) {
    move(code, from, to);
    return true;
  }
  if (from->fragment->same_owners(*to->fragment)) {
    move(code, from, to);
    return false;
  }
  if (can_shuffle(from, to, env.target.warp_size)) {
    report.take(loc, "shuffles", "the fragment '", from->name,
                "' is needed in another layout here");
    code.copy(Region::whole(from), Region::whole(to));
    return false;
  }
  const Buffer between = code.allocate(in_memory(from));
  move(code, from, between);
  move(code, between, to);
  return true;
}

}  // namespace

Buffer with_layout(const Buffer& fragment, const FragmentLayout& layout, ThreadRange role) {
  BufferInfo info = *fragment;
  info.first_thread = role.first;
  info.fragment = layout;
  return Buffer(info);
}

Stmt with_stand_ins(const Stmt& s, const std::vector<StandIn>& stand_ins, const GpuEnv& env,
                    Report& report) {
  Code code(s.loc(), env.facts);
  for (const StandIn& stand_in : stand_ins) {
    if (convert(code, stand_in.fragment, code.allocate(stand_in.copy), stand_in.loc, env, report)) {
      report.remark(stand_in.loc, "the fragment '", stand_in.fragment->name,
                    "' goes through shared memory here, because the threads that need its "
                    "elements are not the ones that hold them");
    }
  }
  code.add(s);
  for (const StandIn& stand_in : stand_ins) {
    if (stand_in.written)
      convert(code, stand_in.copy, stand_in.fragment, stand_in.loc, env, report);
  }
  return code.finish();
}

Expr shuffle(Code& code, const Expr& value, const Expr& lane) {
  return by_words(value, [&](const Expr& part) {
    const Buffer word = code.local("word", DType::U32);
    code.store(word, {i32(0)}, part);
    code.run(Opcode::Shuffle, {address(word, {i32(0)}), address(word, {i32(0)}), lane});
    return value_of(word);
  });
}

Stmt expand_shuffles(const Copy& copy, const SourceLoc& loc, const GpuEnv& env) {
  const FragmentLayout& from = copy.source.buffer->fragment.value();
  const FragmentLayout& to = copy.destination.buffer->fragment.value();
  const Buffer source = copy.source.buffer.registers();
  const Buffer destination = copy.destination.buffer.registers();

  const int lanes = env.target.warp_size;

  Code code(loc, env.facts);

  code.when(lt(env.thread, to.threads()), [&] {
    for (int64_t slot = 0; slot < to.slots(); ++slot) {
      const std::vector<Expr> element = coordinates(to, env.lane, i32(slot));
      // Each lane offers the same slot, so a lane takes only the round that offers the one it
      // wants.
      for (const int64_t offered : source_slots(from, to, slot, lanes)) {
        const Expr value = shuffle(code, load(source, {i32(offered)}),
                                   number_of(from.thread_digits(), element) % lanes);
        code.when(eq(number_of(from.slot_digits(), element), offered),
                  [&] { code.store(destination, {i32(slot)}, value); });
      }
    }
  });
  return code.finish();
}

}  // namespace tw
