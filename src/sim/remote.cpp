/// Communication, with no more order than NVSHMEM promises.

#include <cstring>

#include "ir/world.h"
#include "sim/effects.h"
#include "sim/memory.h"
#include "sim/races.h"
#include "sim/undefined.h"
#include "sim/world.h"

namespace tw::sim {
namespace {

int64_t scalar(const WarpStep& one, size_t operand) {
  return one.operand(operand)[lowest(one.lanes)];
}

int64_t byte_offset(const WarpStep& one, size_t operand) {
  return scalar(one, operand) * one.code.operands[operand].array->element_bytes;
}

History& history_of(const WarpStep& one) { return one.warp.timeline.history(lowest(one.lanes)); }

int outbox_of(const WarpStep& step) { return step.machine.self.outbox_of(step.block().index); }

void set_result(const WarpStep& one, size_t operand, int words, uint64_t bits) {
  const Registers result(one, operand, words, Touch::Write);
  std::memcpy(result.bytes(lowest(one.lanes)), &bits, size_t{4} * words);
  result.define();
}

uint64_t updated(RemoteAction action, uint64_t old, uint64_t value, uint64_t expected) {
  switch (action) {
    case RemoteAction::Add:
    case RemoteAction::FetchAdd: return old + value;
    case RemoteAction::FetchAnd: return old & value;
    case RemoteAction::FetchOr: return old | value;
    case RemoteAction::FetchXor: return old ^ value;
    case RemoteAction::Swap: return old == expected ? value : old;
    default: return value;
  }
}

/// The next message of a thread's block.
class Sending {
 public:
  Sending(const WarpStep& one, int64_t peer, bool obeys_fences)
      : one_(one),
        outbox_(one.block().outbox),
        number_(outbox_.sent.size()),
        peer_(static_cast<int>(peer)) {
    outbox_.sent.push_back({peer_, obeys_fences});
  }

  Access access(Touch touch) const {
    Access made = access_by(one_, touch, number_);
    made.block = outbox_of(one_);
    return made;
  }

  /// An atomic update, which tells of this message and of those that it follows. Returns the old
  /// value if the action waits for it.
  uint64_t update(size_t operand, int size, RemoteAction action, uint64_t value,
                  uint64_t expected) const {
    const Place place = peer_bytes(one_, access(Touch::Update), *one_.code.operands[operand].array,
                                   byte_offset(one_, operand), size, peer_);
    LaunchHistory& launch_history = one_.machine.launch_history;
    History& history = history_of(one_);
    Releases told = news();
    if (history.last_fence.known)
      told.add(launch_history.releases, history.last_fence, history.acquired_at_fence);

    const auto old = std::make_shared<uint64_t>();
    const auto land = [=, &posted = launch_history.posted[place.data], data = place.data] {
      std::memcpy(old.get(), data, size);
      const uint64_t next = updated(action, *old, value, expected);
      std::memcpy(data, &next, size);
      posted.join(told);
    };
    const World::Message message{outbox_of(one_), peer_, number_, outbox_.fenced, land};
    if (action < RemoteAction::Get) return one_.machine.world->post(message), 0;
    one_.machine.world->deliver(message);
    history.heard.join(launch_history.posted[place.data]);
    history.acquired.join(news());
    return *old;
  }

 private:
  Releases news() const {
    const auto known = std::make_shared<Times>();
    for (size_t earlier = 0; earlier < outbox_.fenced; ++earlier) {
      if (outbox_.sent[earlier].peer == peer_ && outbox_.is_fenced(earlier))
        known->raise(earlier, 1);
    }
    Releases releases;
    releases.add(one_.machine.releases, {known, outbox_of(one_), static_cast<uint32_t>(number_), 1},
                 {});
    return releases;
  }

