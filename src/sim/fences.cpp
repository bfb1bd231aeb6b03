#include "sim/effects.h"

/// A fence and then an atomic write release all that a thread has done and knows. An atomic read of
/// that element and then a fence acquire it.
namespace tw::sim {

void fence_memory(const Turn& turn) {
  Timeline& timeline = turn.warp.timeline;
  for (const int lane : Each(turn.lanes)) {
    History& history = timeline.history(lane);
    if (!history.heard.empty()) {
      timeline.acquire(only(lane), Clock(std::move(history.heard), turn.cluster().first_block));
      history.heard = {};
    }
    history.known_at_fence = timeline.view_of(lane).clock;
    history.fenced_at = timeline.now();
  }
  timeline.tick();
}

void pass_news(const Turn& turn, int lane, const Place& place, bool writes) {
  if (!turn.machine.program.has_fences) return;
  auto& posted = place.owner != nullptr ? place.owner->posted : turn.machine.posted;
  History& history = turn.warp.timeline.history(lane);
  if (const auto found = posted.find(place.data); found != posted.end()) {
    history.heard.join(found->second);
  }
  if (!writes || !history.known_at_fence) return;
  Clock known = *history.known_at_fence;
  known.set(turn.warp.timeline.agent(lane), history.fenced_at);
  posted[place.data].join(known.as_news(turn.cluster().first_block));
}

}  // namespace tw::sim
