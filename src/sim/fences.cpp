#include <utility>

#include "sim/effects.h"

/// A fence and then an atomic write release all that a thread has done and knows. An atomic read of
/// that element and then a fence acquire it.
namespace tw::sim {

void fence_memory(const WarpStep& step) {
  if (!step.machine.program.has_fences) return;
  Timeline& timeline = step.warp.timeline;
  for (const int lane : Each(step.lanes)) {
    History& history = timeline.history(lane);
    const SharedClock& clock = timeline.view_of(lane).clock;
    history.acquired.join(clock->releases);
    history.acquired.join(std::exchange(history.heard, {}));
    history.acquired_at_fence = history.acquired;
    history.last_fence = {{clock, &clock->times},
                          step.cluster().first_block,
                          static_cast<uint32_t>(timeline.agent(lane)),
                          timeline.now()};
  }
  timeline.tick();
}

void pass_news(const WarpStep& step, int lane, const Place& place, bool writes) {
  if (!step.machine.program.has_fences) return;
  Releases& posted = (place.owner != nullptr ? place.owner->posted
                      : place.is_symmetric() ? step.machine.launch_history.posted
                                             : step.machine.posted)[place.data];
  History& history = step.warp.timeline.history(lane);
  history.heard.join(posted);
  if (writes && history.last_fence.known) {
    posted.add(step.machine.releases, history.last_fence, history.acquired_at_fence);
  }
}

}  // namespace tw::sim
