#include "runtime/host_program.h"

#include <algorithm>
#include <utility>

#include "ir/world.h"
#include "runtime/comm/team.h"
#include "support/integer.h"
#include "support/small_array.h"

namespace tw {

class HostProgram::Run {
 public:
  /// Without a back end, it only measures.
  Run(Frame frame, Backend* backend, Stream stream, std::byte* arena)
      : frame_(frame),
        backend_(backend),
        stream_(stream),
        arena_(round_up(std::bit_cast<int64_t>(arena), kAlignment)) {}

  int64_t arena_bytes() const { return most_used_ == 0 ? 0 : most_used_ + kAlignment; }

  void operator()(std::span<const Step> steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      switch (step.stmt.kind()) {
        case StmtKind::Allocate: return with_scratch(step, steps.subspan(i + 1));
        case StmtKind::Launch:
          if (backend_ != nullptr) launch(step);
          break;
        case StmtKind::If: (*this)(step.values[0](frame_) != 0 ? step.body : step.otherwise); break;
        case StmtKind::For:
          for (int64_t turn = 0, turns = step.values[0](frame_); turn < turns; ++turn) {
            frame_[step.word] = turn;
            (*this)(step.body);
          }
          break;
        case StmtKind::MakeTensorMap:
          std::copy_n(&frame_[step.operands[0]], 2, &frame_[step.word]);
          evaluate(step.values, step.word + 2);
          break;
        default: evaluate(step.values, step.word);
      }
    }
  }

 private:
  static constexpr int64_t kAlignment = 256;

  void evaluate(const std::vector<Formula>& values, int word) {
    for (const Formula& value : values) frame_[word++] = value(frame_);
  }

  void take_from_team(const Step& step) {
    comm::Team& team = *comm::Team::current();
    const void* memory = team.state();
    int64_t words = kTeamStateWords;
    if (!step.operands.empty()) {
      const sim::Memory tensor = memory_at(&frame_[step.operands[0]]);
      memory = team.routes(tensor.data, tensor.bytes);
      words = int64_t{2} * team.size();
    }
    if (memory == nullptr) {
      throw std::invalid_argument(
          cat(step.stmt.loc(), ": '", step.stmt.as<Allocate>()->over->name,
              "' must be symmetric: a tensor from tw.comm.zeros, or a view of one"));
    }
    frame_[step.word] = std::bit_cast<int64_t>(memory);
    frame_[step.word + 1] = words * bytes(DType::I64);
  }

  void with_scratch(const Step& step, std::span<const Step> rest) {
    const Buffer& buffer = step.stmt.as<Allocate>()->buffer;
    if (buffer->role == TeamRole::Routes || buffer->role == TeamRole::State) {
      take_from_team(step);
      return (*this)(rest);
    }
    if (!step.operands.empty()) {
      std::copy_n(&frame_[step.operands[0]], 2, &frame_[step.word]);
      if (frame_[step.word] % bytes(buffer->dtype) != 0) {
        throw std::invalid_argument(cat(step.stmt.loc(), ": the view '", buffer->name,
                                        "' is not aligned to the size of a ", buffer->dtype));
      }
      return (*this)(rest);
    }
    if (buffer->is_all_memory) {
      frame_[step.word] = 0;
      frame_[step.word + 1] = INT64_MAX / 16;
      return (*this)(rest);
    }
    int64_t size = bytes(buffer->dtype);
    for (const Formula& extent : step.values) {
      if (__builtin_mul_overflow(size, std::max<int64_t>(0, extent(frame_)), &size)) {
        throw std::invalid_argument(cat("the scratch buffer '", buffer->name, "' is too large"));
      }
    }
    frame_[step.word + 1] = size;
    if (buffer->is_counter) {
      const bool is_needed = backend_ != nullptr && size > 0;
      frame_[step.word] = is_needed ? std::bit_cast<int64_t>(backend_->counter(stream_)) : 0;
      return (*this)(rest);
    }
    if (buffer->role == TeamRole::Staging && backend_ != nullptr) {
      const int64_t start = std::exchange(staged_, staged_ + round_up(size, kAlignment));
      if (std::byte* memory = comm::Team::current()->staging(staged_)) {
        frame_[step.word] = std::bit_cast<int64_t>(memory + start);
        (*this)(rest);
        staged_ = start;
        return;
      }
    }
    if (arena_ != 0 || backend_ == nullptr || size == 0) {
      const int64_t start = std::exchange(used_, used_ + round_up(size, kAlignment));
      most_used_ = std::max(most_used_, used_);
      frame_[step.word] = arena_ + start;
      (*this)(rest);
      used_ = start;
      return;
    }
    const auto release = [&](void* memory) { backend_->release(memory, stream_); };
    const std::unique_ptr<void, decltype(release)> memory(backend_->allocate(size, stream_),
                                                          release);
    frame_[step.word] = std::bit_cast<int64_t>(memory.get());
    (*this)(rest);
  }

