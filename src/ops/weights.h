#pragma once

#include <string>
#include <vector>

#include "ops/call.h"
#include "ops/product.h"
#include "ops/weight_formats.h"

/// The right factors of layers, plain or quantized. An operation that takes one goes like this:
///
///     weight.require({experts, kAny, k}, x.dtype);
///     Call call(caller, weight.among({{"x", x}}));
///     const WeightOperand w(call, weight, x.dtype);
///     call.run(Program{w.form, w.form.tiling(...)}, x, w.codes, w.scales, w.row_scales, out);
namespace tilewright::ops {

/// A QuantizedWeight of a front end's tensors.
struct QuantizedTensors {
  Tensor codes, scales;
  WeightFormat format;
  std::optional<int64_t> depth;  ///< The codes tell it, unless they are interleaved.
  std::optional<Tensor> global_scale;
};

QuantizedTensors tensors_of(const QuantizedWeight& weight);

/// A matrix of N rows and K columns, or a stack with one for each expert.
class Weight {
 public:
  /// These refuse parts that do not belong together.
  Weight(std::string name, const Tensor& plain);
  Weight(std::string name, const QuantizedTensors& parts);

  /// (N, K), or (experts, N, K).
  const Shape& shape() const { return shape_; }
  ScaleBlock block() const { return block_; }
  std::optional<WeightFormat> format() const { return format_; }
  bool can_be_read_by_threads() const;

  /// It has such a shape, and can multiply activations of this dtype.
  void require(const Shape& shape, tw::DType activations) const;

  /// A call's other inputs, followed by its tensors.
  std::vector<Call::Input> among(std::vector<Call::Input> others) const;

 private:
  friend struct WeightOperand;
  friend Tensor expanded(Call& call, const Weight& weight, tw::DType dtype);

  void check_interleaved(const std::optional<int64_t>& depth);
  void check_microscaled();
  void check_bytes();
  void check_global_scale() const;

  std::string name_, codes_name_, scales_name_, global_name_;
  Tensor codes_;
  std::optional<Tensor> scales_, global_scale_;
  std::optional<WeightFormat> format_;
  Shape shape_;
  ScaleBlock block_;
};

/// Threads that load their own codes need whole runs in aligned rows, and take four bits in words.
enum class Reading : uint8_t { InTiles, ByThreads };

/// What a program is compiled for, to read a weight. Sizes are not among it.
struct WeightForm {
  DType dtype;                           ///< What its elements are turned into.
  std::optional<WeightFormat> format{};  ///< None if it is plain.
  DType codes = dtype;
  std::optional<DType> scales{};      ///< If they change along a row.
  std::optional<DType> row_scales{};  ///< If there are factors for whole rows, or whole matrices.
  ScaleBlock block{};                 ///< Of `scales`.
  bool is_for_gpu = false;
  Reading reading = Reading::InTiles;
  bool has_flat_scales = false;  ///< Their rows are not aligned, and so are given as one.

  auto operator<=>(const WeightForm&) const = default;

  /// Makes the three tensors of a WeightOperand the next parameters. A piece's `matrix` is the
  /// expert, and its `depth` a multiple of 128 unless the weight is plain.
  Factor declare(Builder& b, const std::string& name, const Value& experts, const Value& n,
                 const Value& k) const;

  /// For so many rows on the left of each matrix.
  GemmTiling tiling(const Processor& processor, int64_t rows) const;
};

/// The form, and its arguments.
struct WeightOperand {
  WeightForm form;
  Tensor codes;
  std::optional<Tensor> scales, row_scales;

  WeightOperand(Call& call, const Weight& weight, tw::DType dtype,
                Reading reading = Reading::InTiles);
};

/// A plain weight's tensor, or a temporary with what a quantized one stands for.
Tensor expanded(Call& call, const Weight& weight, tw::DType dtype);

// The operations of tilewright/weights.h, as every front end calls them.

/// Its results are the codes, the scales, and NVFP4's global scale.
void quantize(Caller& caller, const Tensor& weight, WeightFormat format, ScaleBlock block);
void dequantize(Caller& caller, const Weight& weight, tw::DType dtype);
void quantized_linear(Caller& caller, const Tensor& x, const Weight& weight,
                      const std::optional<Tensor>& bias);

}  // namespace tilewright::ops
