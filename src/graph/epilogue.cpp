/// Operations as steps, and the nests that are their epilogues.

#include "ops/epilogue.h"

#include <algorithm>

#include "api/trace.h"
#include "graph/expressions.h"
#include "graph/launch.h"

namespace tilewright::graph {
namespace {

enum : int { kMatrix, kRow, kColumn };

/// An epilogue has no sizes in it unless it divides its indices, so products of any shape share it.
struct EpilogueForm {
  struct Tensor {
    tw::DType dtype;
    AxisSet axes;  ///< Those of the product that it has.
    bool has_dense_rows = false;
    bool is_flat = false;  ///< It has just one axis, of offsets.

    auto operator<=>(const Tensor&) const = default;
  };

  /// They are read by Loads if they are flat, and else by Reads without indices.
  std::vector<Tensor> tensors{};
  Terms symbols{};
  std::vector<std::pair<int, Term>> stores{};  ///< Tensor kProduct is the operation's own result.

  auto operator<=>(const EpilogueForm&) const = default;
};

class FusedEpilogue final : public ops::EpilogueHook {
 public:
  explicit FusedEpilogue(EpilogueForm form) : form_(std::move(form)) {}

  bool operator<(const FusedEpilogue& other) const { return form_ < other.form_; }

  ops::Store declare(Builder& b, const Buffer& C) const override {
    std::vector<Buffer> tensors;
    for (const EpilogueForm::Tensor& tensor : form_.tensors)
      tensors.push_back(declare(b, tensor, C));
    ops::Values symbols;
    while (symbols.size() < form_.symbols.size()) symbols.push_back(b.scalar("size", DType::Int64));
    return [=, &b, this](const ops::Place& place, const Value& total) {
      const ops::Values at{place.matrix, place.row, place.column};
      const auto element = [&](int64_t number) {
        if (number == kProduct)
          return C.at(ops::indices_in(C, at[kMatrix], {at[kRow], at[kColumn]}));
        return tensors[number].at(along(form_.tensors[number].axes, at, 0));
      };
      const auto leaf = [&](const Term& term, Expressions& e) {
        if (term.is(Kind::Axis)) return e.index(internal(at[term->number]));
        if (term.is(Kind::Read)) return internal(Value(element(term->number)));
        if (term->number == kProduct) return internal(total);
        return tw::load(Bridge::impl(tensors[term->number]).buffer, {e.index(term[0])});
      };
      Bridge::trace(b).step({}, [&](tw::Builder& inner) {
        Expressions e(&inner, tw::DType::I64, leaf);
        for (size_t i = 0; i < symbols.size(); ++i) e.set(form_.symbols[i], internal(symbols[i]));
        for (const auto& store : form_.stores) e(store.second);
        for (const auto& [tensor, value] : form_.stores) element(tensor) = published(e(value));
      });
    };
  }

  bool walks_rows() const override {
    return std::ranges::any_of(form_.tensors, [](const EpilogueForm::Tensor& tensor) {
      return tensor.is_flat || (tensor.axes >> kRow) == 3;
    });
  }

 private:
  /// Those of three values that belong to the axes; or if there are none, one to stand in.
  static ops::Values along(AxisSet axes, const ops::Values& three, int otherwise) {
    ops::Values some;
    for (const int axis : {kMatrix, kRow, kColumn}) {
      if ((axes >> axis & 1) != 0) some.push_back(three[axis]);
    }
    return some.empty() ? ops::Values{otherwise} : some;
  }

  static Buffer declare(Builder& b, const EpilogueForm::Tensor& tensor, const Buffer& C) {
    const DType dtype = published(tensor.dtype);
    if (tensor.is_flat) return b.tensor("X", dtype, {b.size("span", DType::Int64)});
    const ops::Values whole = C.shape();
    const ops::Values shape =
        along(tensor.axes, {b.size("batch"), whole.end()[-2], whole.back()}, 1);
    if (tensor.has_dense_rows) return ops::strided(b, "X", dtype, shape);
    ops::Values strides;
    while (strides.size() < shape.size()) strides.push_back(b.size("stride"));
    return b.tensor("X", dtype, shape, strides);
  }

