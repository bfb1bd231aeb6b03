#include "sim/timeline.h"

namespace tw::sim {

void Clock::set(size_t agent, Time time) {
  if (agent >= times_.size()) times_.resize(agent + 1);
  times_[agent] = time;
}

void Clock::join(const Clock& other) {
  if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
  std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                 [](Time a, Time b) { return std::max(a, b); });
}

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
  for (const int lane : Each(lanes)) meeting.set(agent(lane), now_);
  tick();
}

void Timeline::acquire(Mask lanes, const Clock& clock) {
  while (lanes != 0) {
    const View& view = view_of(lowest(lanes));
    const Mask alike = view.lanes & lanes;
    auto joined = std::make_shared<Clock>(*view.clock);
    joined->join(clock);
    adopt(alike, joined);
    lanes &= ~alike;
  }
}

void Timeline::adopt(Mask lanes, const SharedClock& clock) {
  for (View& view : views_) view.lanes &= ~lanes;
  std::erase_if(views_, [](const View& view) { return view.lanes == 0; });
  views_.push_back({lanes, clock});
}

}  // namespace tw::sim
