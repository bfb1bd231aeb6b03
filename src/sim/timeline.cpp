#include "sim/timeline.h"

namespace tw::sim {

void Times::set(size_t agent, Time time) {
  if (agent >= times_.size()) times_.resize(agent + 1);
  times_[agent] = time;
}

void Times::join(const Times& other) {
  if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
  std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                 [](Time a, Time b) { return std::max(a, b); });
}

const Times& News::of(int cluster) const {
  static const Times kNothing;
  const auto found = times_.find(cluster);
  return found != times_.end() ? *found->second : kNothing;
}

void News::join(int cluster, const std::shared_ptr<const Times>& times) {
  std::shared_ptr<const Times>& mine = times_.try_emplace(cluster, times).first->second;
  if (mine == times) return;
  auto joined = std::make_shared<Times>(*mine);
  joined->join(*times);
  // Keeping the other's object where possible lets the next join skip it.
  mine = *joined == *times ? times : *joined == *mine ? mine : std::move(joined);
}

void News::join(const News& other) {
  for (const auto& [cluster, times] : other.times_) join(cluster, times);
}

Clock::Clock(News news, int own_cluster)
    : times_(news.of(own_cluster)), news_(std::make_shared<const News>(std::move(news))) {}

News Clock::as_news(int own_cluster) const {
  News news = news_ ? *news_ : News();
  news.join(own_cluster, std::make_shared<const Times>(times_));
  return news;
}

void Clock::join(const Clock& other) {
  times_.join(other.times_);
  if (!news_) news_ = other.news_;
  if (!other.news_ || other.news_ == news_) return;
  auto joined = std::make_shared<News>(*news_);
  joined->join(*other.news_);
  news_ = std::move(joined);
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
