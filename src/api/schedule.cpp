#include <cstdio>

#include "api/loops.h"
#include "driver/machine.h"
#include "loops/automatic/automatic.h"
#include "loops/generate/generate.h"
#include "loops/nest/extract.h"

namespace tilewright::loops {
namespace {

using Core = tw::loops::Schedule;
using List = std::vector<std::string>;

bool is_for_gpu(const std::string& target) {
  return tw::Machine::parse(target).kind != tw::Machine::Cpu;
}

IllegalSchedule refusal(const tw::loops::IllegalSchedule& error) {
  const tw::loops::Witness& witness = error.witness;
  IllegalSchedule made(error.what(), published(error.loc()));
  made.source = {witness.source.statement, witness.source.iteration, witness.source.writes};
  made.sink = {witness.sink.statement, witness.sink.iteration, witness.sink.writes};
  made.buffer = witness.buffer;
  made.cell = witness.cell;
  made.sizes = witness.sizes;
  return made;
}

}  // namespace

struct Schedule::Impl {
  Core core;
};

Schedule::Schedule(const Algorithm& algorithm)
    : impl_(guarded([&] {
        return std::make_shared<const Impl>(Impl{Core(Bridge::impl(algorithm).algorithm.nest())});
      })) {}

Schedule::Schedule(const Function& plain)
    : impl_(guarded([&] {
        return std::make_shared<const Impl>(Impl{Core(tw::loops::extract(internal(plain)))});
      })) {}

template <class Command, class... Arguments>
Schedule& Schedule::give(Command command, const Arguments&... arguments) {
  guarded([&] {
    const auto next = std::make_shared<Impl>(*impl_);
    try {
      std::invoke(command, next->core, arguments...);
    } catch (const tw::loops::IllegalSchedule& error) {
      throw refusal(error);
    }
    impl_ = next;
  });
  return *this;
}

Schedule& Schedule::give_list(Listed command, Names names) {
  constexpr std::array kCommands{
      &Core::reorder,    &Core::order,       &Core::reduction,    &Core::parallelize,
      &Core::gpu_blocks, &Core::gpu_threads, &Core::skew_to_tile, &Core::skew_to_parallelize};
  return give(kCommands.at(static_cast<size_t>(command)), names);
}

Schedule& Schedule::split(Name loop, int64_t size, Name outer, Name inner) {
  return give(&Core::split, loop, size, outer, inner);
}
Schedule& Schedule::tile(Name a, Name b, int64_t a_size, int64_t b_size) {
  return give(&Core::tile, List{a, b}, std::vector{a_size, b_size});
}
Schedule& Schedule::tile(Name a, Name b, Name c, int64_t a_size, int64_t b_size, int64_t c_size) {
  return give(&Core::tile, List{a, b, c}, std::vector{a_size, b_size, c_size});
}
Schedule& Schedule::interchange(Name a, Name b) { return give(&Core::interchange, a, b); }
Schedule& Schedule::shift(Name loop, int64_t by) { return give(&Core::shift, loop, by); }
Schedule& Schedule::reverse(Name loop) { return give(&Core::reverse, loop); }
Schedule& Schedule::skew(Name by, Name loop, int64_t factor) {
  return give(&Core::skew, by, loop, factor);
}
Schedule& Schedule::fuse(Name first, Name second) { return give(&Core::fuse, first, second); }
Schedule& Schedule::distribute(Name loop) { return give(&Core::distribute, loop); }
Schedule& Schedule::distribute_over_ranks(Names loops) {
  return give(&Core::distribute_over_ranks, loops);
}
Schedule& Schedule::arrange(const std::map<std::string, std::string>& times) {
  return give(&Core::arrange,
              std::vector<std::pair<std::string, std::string>>(times.begin(), times.end()));
}

Schedule& Schedule::vectorize(Name loop, int64_t size) {
  return give(&Core::vectorize, loop, size);
}
Schedule& Schedule::unroll(Name loop, int64_t size) { return give(&Core::unroll, loop, size); }
Schedule& Schedule::tensorize(Name a, Name b, Name c) {
  return give(&Core::tensorize, List{a, b, c});
}

Schedule& Schedule::compute_at(Name buffer, Name loop) {
  return give(&Core::compute_at, buffer, loop);
}
Schedule& Schedule::inline_(Name buffer) { return give(&Core::inline_, buffer); }
Schedule& Schedule::store(Name buffer, Name mapping) { return give(&Core::store, buffer, mapping); }
Schedule& Schedule::fold(Name buffer, int axis, int64_t size) {
  return give(&Core::fold, buffer, axis, size);
}
Schedule& Schedule::cache(Name buffer, Name loop, Memory memory) {
  return give(&Core::cache, buffer, loop,
              std::string(memory == Memory::Shared ? "shared" : "registers"));
}
Schedule& Schedule::shift_to_fuse(Name first, Name second) {
  return give(&Core::shift_to_fuse, first, second);
}

Schedule& Schedule::auto_(Name target, const AutoOptions& options) {
  return give([&](Core& core) {
    const size_t before = core.commands().size();
    tw::loops::Choices choices;
    tw::loops::schedule_automatically(core, is_for_gpu(target), options.reorder_sums, choices);
    for (size_t i = before; options.verbose && i < core.commands().size(); ++i)
      std::printf("s.%s\n", core.commands()[i].c_str());
  });
}

std::vector<std::string> Schedule::commands() const { return impl_->core.commands(); }

Function Schedule::function(Name target) const {
  return guarded([&] {
    return Bridge::make<Function>(tw::loops::generate(impl_->core.nest(), is_for_gpu(target)));
  });
}

Kernel Schedule::compile(Name target, const CompileOptions& options) const {
  return Kernel(function(target), target, options);
}

std::string to_string(const Schedule& schedule) {
  return guarded([&] { return tw::text(Bridge::impl(schedule).core.nest()); });
}

}  // namespace tilewright::loops
