#include "runtime/signature.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/comm/team.h"

namespace tw {
namespace {

bool is_linear(const Expr& e, const Var& var) {
  if (e.same_as(var) || !uses(e, var)) return true;
  if (const auto* op = e.as<Cast>()) return is_linear(op->value, var);
  const auto* op = e.as<Binary>();
  if (!op || op->op > BinaryOp::Mul) return false;
  if (op->op == BinaryOp::Mul && uses(op->a, var) && uses(op->b, var)) return false;
  return is_linear(op->a, var) && is_linear(op->b, var);
}

std::string tuple(std::span<const int64_t> values) { return cat('(', join(values), ')'); }

/// "(n, 4) = (7, 4)", or "(7, 4)" if that says it all.
std::string expected(const std::vector<Formula>& formulas, Frame frame) {
  const auto plain = [](const Formula& f) {
    const Expr& e = f.expr().as<Cast>() ? f.expr().as<Cast>()->value : f.expr();
    return as_int(e) ? text(*as_int(e)) : text(e);
  };
  const std::string symbols = join(formulas, ", ", plain);
  const std::string values = join(formulas, ", ", [&](const Formula& f) { return f(frame); });
  return symbols == values ? cat('(', values, ')') : cat('(', symbols, ") = (", values, ')');
}

}  // namespace

Signature::Signature(const Function& function, const std::vector<int>& outputs)
    : name_(function.name), forbids_overlap_(function.forbids_overlap) {
  Effects effects = effects_of(function.body);
  for_each<Allocate>(function.body, [&](const Allocate& view) {
    if (view.over && effects.reads.contains(view.buffer)) effects.reads.insert(view.over);
    if (view.over && effects.writes.contains(view.buffer)) effects.writes.insert(view.over);
  });
  for (const Parameter& parameter : function.parameters) {
    if (const auto* var = std::get_if<Var>(&parameter)) {
      slots_.push_back({parameter, var->name(), var->dtype(), layout_.add(*var)});
      slots_.back().is_pointer = std::ranges::count(function.pointers, *var) > 0;
      continue;
    }
    const auto& tensor = std::get<Buffer>(parameter);
    if (tensor.rank() > Tensor::kMostAxes) {
      throw CompileError(function.loc, "the tensor '", tensor->name, "' has ", tensor.rank(),
                         " axes, and the limit is ", Tensor::kMostAxes);
    }
    slots_.push_back({parameter, tensor->name, tensor->dtype, layout_.add(tensor), true, false,
                      effects.touches(tensor), effects.writes.contains(tensor)});
  }
  for (const int output : outputs) slots_.at(output).is_output = true;
  if (tw::needs_team(function)) {
    team_word_ = layout_.size();
    for (const Var& var : world().all()) layout_.add(var);
  }
  find_sizes(function);
  for (Slot& slot : slots_) {
    if (!slot.is_tensor) continue;
    slot.shape = formulas(std::get<Buffer>(slot.parameter)->shape, layout_);
    slot.strides = formulas(std::get<Buffer>(slot.parameter)->strides, layout_);
  }
  list_facts(function);
}

void Signature::find_sizes(const Function& function) {
  std::vector<Var> unknown = dynamic_sizes(function);
  const auto by_shape = [](const std::vector<Source>& sources) {
    return !sources.empty() && !sources.front().is_stride;
  };
  while (!unknown.empty()) {
    // A stride may be arbitrary where an extent never is, so extents go first.
    auto next =
        std::ranges::find_if(unknown, [&](auto& v) { return by_shape(sources_of(v, unknown)); });
    if (next == unknown.end()) {
      next =
          std::ranges::find_if(unknown, [&](auto& v) { return !sources_of(v, unknown).empty(); });
    }
    if (next == unknown.end()) {
      throw CompileError(function.loc, "the dynamic size '", unknown.front().name(),
                         "' cannot be read from the inputs: none has an extent or stride that is ",
                         "linear in it");
    }
    sizes_.push_back({*next, layout_.add(*next), sources_of(*next, unknown)});
    unknown.erase(next);
  }
}

std::vector<Signature::Source> Signature::sources_of(const Var& var,
                                                     const std::vector<Var>& unknown) const {
  std::vector<Source> sources;
  for (const bool is_stride : {false, true}) {
    for (int i = 0; i < std::ssize(slots_); ++i) {
      if (!slots_[i].is_tensor || slots_[i].is_output) continue;
      const auto& tensor = std::get<Buffer>(slots_[i].parameter);
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        Expr e = (is_stride ? tensor->strides : tensor->shape)[axis];
        const auto* half = tensor->holds_pairs ? e.as<Binary>() : nullptr;
        const int packing = half && half->op == BinaryOp::Div && is_int(half->b, 2) ? 2 : 1;
        if (packing == 2) e = Expr(half->a);
        const auto count = std::ranges::count_if(unknown, [&](const Var& v) { return uses(e, v); });
        if (count != 1 || !uses(e, var) || !is_linear(e, var)) continue;
        const auto at = [&](int64_t n) { return substitute(e, {{var, constant(var.type(), n)}}); };
        sources.push_back(
            {i, axis, is_stride, {at(1) - at(0), layout_}, {at(0), layout_}, packing});
      }
    }
  }
  return sources;
}

