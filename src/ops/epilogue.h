#pragma once

#include "ops/operations.h"
#include "ops/product.h"

namespace tilewright::ops {

/// Of a float32: the activation, and its derivative.
Value activated(Activation activation, const Value& x);
Value slope(Activation activation, const Value& x);

/// An epilogue that a graph has fused. Programs are cached by its address, so it lasts for good.
class EpilogueHook {
 public:
  virtual ~EpilogueHook() = default;

  /// Declares its parameters. It stores to `C`, and perhaps to others.
  virtual Store declare(Builder& b, const Buffer& C) const = 0;
  virtual bool walks_rows() const = 0;
};

/// What a program is compiled for, to store `activation(total + Bias) + Residual` in C.
struct EpilogueForm {
  /// `Added` is in place too, but rounds twice: it is added by memory, and so never loaded.
  enum Residual : uint8_t { None, Separate, InPlace, Added };

  DType dtype;
  bool has_bias = false;
  Activation activation = Activation::None;
  Residual residual = None;
  const EpilogueHook* hook = nullptr;

  auto operator<=>(const EpilogueForm&) const = default;

  /// Makes those three the next parameters. `shape` is that of a matrix, or of a batch.
  Store declare(Builder& b, const Values& shape) const;
};

/// The form, and its arguments.
struct Destination {
  EpilogueForm form;
  std::optional<Tensor> bias, residual;
  Tensor c;
  std::span<const tw::Argument> hook_arguments;

  /// `c` is a matrix or a batch of them, and any residual has been given its shape.
  Destination(Call& call, const Extras& extras, const Tensor& c);

  std::vector<tw::Argument> arguments() const;

  /// Whether there is more to do along the rows than TMA can.
  bool walks_rows() const {
    return form.residual == EpilogueForm::Separate || form.residual == EpilogueForm::InPlace ||
           row_alignment(c) < 16 || (form.hook != nullptr && form.hook->walks_rows());
  }
};

/// Checks the extras, and gives the call's result. The bias runs along its last `columns` elements.
Tensor result_with(Call& call, const Extras& extras, tw::DType dtype, const Shape& shape,
                   int64_t columns);

/// Checks them too, and makes a matrix of the rows of the result.
Destination rows_with(Call& call, Extras extras, tw::DType dtype, const Shape& shape);

}  // namespace tilewright::ops
