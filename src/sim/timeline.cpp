#include "sim/timeline.h"

namespace tw::sim {

void Meeting::join(const SharedClock& clock) {
  if (clock == last_joined_) return;
  clock_.join(*clock);
  last_joined_ = clock;
}

const Timeline::View& Timeline::view_of(int lane) const {
  return *std::ranges::find_if(views_, [&](const View& v) { return (v.lanes & only(lane)) != 0; });
}

void Timeline::release(Mask lanes, Meeting& meeting) {
  for (const View& view : views_) {
    if ((view.lanes & lanes) != 0) meeting.join(view.clock);
  }
  for (const int lane : Each(lanes)) {
    meeting.set(agent(lane), now_);
    if (const Releases acquired = histories_[lane].acquired) meeting.join(acquired);
  }
  tick();
}

void Timeline::acquire(Mask lanes, const Clock& clock) {
  while (lanes != 0) {
    const View& view = view_of(lowest(lanes));
    const Mask alike = view.lanes & lanes;
    auto joined = std::make_shared<Clock>(*view.clock);
    joined->join(clock);
    set_view(alike, joined);
    lanes &= ~alike;
  }
}

void Timeline::adopt(Mask lanes, const SharedClock& clock) {
  for (const int lane : Each(clock->releases ? lanes : 0)) histories_[lane].acquired = {};
  set_view(lanes, clock);
}

void Timeline::set_view(Mask lanes, const SharedClock& clock) {
  for (View& view : views_) view.lanes &= ~lanes;
  std::erase_if(views_, [](const View& view) { return view.lanes == 0; });
  views_.push_back({lanes, clock});
}

}  // namespace tw::sim
