#include "runtime/signature.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ir/world.h"
#include "runtime/comm/team.h"
#include "runtime/core_call.h"
#include "support/small_array.h"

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

static_assert(Tensor::kMostAxes == TW_MOST_AXES);

int32_t core_dtype(DType dtype) {
  switch (dtype) {
    case DType::Bool: return TILEWRIGHT_BOOL;
    case DType::I8: return TILEWRIGHT_INT8;
    case DType::I16: return TILEWRIGHT_INT16;
    case DType::I32: return TILEWRIGHT_INT32;
    case DType::I64: return TILEWRIGHT_INT64;
    case DType::U8: return TILEWRIGHT_UINT8;
    case DType::U16: return TILEWRIGHT_UINT16;
    case DType::U32: return TILEWRIGHT_UINT32;
    case DType::U64: return TILEWRIGHT_UINT64;
    case DType::E4M3: return TILEWRIGHT_FLOAT8_E4M3FN;
    case DType::E5M2: return TILEWRIGHT_FLOAT8_E5M2;
    case DType::E8M0: return TILEWRIGHT_FLOAT8_E8M0FNU;
    case DType::F16: return TILEWRIGHT_FLOAT16;
    case DType::BF16: return TILEWRIGHT_BFLOAT16;
    case DType::F32: return TILEWRIGHT_FLOAT32;
    case DType::F64: return TILEWRIGHT_FLOAT64;
    default: return TILEWRIGHT_FLOAT4_E2M1FN_X2;
  }
}

int32_t core_device(Device device) {
  return device.is_host() ? TILEWRIGHT_HOST : TILEWRIGHT_CUDA(device.ordinal);
}

tilewright_tensor core_tensor(const Tensor& t) {
  return {t.data, core_dtype(t.dtype), core_device(t.device),
          t.rank, t.shape.data(),      t.strides.data()};
}

/// An extent or stride that equals `linear / packing`, where that is linear in one unknown size.
struct Source {
  int slot, axis;
  bool is_stride;
  Expr linear;
  int packing;
};

/// Extents come before strides.
std::vector<Source> sources_of(const Var& var, const std::vector<Var>& unknown,
                               const std::vector<Signature::Slot>& slots) {
  std::vector<Source> sources;
  for (const bool is_stride : {false, true}) {
    for (int i = 0; i < std::ssize(slots); ++i) {
      if (!slots[i].is_tensor || slots[i].is_output) continue;
      const auto& tensor = std::get<Buffer>(slots[i].parameter);
      for (int axis = 0; axis < tensor.rank(); ++axis) {
        Expr e = (is_stride ? tensor->strides : tensor->shape)[axis];
        const auto* half = tensor->holds_pairs ? e.as<Binary>() : nullptr;
        const int packing = half && half->op == BinaryOp::Div && is_int(half->b, 2) ? 2 : 1;
        if (packing == 2) e = Expr(half->a);
        const auto count = std::ranges::count_if(unknown, [&](const Var& v) { return uses(e, v); });
        if (count == 1 && uses(e, var) && is_linear(e, var))
          sources.push_back({i, axis, is_stride, e, packing});
      }
    }
  }
  return sources;
}

}  // namespace

Signature::Signature(const Function& function, const std::vector<int>& outputs)
    : name_(function.name) {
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
  plan_.team = tw::needs_team(function) ? layout_.size() : -1;
  if (needs_team()) {
    for (const Var& var : world().all()) layout_.add(var);
  }
  find_sizes(function);
  for (Slot& slot : slots_) add_parameter(slot);
  list_facts(function);
  plan_ = {.pool = tables_->pool.view(),
           .parameters = tables_->parameters.data(),
           .sizes = tables_->sizes.data(),
           .sources = tables_->sources.data(),
           .rivals = tables_->rivals.data(),
           .facts = tables_->facts.data(),
           .parameter_count = std::ssize(slots_),
           .size_count = std::ssize(sizes_),
           .rival_count = std::ssize(tables_->rivals),
           .words = layout_.size(),
           .team = plan_.team,
           .forbids_overlap = function.forbids_overlap,
           .null = "None"};
}