  EpilogueForm form_;
};

/// Takes an epilogue's tensors and sizes out of its nest, as arguments.
class EpilogueMaker {
 public:
  EpilogueMaker(const Nest& nest, const Plan& plan, BufferId result, Launch& launch)
      : nest_(nest), plan_(plan), launch_(launch) {
    Rewriter rewrite([&](const Term& term) {
      return term.is(Kind::Load) && term->number != kProduct ? load(term) : term;
    });
    Terms values;
    for (const Store& store : nest.stores) {
      const Term& value = values.emplace_back(rewrite(store.value));
      const int tensor = store.buffer == result
                             ? kProduct
                             : add_matrix(store.buffer, Affine::of(store.offset).value(), 6);
      form.stores.emplace_back(tensor, value);
    }
    launch.scalars = form.symbols = terms_in(values, Kind::Symbol);
  }

  EpilogueForm form;

 private:
  int add(const EpilogueForm::Tensor& tensor, const View& view) {
    form.tensors.push_back(tensor);
    launch_.views.push_back(view);
    return static_cast<int>(form.tensors.size() - 1);
  }

  /// It has the axes along which it moves, and those that are `needed`.
  int add_matrix(BufferId buffer, const Affine& offset, AxisSet needed = 0) {
    View view{buffer, offset.start, {}, {}};
    AxisSet axes = 0;
    for (const int number : {kMatrix, kRow, kColumn}) {
      const Term stride = offset.stride(axis(number, nest_.kept[number]));
      if (stride == 0 && (needed >> number & 1) == 0) continue;
      axes |= 1U << number;
      view.shape.push_back(nest_.kept[number]), view.strides.push_back(stride);
    }
    if (axes == 0) view.shape = view.strides = {1};
    return add({plan_.buffers[buffer].dtype, axes, view.strides.back() == 1}, view);
  }

  Term load(const Term& term) {
    const auto buffer = static_cast<BufferId>(term->number);
    const auto affine = Affine::of(term[0]);
    const auto moves_on = [](const auto& entry) {
      return is_less(entry.second, 0) == number(tw::DType::Bool, 0);
    };
    if (affine && is_within(term[0], plan_.buffers[buffer].span()) &&
        std::ranges::all_of(affine->strides, moves_on))
      return {Kind::Read, term->dtype, add_matrix(buffer, *affine)};
    return {Kind::Load, term->dtype, add({term->dtype, 0, true, true}, flat_view(buffer, plan_)),
            term->operands};
  }

  const Nest& nest_;
  const Plan& plan_;
  Launch& launch_;
};

}  // namespace

Launch launch_of_operation(const Step& step, const Plan& plan) {
  const Operation& operation = *step.operation;
  Launch launch{step.operands};
  launch.views.insert(launch.views.end(), step.results.begin(), step.results.end());
  const tw::DType dtype = plan.buffers[step.operands[0].buffer].dtype;
  const ops::EpilogueHook* hook = nullptr;
  if (const std::vector<Store>& stores = step.nest.stores; !stores.empty()) {
    // If none has the result's type, the result is never written, and another lends its address.
    const auto result = std::ranges::find(
        stores, dtype, [&](const Store& store) { return plan.buffers[store.buffer].dtype; });
    const bool has_result = result != stores.end();
    const BufferId buffer = (has_result ? *result : stores[0]).buffer;
    launch.views.push_back({buffer, 0, operation.shape, dense_strides(operation.shape)});
    const bool is_plain = stores.size() == 1 && has_result && result->value.is(Kind::Load) &&
                          result->value->number == kProduct;
    if (!is_plain)
      hook = interned(FusedEpilogue(
          EpilogueMaker(step.nest, plan, has_result ? buffer : kProduct, launch).form));
  }
  launch.run = [&operation, hook, dtype](ops::Caller& caller,
                                         std::span<const tw::Argument> arguments,
                                         const Sizes& /*sizes*/) {
    const size_t operands = operation.operands.size(), results = operation.results.size();
    for (size_t i = 0; i < results; ++i) caller.results[i] = arguments[operands + i].tensor;
    if (hook != nullptr) caller.results[0].value().dtype = dtype;
    operation.run(caller, arguments.first(operands),
                  {.hook = hook, .hook_arguments = arguments.subspan(operands + results)});
  };
  return launch;
}

}  // namespace tilewright::graph