  void launch(const Step& step) {
    const int64_t grid = step.values[0](frame_);
    if (grid <= 0) return;
    if (grid > INT32_MAX) {
      throw std::invalid_argument(cat(step.stmt.loc(), ": a grid of ", grid,
                                      " blocks is too large; the limit is ", INT32_MAX));
    }
    SmallArray<void*, 64> arguments(step.operands.size() + 1);
    for (size_t i = 0; i < step.operands.size(); ++i) arguments[i] = &frame_[step.operands[i]];
    backend_->launch(step.word, grid, arguments.data(), stream_);
  }

  Frame frame_;
  Backend* backend_;
  Stream stream_;
  int64_t arena_;
  int64_t used_ = 0;
  int64_t most_used_ = 0;
  int64_t staged_ = 0;
};

HostProgram::HostProgram(Stmt body, FrameLayout layout)
    : body_(std::move(body)), layout_(std::move(layout)), steps_(translate(body_)) {}

void HostProgram::run(Frame parameters, Backend& backend, Stream stream, std::byte* arena) const {
  SmallArray<int64_t, 256> frame(layout_.size());
  std::ranges::copy(parameters, frame.data());
  Run(frame.span(), &backend, stream, arena)(steps_);
}

int64_t HostProgram::arena_bytes(Frame parameters) const {
  SmallArray<int64_t, 256> frame(layout_.size());
  std::ranges::copy(parameters, frame.data());
  Run run(frame.span(), nullptr, nullptr, nullptr);
  run(steps_);
  return run.arena_bytes();
}

std::vector<HostProgram::Step> HostProgram::translate(const Stmt& body) {
  std::vector<Step> steps;
  for (const Stmt& s : statements(body)) steps.push_back(translate_one(s));
  return steps;
}

HostProgram::Step HostProgram::translate_one(const Stmt& s) {
  if (const auto* op = s.as<Let>())
    return {s, layout_.add(op->var), formulas({op->value}, layout_)};
  if (const auto* op = s.as<Allocate>()) {
    if (op->over) return {s, layout_.add(op->buffer), {}, {layout_[op->over]}};
    return {s, layout_.add(op->buffer), formulas(op->buffer->shape, layout_)};
  }
  if (const auto* op = s.as<If>()) {
    return {s,
            0,
            formulas({op->condition}, layout_),
            {},
            translate(op->then_body),
            translate(op->else_body)};
  }
  if (const auto* op = s.as<For>()) {
    return {s, layout_.add(op->var), formulas({op->extent}, layout_), {}, translate(op->body)};
  }
  if (const auto* op = s.as<MakeTensorMap>()) {
    std::vector<Expr> values = op->extents;
    values.insert(values.end(), op->byte_strides.begin(), op->byte_strides.end());
    ensure(values.size() + 1 == 2 * op->extents.size(), "the strides of ", op->map, " are amiss");
    maps_[op->map] = op;
    return {s,
            layout_.add(op->map, TensorMapWords::count(op->extents.size())),
            formulas(values, layout_),
            {layout_[op->tensor]}};
  }
  const auto* op = s.as<Launch>();
  ensure(op != nullptr, "the host level cannot run ", s);
  Step step{s, static_cast<int>(sites_.size()), formulas({op->grid}, layout_)};
  LaunchSite& site = sites_.emplace_back(LaunchSite{op, {}});
  for (const Parameter& parameter : op->parameters) {
    step.operands.push_back(std::visit([&](const auto& p) { return layout_[p]; }, parameter));
    const auto* var = std::get_if<Var>(&parameter);
    site.maps.push_back(var && var->dtype() == DType::TensorMap ? maps_.at(*var) : nullptr);
  }
  return step;
}

}  // namespace tw