std::string Signature::about(const Slot& slot) const {
  return cat(name_, ": ", slot.is_output ? "output '" : "argument '", slot.name, "' ");
}

void Signature::check_count(size_t given) const {
  const size_t wanted = std::ranges::count(slots_, false, &Slot::is_output);
  if (given == wanted) return;
  std::vector<std::string> names;
  for (const Slot& slot : slots_) {
    if (!slot.is_output) names.push_back(slot.name);
  }
  throw ArgumentTypeError(cat(name_, " takes ", wanted,
                              wanted == 1 ? " argument (" : " arguments (", join(names),
                              "), but got ", given));
}

void Signature::bind_team(Frame frame) const {
  if (!needs_team()) return;
  const comm::Team& team = comm::Team::required(name_);
  const comm::Engine& engine = team.world().engine();
  const std::array<int64_t, 4> values{team.rank(), team.size(), engine.is_mapped,
                                      std::bit_cast<int64_t>(engine.link)};
  std::ranges::copy(values, &frame[team_word_]);
}

void Signature::bind_inputs(std::span<const Argument> arguments, Frame frame) const {
  bind_team(frame);
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Slot& slot = slots_[i];
    if (!slot.is_tensor) {
      frame[slot.word] = arguments[i].scalar;
      continue;
    }
    frame[slot.word] = frame[slot.word + 1] = 0;
    if (!slot.is_output) check_kind(slot, arguments[i]);
  }
  for (const Size& size : sizes_) frame[size.word] = solve(size, arguments, frame);
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].is_tensor && !slots_[i].is_output && arguments[i].present) {
      bind_tensor(slots_[i], arguments[i].tensor, frame);
    }
  }
}

void Signature::check_kind(const Slot& slot, const Argument& argument) const {
  if (!argument.present) {
    if (slot.is_used) throw ArgumentTypeError(about(slot) + "is None, but the kernel uses it");
    return;
  }
  const Tensor& tensor = argument.tensor;
  const bool is_mask =
      slot.dtype == DType::Bool && is_integer(tensor.dtype) && bytes(tensor.dtype) == 1;
  const bool is_packed = slot.dtype == DType::E2M1x2 && bytes(tensor.dtype) == 1;
  if (tensor.dtype != slot.dtype && !is_mask && !is_packed) {
    throw ArgumentTypeError(
        cat(about(slot), "must have dtype ", slot.dtype, ", not ", tensor.dtype));
  }
  if (tensor.rank != std::ssize(slot.shape)) {
    throw std::invalid_argument(cat(about(slot), "must have rank ", slot.shape.size(),
                                    ", but its shape is ",
                                    tuple(std::span(tensor.shape).first(tensor.rank))));
  }
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] < 0 && tensor.stride_matters(axis)) {
      throw std::invalid_argument(cat(about(slot), "has a negative stride on axis ", axis));
    }
  }
}

int64_t Signature::solve(const Size& size, std::span<const Argument> arguments, Frame frame) const {
  const Source* chosen = nullptr;
  bool binding = false;
  for (const Source& source : size.sources) {
    const Argument& argument = arguments[source.slot];
    if (!argument.present || source.scale(frame) == 0) continue;
    binding = !source.is_stride || argument.tensor.stride_matters(source.axis);
    if (!chosen || binding) chosen = &source;
    if (binding) break;
  }
  if (!chosen) return 0;

  const Tensor& tensor = arguments[chosen->slot].tensor;
  const int64_t given = (chosen->is_stride ? tensor.strides : tensor.shape)[chosen->axis];
  // An inexact or negative solution fails the check of the whole shape, which says more.
  const int64_t value = std::max<int64_t>(
      0, (given * chosen->packing - chosen->offset(frame)) / chosen->scale(frame));
  if (wrap(size.var.dtype(), value) == value) return value;
  if (!binding) return 0;
  throw std::invalid_argument(cat(about(slots_[chosen->slot]), "makes '", size.var.name(), "' ",
                                  value, ", which does not fit ", size.var.dtype()));
}

void Signature::bind_tensor(const Slot& slot, const Tensor& tensor, Frame frame) const {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] != slot.shape[axis](frame)) {
      throw std::invalid_argument(cat(about(slot), "must have shape ", expected(slot.shape, frame),
                                      ", not ", tuple(std::span(tensor.shape).first(tensor.rank))));
    }
  }
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] != slot.strides[axis](frame) && tensor.stride_matters(axis)) {
      throw std::invalid_argument(cat(about(slot), "must have strides ",
                                      expected(slot.strides, frame), ", not ",
                                      tuple(std::span(tensor.strides).first(tensor.rank))));
    }
  }
  const auto address = reinterpret_cast<int64_t>(tensor.data);
  const int64_t span = tensor.span_bytes();
  if (span > 0 && address == 0) throw std::invalid_argument(about(slot) + "has no storage");
  if (span > 0 && (address & (bytes(slot.dtype) - 1)) != 0) {
    throw std::invalid_argument(cat(about(slot), "is not aligned to the size of a ", slot.dtype));
  }
  if (tensor.read_only && slot.is_written) {
    throw std::invalid_argument(about(slot) + "is read-only, but the kernel writes to it");
  }
  frame[slot.word] = address;
  frame[slot.word + 1] = span;
}

}  // namespace tw