  const WarpStep& one_;
  Outbox& outbox_;
  size_t number_;
  int peer_;
};

void access_element(const WarpStep& one) {
  const auto action = static_cast<RemoteAction>(one.modifiers().count);
  const int size = bytes(one.modifiers().dtype);
  const int64_t peer = scalar(one, 5);
  const auto place = [&](const Access& access) {
    return peer_bytes(one, access, *one.code.operands[2].array, byte_offset(one, 2), size, peer)
        .data;
  };
  uint64_t old = 0;
  const uint64_t value = scalar(one, 3);
  if (action == RemoteAction::Get) {
    std::memcpy(&old, place(access_by(one, Touch::Read)), size);
  } else if (action == RemoteAction::Put) {
    std::memcpy(place(Sending(one, peer, true).access(Touch::Write)), &value, size);
  } else {
    old = Sending(one, peer, true).update(2, size, action, value, scalar(one, 4));
  }
  set_result(one, 1, 2, old);
}

}  // namespace

void remote_access(const WarpStep& step) {
  for (const int lane : Each(step.lanes)) access_element(step.with(only(lane)));
}

void remote_move(const WarpStep& step) {
  if ((step.lanes & only(0)) == 0) return;
  const WarpStep one = step.with(only(0));
  const bool gets = one.code.instruction().opcode == Opcode::RemoteGet;
  const bool defers = one.modifiers().defers;
  const int64_t peer = scalar(one, 7);
  const Sending message(one, peer, !gets);
  const auto side = [&](bool is_written, bool is_under_way) {
    const Touch touch = is_written ? Touch::Write : Touch::Read;
    return is_under_way ? message.access(touch) : access_by(one, touch);
  };
  const Access there = side(!gets, !gets || defers), here = side(gets, defers);

  const Array& remote = *one.code.operands[1].array;
  const Array& local = *one.code.operands[2].array;
  const auto left_in_cell = [](const Array& array, int64_t offset) {
    return Shadow::kCellBytes - (std::bit_cast<int64_t>(array.data) + offset) % Shadow::kCellBytes;
  };
  for (int64_t row = 0, rows = scalar(one, 3); row < rows; ++row) {
    int64_t far = byte_offset(one, 1) + row * scalar(one, 5);
    int64_t near = byte_offset(one, 2) + row * scalar(one, 6);
    for (int64_t rest = scalar(one, 4); rest > 0;) {
      const int64_t size = std::min({rest, left_in_cell(remote, far), left_in_cell(local, near)});
      const Place theirs = peer_bytes(one, there, remote, far, size, peer);
      const Place ours = global_bytes(one, here, local, near, size, 1);
      copy_bytes(one, gets ? ours : theirs, gets ? theirs : ours, size);
      far += size, near += size, rest -= size;
    }
  }
  if (one.code.operands.size() == 8) return;
  fence_memory(one);
  message.update(8, sizeof(uint64_t), static_cast<RemoteAction>(one.modifiers().count),
                 scalar(one, 9), 0);
}

void remote_fence(const WarpStep& step) {
  Outbox& outbox = step.block().outbox;
  outbox.fenced = outbox.sent.size();
  fence_memory(step);
}

Outcome remote_quiet(const WarpStep& step) {
  if (step.machine.world->has_messages_from(outbox_of(step))) return {0};
  const auto all = std::make_shared<Times>();
  for (size_t number = 0; number < step.block().outbox.sent.size(); ++number) all->raise(number, 1);
  for (const int lane : Each(step.lanes))
    step.warp.timeline.history(lane).acquired.add(step.machine.releases, {all, outbox_of(step)},
                                                  {});
  return {step.lanes};
}

int64_t signal_seen_by(const WarpStep& one) {
  int64_t seen = 0;
  std::memcpy(&seen, one.code.operands[1].array->data + byte_offset(one, 1), sizeof seen);
  return seen;
}

Outcome await_signal(const WarpStep& step) {
  const auto comparison = static_cast<Comparison>(step.modifiers().count);
  Mask passed = 0;
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const int64_t seen = signal_seen_by(one), wanted = scalar(one, 2);
    if (!(is_signed(step.modifiers().dtype) ? holds(comparison, seen, wanted)
                                            : holds<uint64_t>(comparison, seen, wanted)))
      continue;
    const Place place =
        global_bytes(one, access_by(one, Touch::Update), *one.code.operands[1].array,
                     byte_offset(one, 1), sizeof seen, sizeof seen);
    pass_news(one, lane, place, false);
    fence_memory(one);
    set_result(one, 0, 1, 1);
    passed |= only(lane);
  }
  return {passed};
}

}  // namespace tw::sim
