#include "ops/attention/score_arguments.h"

#include <algorithm>
#include <cmath>

#include "ops/copies.h"

namespace tilewright::ops {
namespace {

constexpr std::array<std::string_view, 3> kScaleNames{"q_scale", "k_scale", "v_scale"};

Tensor with_an_axis(const Tensor& t) { return t.rank == 0 ? with_axis(t, 0) : t; }

/// An index that is just a parameter takes every value of that.
void require_long_enough(const Scoring& scoring, const ScoreExtents& extents) {
  const Mods& mods = scoring.mods;
  const std::tuple<Mods::Parameter, int64_t, std::string_view> ranges[] = {
      {Mods::Batch, extents.sequences, "sequences"},
      {Mods::Head, extents.heads, "heads"},
      {Mods::Query, extents.queries, "queries"},
      {Mods::Key, extents.keys, "keys"}};
  for (const auto& [name, formula] :
       {std::pair("score_mod", mods.score()), std::pair("mask_mod", mods.mask())}) {
    for (const tw::Expr& e : Mods::loads_in(formula)) {
      const auto& [buffer, indices] = *e.as<tw::Load>();
      const Tensor& tensor = scoring.captured[mods.number_of(buffer)];
      if (tensor.empty() && extents.sequences * extents.heads * extents.queries * extents.keys != 0)
        refuse('\'', name, "' reads an empty tensor");
      for (int axis = 0; axis < tensor.rank; ++axis) {
        for (const auto& [parameter, count, things] : ranges) {
          if (indices[axis].same_as(Mods::parameter(parameter)) && extent(tensor, axis) < count) {
            refuse('\'', name, "' reads a tensor of shape ", shown(shape_of(tensor)), " for ",
                   count, ' ', things, " along axis ", axis);
          }
        }
      }
    }
  }
}

Tensor captured_argument(Call& call, const Scoring& scoring, size_t number) {
  const Mods& mods = scoring.mods;
  const auto is_its = [&](const tw::Expr& e) {
    return mods.number_of(e.as<tw::Load>()->buffer) == number;
  };
  const Tensor tensor = with_an_axis(scoring.captured[number]);
  // It then belongs to a problem without scores, and programs take every tensor to have elements.
  if (tensor.empty()) return call.temporary(tensor.dtype, Shape(tensor.rank, 1));
  const bool has_boxes = std::ranges::any_of(mods.boxes(Mods::Key), is_its) ||
                         std::ranges::any_of(mods.boxes(Mods::Query), is_its);
  return has_boxes ? with_aligned_rows(call, tensor) : with_dense_rows(call, tensor);
}

}  // namespace

std::vector<Call::Input> with_inputs_of(const Scoring& scoring, std::vector<Call::Input> inputs) {
  inputs.insert(inputs.end(),
                {{"block_mask", scoring.cells}, {"sinks", scoring.sinks}, {"seed", scoring.seed}});
  for (size_t i = 0; i < kScaleNames.size(); ++i)
    inputs.emplace_back(kScaleNames[i], scoring.scales[i]);
  for (const Tensor& tensor : scoring.captured) inputs.emplace_back("a captured tensor", tensor);
  return inputs;
}

Tensor scales_for_heads(Call& call, std::string_view name, const Tensor& scale, int64_t heads) {
  require_dtype(name, scale, std::array{tw::DType::F32});
  const Tensor all = with_an_axis(scale);
  if (shape_of(all) != Shape{1}) require_shape(name, all, {heads});
  return dense(call, all);
}

ScoreArguments::ScoreArguments(Call& call, const Scoring& scoring, const ScoreExtents& extents,
                               int64_t size)
    : call_(call),
      band_{scoring.causal, scoring.window},
      scale_(static_cast<float>(scoring.scale.value_or(1 / std::sqrt(size)))) {
  constexpr int64_t kWidestWindow = 1 << 30;
  if (scoring.window && *scoring.window < 1)
    refuse("'window' must be at least 1, not ", *scoring.window);
  if (!std::isfinite(scale_) && scoring.scale) refuse("'scale' must be finite, not ", scale_);
  if (!(scoring.dropout >= 0 && scoring.dropout < 1))
    refuse("'dropout' must be from 0 to below 1, not ", scoring.dropout);
  if (scoring.dropout > 0 && !scoring.seed) refuse("'dropout' needs a 'seed'");
  if (scoring.captured.size() > Scoring::kMostCaptured) {
    refuse("the functions capture ", scoring.captured.size(), " tensors, but may have only ",
           Scoring::kMostCaptured);
  }
  require_long_enough(scoring, extents);

  form_ = {.causal = scoring.causal,
           .has_window = scoring.window.has_value(),
           .drops = scoring.dropout > 0,
           .scales_first = !may_come_late(scale_),
           .mods = scoring.mods};
  std::optional<Tensor> seed;
  if (form_.drops) {
    seed = with_an_axis(scoring.seed.value());
    require("seed", *seed, {1}, tw::DType::I64);
  }
  if (scoring.sinks) {
    require_dtype("sinks", *scoring.sinks, kFloats);
    require_shape("sinks", *scoring.sinks, {extents.heads});
    form_.sinks = published(scoring.sinks->dtype);
  }
  const auto add = [&](const auto&... more) {
    for (const tw::Argument& argument : Call::arguments(more...)) arguments_.push_back(argument);
  };
  add(std::min(scoring.window.value_or(0), kWidestWindow), scale_,
      static_cast<int64_t>(std::ldexp(scoring.dropout, 32)),
      static_cast<float>(1 / (1 - scoring.dropout)), seed, dense(call, scoring.sinks));
  for (size_t i = 0; i < kScaleNames.size(); ++i) {
    std::optional<Tensor> scale = scoring.scales[i];
    form_.is_scaled[i] = scale.has_value();
    if (scale)
      scale = scales_for_heads(call, kScaleNames[i], *scale, i ? extents.kv_heads : extents.heads);
    add(scale);
  }
  for (size_t i = 0; i < scoring.captured.size(); ++i) add(captured_argument(call, scoring, i));
}

}  // namespace tilewright::ops
