#include "graph/program.h"

#include <algorithm>
#include <cstdlib>
#include <future>

#include "graph/arena.h"
#include "runtime/core/cpus.h"
#include "support/fork_gate.h"
#include "support/integer.h"

namespace tilewright::graph {
namespace {

using Request = Host::Request;

void compile_on_all_cores(const std::vector<Request>& requests) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < requests.size(); i = next++) {
      const auto no_fork = tw::fork_gate::pass();
      requests[i].first->prepare(requests[i].second);
      requests[i].first->take_remarks();  // They are about code that no user wrote.
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(tw_cpu_share(), requests.size()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

/// The host's memory for the temporaries of a thread's runs. It is kept from one to the next, since
/// the system takes longer to clear new pages than most kernels do to fill them.
std::byte* host_arena(int64_t bytes) {
  thread_local std::unique_ptr<void, void (*)(void*)> memory(nullptr, std::free);
  thread_local int64_t size = 0;
  if (bytes > size) {
    memory.reset(), size = 0;
    memory.reset(std::aligned_alloc(Arena::kAlignment, bytes));
    if (!memory) throw std::bad_alloc();
    size = bytes;
  }
  return static_cast<std::byte*>(memory.get());
}

}  // namespace

/// All that follows from the sizes. Where an address belongs, a tensor has its offset.
struct Program::Frame {
  Frame(const Program& program, tw::Device device, const Sizes& sizes)
      : device(device), sizes(sizes), arena(lifetimes(program)) {
    const std::vector<Storage>& all = program.plan_.buffers;
    for (const Storage& storage : all)
      buffers.push_back(tensor(storage.dtype, {0, 0, storage.shape, storage.strides}));
    for (const Launch& launch : program.launches_) {
      std::vector<tw::Argument>& own = arguments.emplace_back();
      for (const View& view : launch.views)
        own.push_back({true, 0, tensor(all[view.buffer].dtype, view)});
      for (const Term& scalar : launch.scalars) own.push_back({true, evaluate(scalar, sizes), {}});
    }
  }

  std::vector<Lifetime> lifetimes(const Program& program) {
    std::vector<Lifetime> all;
    for (size_t i = 0; i < program.lives_.size(); ++i) {
      const Storage& storage = program.plan_.buffers[i];
      const auto [first, last] = program.lives_[i];
      if (storage.owner != Storage::Temporary || first > last) continue;
      temporaries.push_back(i);
      all.push_back({first, last, evaluate(program.spans_[i], sizes) * bytes(storage.dtype)});
    }
    return all;
  }

  tw::Tensor tensor(tw::DType dtype, const View& view) const {
    if (view.shape.size() > tw::Tensor::kMostAxes) ops::refuse("a tensor has too many axes");
    tw::Tensor t{std::bit_cast<std::byte*>(evaluate(view.offset, sizes) * bytes(dtype)),
                 dtype,
                 device,
                 false,
                 true,
                 static_cast<int>(view.shape.size()),
                 {},
                 {}};
    for (int axis = 0; axis < t.rank; ++axis) {
      t.shape[axis] = std::max<int64_t>(evaluate(view.shape[axis], sizes), 0);
      t.strides[axis] = evaluate(view.strides[axis], sizes);
    }
    return t;
  }

  tw::Device device;
  Sizes sizes;
  std::vector<size_t> temporaries{};
  Arena arena;
  std::vector<tw::Tensor> buffers{};
  std::vector<std::vector<tw::Argument>> arguments{};
};

/// The host, as one step sees it. Steps follow one another, so they share their scratch memory.
class Program::StepCaller final : public ops::Caller {
 public:
  explicit StepCaller(Host& host) : host(host) { target = host.target; }

  void begin_step() { results = {}, used_ = wanted_ = 0; }

  tw::Stream stream(tw::Device device) override { return host.stream(device); }
  tw::Options options() override { return host.options(); }
  void await(const std::function<std::vector<tw::sim::Warning>()>& run) override {
    host.await(run);
  }

  const tw::CompiledKernel::Executable* prepare(
      tw::CompiledKernel& kernel, const tw::CompiledKernel::Placement& placement) override {
    const auto is_same = [&](const Request& other) {
      return other.first == &kernel && other.second.facts == placement.facts;
    };
    if (!only_prepares) {
      host.while_compiling([&] { compile_on_all_cores({{&kernel, placement}}); });
    } else if (std::ranges::none_of(requests, is_same)) {
      requests.emplace_back(&kernel, placement);
    }
    return kernel.find(placement);
  }

  tw::Tensor allocate(tw::DType /*dtype*/, const ops::Shape& /*shape*/) override {
    throw tw::InternalError("a step has no memory for a result");
  }

  std::byte* borrow(int64_t bytes, tw::Device device) override {
    bytes = tw::round_up(bytes, Arena::kAlignment), wanted_ += bytes;
    if (used_ + bytes > size_) scratch_ = host.borrow(size_ = wanted_, device), used_ = 0;
    return scratch_ + std::exchange(used_, used_ + bytes);
  }

  Host& host;
  std::vector<Request> requests;
  std::vector<tw::Argument> arguments;

 private:
  std::byte* scratch_ = nullptr;
  int64_t size_ = 0, used_ = 0, wanted_ = 0;
};

Program::Program(Graph graph, const ops::Processor& processor)
    : graph_(std::move(graph)), processor_(processor), plan_(stage(graph_, processor)) {
  fuse(plan_, graph_.usual_sizes);
  elide_copies(plan_);
  lives_.resize(plan_.buffers.size());
  for (const Storage& storage : plan_.buffers) spans_.push_back(storage.span());
  for (const Step& step : plan_.steps) {
    const int now = static_cast<int>(launches_.size());
    launches_.push_back(step.operation != nullptr
                            ? launch_of_operation(step, plan_)
                            : launch_of_nest(step, plan_, processor, graph_.usual_sizes));
    for (const View& view : launches_.back().views)
      lives_[view.buffer] = {std::min(lives_[view.buffer].first, now), now};
  }
  births_.resize(launches_.size()), deaths_.resize(launches_.size());
  for (size_t i = 0; i < plan_.outputs.size(); ++i)
    births_.at(lives_[plan_.outputs[i]].first).push_back(i);
  for (size_t i = 0; i < plan_.inputs.size(); ++i) {
    if (const int last = lives_[plan_.inputs[i]].last; last >= 0) deaths_[last].push_back(i);
  }
}

std::shared_ptr<const Program::Frame> Program::frame_for(tw::Device device, const Sizes& sizes) {
  const std::lock_guard lock(mutex_);
  if (!latest_ || latest_->sizes != sizes || latest_->device != device)
    latest_ = std::make_shared<const Frame>(*this, device, sizes);
  return latest_;
}

void Program::launch(size_t step, StepCaller& caller, const Frame& frame,
                     const std::vector<std::byte*>& addresses) const {
  const Launch& launch = launches_[step];
  caller.begin_step();
  caller.arguments = frame.arguments[step];
  for (size_t i = 0; i < launch.views.size(); ++i) {
    tw::Tensor& tensor = caller.arguments[i].tensor;
    tensor.data = std::bit_cast<std::byte*>(
        std::bit_cast<int64_t>(addresses[launch.views[i].buffer]) + ops::address_of(tensor));
  }
  launch.run(caller, caller.arguments, frame.sizes);
}

/// Goes through the steps without running them, to learn which kernels they need. The outputs do
/// not exist yet, so they get addresses where nothing is.
void Program::compile(StepCaller& caller, const Frame& frame,
                      std::vector<std::byte*> addresses) const {
  int64_t nowhere = int64_t{1} << 60;
  for (const BufferId output : plan_.outputs) {
    addresses[output] = std::bit_cast<std::byte*>(nowhere);
    nowhere += tw::round_up(frame.buffers[output].span_bytes(), Arena::kAlignment);
  }
  caller.only_prepares = true;
  for (size_t step = 0; step < launches_.size(); ++step) launch(step, caller, frame, addresses);
  caller.only_prepares = false;
  caller.host.while_compiling([&] { compile_on_all_cores(caller.requests); });
}

void Program::run(Host& host, tw::Device device, const Sizes& sizes) {
  const std::shared_ptr<const Frame> frame = frame_for(device, sizes);
  std::vector<std::byte*> addresses(plan_.buffers.size());
  for (size_t i = 0; i < plan_.inputs.size(); ++i)
    addresses[plan_.inputs[i]] = host.input(i, frame->buffers[plan_.inputs[i]]).data;
  const int64_t bytes = frame->arena.bytes + Arena::kAlignment;
  std::byte* const arena = device.is_host() ? host_arena(bytes) : host.borrow(bytes, device);
  for (size_t i = 0; i < frame->temporaries.size(); ++i)
    addresses[frame->temporaries[i]] = arena + frame->arena.offsets[i];

  StepCaller caller(host);
  if (!is_compiled_) compile(caller, *frame, addresses), is_compiled_ = true;
  for (size_t step = 0; step < launches_.size(); ++step) {
    for (const size_t i : births_[step])
      addresses[plan_.outputs[i]] = host.output(i, frame->buffers[plan_.outputs[i]]).data;
    launch(step, caller, *frame, addresses);
    for (const size_t i : deaths_[step]) host.release_input(i);
  }
}

std::vector<Program::Kernel> Program::kernels() const {
  const Rates rates = Rates::of(processor_);
  const auto count = [&](const Term& size) {
    return static_cast<double>(evaluate(size, graph_.usual_sizes));
  };
  std::vector<Kernel> all;
  for (const Step& step : plan_.steps) {
    const double points = count(step.nest.points());
    double traffic = 0, arithmetic = points * instructions_for(step.nest.terms());
    for (const View& view : launches_[all.size()].views) {
      const double elements = std::min(count(product_of(view.shape)), count(spans_[view.buffer]));
      traffic += (step.operation ? elements : std::min(elements, points)) *
                 bytes(plan_.buffers[view.buffer].dtype);
    }
    if (step.operation != nullptr) {
      const bool is_narrow = bytes(plan_.buffers[step.operands[0].buffer].dtype) < 4;
      arithmetic += count(step.operation->flops) * rates.instructions /
                    (is_narrow ? rates.narrow_flops : rates.float32_flops);
    }
    const bool is_check = step.operation == nullptr && step.nest.stores[0].mode == Store::Fail;
    all.push_back(
        {is_check ? "check" : tw::join(step.labels, " "), rates.seconds(traffic, arithmetic)});
  }
  return all;
}

}  // namespace tilewright::graph