void Signature::find_sizes(const Function& function) {
  std::vector<Var> unknown = dynamic_sizes(function);
  const auto is_given = [&](const Var& v) { return !sources_of(v, unknown, slots_).empty(); };
  const auto is_in_a_shape = [&](const Var& v) {
    const std::vector<Source> sources = sources_of(v, unknown, slots_);
    return !sources.empty() && !sources.front().is_stride;
  };
  while (!unknown.empty()) {
    // A stride may be arbitrary where an extent never is, so extents go first.
    auto next = std::ranges::find_if(unknown, is_in_a_shape);
    if (next == unknown.end()) next = std::ranges::find_if(unknown, is_given);
    if (next == unknown.end()) {
      throw CompileError(function.loc, "the dynamic size '", unknown.front().name(),
                         "' cannot be read from the inputs: none has an extent or stride that is ",
                         "linear in it");
    }
    add_size(*next, unknown);
    unknown.erase(next);
  }
}

void Signature::add_size(const Var& var, const std::vector<Var>& unknown) {
  Pool& pool = tables_->pool;
  std::vector<tw_source> sources;
  for (const Source& s : sources_of(var, unknown, slots_)) {
    const auto at = [&](int64_t n) {
      return substitute(s.linear, {{var, constant(var.type(), n)}});
    };
    sources.push_back({s.slot, s.axis, s.is_stride, pool.add_formula(at(1) - at(0), layout_),
                       pool.add_formula(at(0), layout_), s.packing});
  }
  const DType type = var.dtype();
  sizes_.push_back({var, layout_.add(var)});
  tables_->sizes.push_back(
      {.name = pool.add_text(var.name()),
       .type = pool.add_text(text(type)),
       .word = sizes_.back().word,
       .most = INT64_MAX >> std::max(0, 63 - bits(type) + (is_signed(type) ? 1 : 0)),
       .sources = append(tables_->sources, sources)});
}

void Signature::add_parameter(Slot& slot) {
  Pool& pool = tables_->pool;
  tw_parameter& row = tables_->parameters.emplace_back();
  row.name = pool.add_text(slot.name);
  row.word = slot.word;
  if (!slot.is_tensor) return;

  const auto add = [&](const std::vector<Expr>& exprs, std::vector<Formula>& formulas) {
    std::vector<tw_formula> indices;
    for (const Expr& e : exprs) indices.push_back(formulas.emplace_back(e, layout_, pool).index());
    return pool.add_list(indices);
  };
  const auto& tensor = std::get<Buffer>(slot.parameter);
  row.is_tensor = true;
  row.is_output = slot.is_output;
  row.is_used = slot.is_used;
  row.dtype = core_dtype(slot.dtype);
  row.shape = add(tensor->shape, slot.shape);
  row.strides = add(tensor->strides, slot.strides);
  row.shape_names = pool.add_text(as_declared(tensor->shape));
  row.strides_names = pool.add_text(as_declared(tensor->strides));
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
  if (needs_team()) tw_bind_team(&plan_, comm::Team::required(name_).exported(), frame.data());
}

void Signature::bind_inputs(std::span<const Argument> arguments, Frame frame) const {
  bind_team(frame);
  SmallArray<tilewright_tensor, 32> tensors(slots_.size());
  SmallArray<tw_argument, 32> given(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!slots_[i].is_tensor) {
      given[i].integer = arguments[i].scalar;
    } else if (slots_[i].is_output || !arguments[i].present) {
      given[i].tensor = nullptr;
    } else {
      given[i].tensor = &(tensors[i] = core_tensor(arguments[i].tensor));
    }
  }
  call_core(named_call(), tw_bind_inputs, &plan_, given.data(), frame.data());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].is_tensor && given[i].tensor) check_writable(slots_[i], arguments[i].tensor);
  }
}

void Signature::bind_output(int parameter, const Tensor& tensor, Frame frame) const {
  const tilewright_tensor given = core_tensor(tensor);
  call_core(named_call(), tw_bind_output, &plan_, parameter, &given, frame.data());
  check_writable(slots_[parameter], tensor);
}

void Signature::check_writable(const Slot& slot, const Tensor& tensor) const {
  if (tensor.read_only && slot.is_written)
    throw std::invalid_argument(about(slot) + "is read-only, but the kernel writes to it");
}

void Signature::locate(int parameter, Device device, tw_place& place) const {
  call_core(named_call(), tw_locate, &plan_, parameter, core_device(device), &place);
}

std::string as_declared(const std::vector<Expr>& sizes) {
  return join(sizes, ", ", [](const Expr& size) {
    const Expr& e = size.as<Cast>() ? size.as<Cast>()->value : size;
    return as_int(e) ? text(*as_int(e)) : text(e);
  });
}

}  // namespace tw
