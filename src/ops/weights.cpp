/// From the tensors that a checkpoint has to those that a program takes.

#include "ops/weights.h"

#include <algorithm>
#include <utility>

#include "ops/copies.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

using enum tw::DType;

constexpr int kBlockSide = 128;

void require_matrices(std::string_view name, const Tensor& t) {
  if (t.rank == 2 || t.rank == 3) return;
  refuse('\'', name, "' has shape ", shown(shape_of(t)),
         ", but must be a matrix, or have one for each expert");
}

Shape ending_in(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Without the axes of length 1 that come last.
Shape trimmed(Shape shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

Tensor as(tw::DType dtype, Tensor t) { return t.dtype = dtype, t; }

/// The same aligned rows of bytes.
Tensor in_words(Tensor t) {
  t.shape[t.rank - 1] /= bytes(I32);
  for (int axis = 0; axis + 1 < t.rank; ++axis) t.strides[axis] /= bytes(I32);
  return as(I32, t);
}

/// Scales for whole matrices or for whole rows, as (experts, N).
Tensor for_each_row(const Tensor& scales, const Shape& weight) {
  Tensor view = scales;
  view.rank = 2;
  const int missing = 3 - static_cast<int>(weight.size());
  for (int axis = 0; axis < 2; ++axis) {
    const int own = axis - missing;
    view.shape[axis] = own < 0 ? 1 : weight[own];
    const bool repeats = own < 0 || own >= scales.rank || scales.shape[own] == 1;
    view.strides[axis] = repeats ? 0 : scales.strides[own];
  }
  return view;
}

}  // namespace

Weight::Weight(std::string name, const Tensor& plain)
    : name_(std::move(name)), codes_name_(name_), codes_(plain), shape_(shape_of(plain)) {
  require_dtype(name_, plain, kFloats);
  require_matrices(name_, plain);
}

Weight::Weight(std::string name, const QuantizedTensors& parts)
    : name_(std::move(name)),
      codes_name_(name_ + ".codes"),
      scales_name_(name_ + ".scales"),
      global_name_(parts.global_scale ? name_ + ".global_scale" : ""),
      codes_(parts.codes),
      scales_(parts.scales),
      global_scale_(parts.global_scale),
      format_(parts.format) {
  if (static_cast<size_t>(parts.format) >= kFormatNames.size())
    refuse("there is no format ", static_cast<int>(parts.format));
  if (is_interleaved(parts.format)) {
    check_interleaved(parts.depth);
  } else {
    microblock_of(parts.format) > 0 ? check_microscaled() : check_bytes();
  }
  if (parts.depth && *parts.depth != shape_.back()) {
    refuse('\'', name_, "' has a depth of ", *parts.depth, ", but codes for ", shape_.back(),
           " columns");
  }
  check_global_scale();
}

void Weight::check_interleaved(const std::optional<int64_t>& depth) {
  if (depth.value_or(-1) < 0) refuse('\'', name_, "' needs its depth, which padding hides");
  require_matrices(codes_name_, codes_);
  const Shape experts = shape_of(codes_, 2);
  const int64_t rows = extent(codes_, -2), runs = tw::ceil_div(depth.value(), kRun);
  ops::require(codes_name_, codes_, ending_in(experts, {kAny, runs * kWordsInRun}), I32);
  require_dtype(scales_name_, scales_.value(), kFloats);
  require_shape(scales_name_, scales_.value(), ending_in(experts, {kAny, rows}));
  shape_ = ending_in(experts, {rows, depth.value()});
  const int64_t groups = extent(scales_.value(), -2);
  for (const int group : {32, 64, 128}) {
    if (groups * group == runs * kRun) block_ = {1, group};
  }
  if (block_ == ScaleBlock())
    refuse('\'', name_, "' has ", groups, " scales for ", depth.value(), " columns");
}

void Weight::check_microscaled() {
  const WeightFormat format = format_.value();
  const Tensor& scales = scales_.value();
  const bool is_packed = has_four_bits(format);
  require_dtype(codes_name_, codes_, is_packed ? std::array{U8, E2M1x2} : std::array{E4M3, E5M2});
  require_dtype(scales_name_, scales, std::array{is_mx(format) ? E8M0 : E4M3, U8});
  require_matrices(scales_name_, scales);
  block_ = {1, microblock_of(format)};
  const Shape rows = shape_of(scales, 1);
  const int64_t blocks = extent(scales, -1), each = block_.columns / (is_packed ? 2 : 1);
  const Shape flat = ending_in(rows, {blocks * each}), nested = ending_in(rows, {blocks, each});
  if (shape_of(codes_) != flat && shape_of(codes_) != nested) {
    refuse('\'', codes_name_, "' has shape ", shown(shape_of(codes_)), ", but ", name_of(format),
           " has a scale for each ", block_.columns, " weights; so scales of shape ",
           shown(shape_of(scales)), " go with ", shown(flat), " or ", shown(nested));
  }
  shape_ = ending_in(rows, {blocks * block_.columns});
}

void Weight::check_bytes() {
  static constexpr std::array kBytes{E4M3, E5M2, I8};
  const std::span all(kBytes);
  require_dtype(codes_name_, codes_, format_ == WeightFormat::Int8 ? all.last(1) : all.first(2));
  require_matrices(codes_name_, codes_);
  require_dtype(scales_name_, scales_.value(), kFloats);
  shape_ = shape_of(codes_);
  const Shape given = shape_of(scales_.value()), experts = shape_of(codes_, 2);
  const Shape rows = shape_of(codes_, 1);
  const Shape blocks = ending_in(experts, {tw::ceil_div(extent(codes_, -2), kBlockSide),
                                           tw::ceil_div(extent(codes_, -1), kBlockSide)});
  if (given == blocks) {
    block_ = {kBlockSide, kBlockSide};
  } else if (trimmed(given) == trimmed(rows)) {
    block_ = {1, ScaleBlock::kAll};
  } else if (!trimmed(given).empty() && trimmed(given) != trimmed(experts)) {
    refuse('\'', scales_name_, "' has shape ", shown(given), ", but must have ", shown(experts),
           " for whole matrices, ", shown(rows), " for rows, or ", shown(blocks),
           " for blocks of 128 x 128");
  }
}

void Weight::check_global_scale() const {
  if (global_scale_.has_value() != (format_ == WeightFormat::NvFp4)) {
    refuse('\'', name_, "' is in ", name_of(format_.value()), ", which ",
           global_scale_ ? "has no" : "needs a", " global scale");
  }
  if (!global_scale_) return;
  require_dtype(global_name_, *global_scale_, std::array{F32});
  const Shape given = trimmed(shape_of(*global_scale_));
  const Shape experts(shape_.begin(), shape_.end() - 2), rows(shape_.begin(), shape_.end() - 1);
  if (given.empty() || given == trimmed(experts) || given == trimmed(rows)) return;
  refuse('\'', global_name_, "' has shape ", shown(shape_of(*global_scale_)), ", but must have ",
         shown(experts), " for whole matrices, or ", shown(rows), " for rows");
}

void Weight::require(const Shape& shape, tw::DType activations) const {
  Tensor whole = codes_;
  whole.rank = static_cast<int>(shape_.size());
  std::ranges::copy(shape_, whole.shape.begin());
  require_shape(name_, whole, shape);
  if (!format_) return require_dtype(name_, codes_, {&activations, 1});
  if (is_interleaved(*format_)) require_dtype(scales_name_, scales_.value(), {&activations, 1});
}

std::vector<Call::Input> Weight::among(std::vector<Call::Input> others) const {
  others.insert(others.end(),
                {{codes_name_, codes_}, {scales_name_, scales_}, {global_name_, global_scale_}});
  return others;
}

bool Weight::can_be_read_by_threads() const {
  const std::optional<Tensor> rows =
      merged(codes_, static_cast<int>(shape_.size()) - 1, codes_.rank);
  return shape_.back() > 0 && shape_.back() % kRun == 0 && rows && has_dense_rows(*rows) &&
         row_alignment(*rows) >= 16;
}

WeightOperand::WeightOperand(Call& call, const Weight& weight, tw::DType dtype, Reading reading)
    : form{published(dtype), weight.format_}, codes(weight.codes_) {
  const bool is_stack = weight.shape_.size() == 3;
  const auto stacked = [&](const Tensor& t) { return is_stack ? t : with_axis(t, 0); };
  const auto by_rows = [&](const Tensor& given) {
    const bool runs_backwards = std::ranges::any_of(std::span(given.strides).first(given.rank),
                                                    [](int64_t stride) { return stride < 0; });
    row_scales = for_each_row(runs_backwards ? dense(call, given) : given, weight.shape_);
    form.row_scales = published(given.dtype);
  };
  codes = stacked(codes.dtype == E2M1x2 ? as(U8, codes) : codes);
  codes = with_dense_rows(call, merged(call, codes, 2, codes.rank));
  if (reading == Reading::ByThreads && codes.dtype == U8) codes = in_words(codes);
  form.reading = reading;
  form.is_for_gpu = call.processor().gpu.has_value();
  form.codes = published(codes.dtype);
  if (!form.format) return;

  const Tensor& given = weight.scales_.value();
  if (weight.global_scale_) by_rows(*weight.global_scale_);
  if (weight.block_.columns == ScaleBlock::kAll) {
    by_rows(given);
    return;
  }
  const tw::DType type = is_mx(*form.format) ? U8 : bytes(given.dtype) == 1 ? E4M3 : given.dtype;
  scales = with_dense_rows(call, stacked(as(type, given)));
  form.scales = published(type);
  form.block = weight.block_;
  form.has_flat_scales = form.is_for_gpu && reading == Reading::InTiles &&
                         microblock_of(*form.format) > 0 && row_alignment(*scales) < 16;
  if (form.has_flat_scales)
    scales = with_axis(with_axis(merged(dense(call, *scales), 0, 3).value(), 0), 0);
}

}  // namespace tilewright::ops
