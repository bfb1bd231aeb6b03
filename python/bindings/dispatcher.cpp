/// The warm path of a jit function: from a call's arguments to a kernel, without running Python.

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>

#include "kernel.h"

namespace tw::python {
namespace {

using Values = std::span<PyObject* const>;

/// Equality that tells 1 from 1.0 and True, and 0.0 from -0.0. `known` is immutable.
bool same_constant(nb::handle known, nb::handle given) {
  if (known.is(given)) return true;
  if (!known.type().is(given.type())) return false;
  if (PyFloat_Check(known.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(known.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(given.ptr()));
  }
  if (!PyTuple_Check(known.ptr())) return known.equal(given);
  const auto a = nb::borrow<nb::tuple>(known);
  const auto b = nb::borrow<nb::tuple>(given);
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!same_constant(a[i], b[i])) return false;
  }
  return true;
}

/// An extent or stride on which kernels are specialised: (parameter, axis, is it a stride).
using Pin = std::tuple<int, int, bool>;

struct Lexicographic {
  using is_transparent = void;
  bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
    return std::ranges::lexicographical_compare(a, b);
  }
};

/// The calls that are written alike and have the same compile-time values. A call's values are its
/// positional arguments, then its keyword arguments, then `defaults`.
struct Form {
  size_t count;
  std::vector<nb::object> keywords;
  std::vector<std::tuple<int, nb::object>> constants;
  std::vector<nb::object> defaults{};
  std::vector<int> inputs{};  ///< Which value each of the kernel's inputs is.
  std::vector<Pin> pins{};
  std::map<std::vector<int64_t>, nb::object, Lexicographic> kernels{};
  nb::object result{};  ///< If set, the call returns this and launches nothing.

  bool matches(Values values, Values names) const {
    const auto same = [](nb::handle a, nb::handle b) { return same_constant(a, b); };
    return values.size() == count && std::ranges::equal(keywords, names, same) &&
           std::ranges::all_of(constants, [&](const auto& constant) {
             return same(std::get<1>(constant), values[std::get<0>(constant)]);
           });
  }

  /// Gives nothing if no kernel suits.
  nb::object call(Values values) const {
    if (result.is_valid()) return result;
    SmallArray<PyObject*, 32> chosen(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t at = inputs[i];
      chosen[i] = at < count ? values[at] : defaults[at - count].ptr();
    }
    Call call(nb::inst_ptr<Callable>(kernels.begin()->second)->kernel.signature(), chosen.span());

    SmallArray<int64_t, 32> sizes(pins.size());
    for (size_t i = 0; i < pins.size(); ++i) {
      const auto [parameter, axis, is_stride] = pins[i];
      const Argument& argument = call[parameter];
      if (!argument.present || axis >= argument.tensor.rank) return {};
      sizes[i] = (is_stride ? argument.tensor.strides : argument.tensor.shape)[axis];
    }
    const auto found = kernels.find(sizes.span());
    return found == kernels.end() ? nb::object() : call.run(*nb::inst_ptr<Callable>(found->second));
  }
};

/// The base of Python's JITImpl, whose `_call_slowly` takes the calls that no form knows, and may
/// teach it a new one.
class Dispatcher {
 public:
  static nb::object call(nb::pointer_and_handle<Dispatcher> self, const nb::args& positional,
                         const nb::kwargs& named) {
    const size_t count = positional.size();
    SmallArray<PyObject*, 32> values(count + named.size());
    SmallArray<PyObject*, 32> names(named.size());
    for (size_t i = 0; i < count; ++i) values[i] = positional[i].ptr();
    Py_ssize_t cursor = 0;
    for (size_t i = 0; i < names.size(); ++i) {
      PyDict_Next(named.ptr(), &cursor, &names[i], &values[count + i]);
    }
    if (const auto form = self.p->find(values.span(), names.span())) {
      if (nb::object result = form->call(values.span()); result.is_valid()) return result;
    }
    return self.h.attr("_call_slowly")(positional, named);
  }

  /// The form of these calls, made if there is none.
  Form& form(size_t count, std::vector<nb::object> keywords,
             std::vector<std::tuple<int, nb::object>> constants) {
    std::vector<PyObject*> values(count, Py_None);
    std::vector<PyObject*> names;
    for (const auto& [at, value] : constants) values[at] = value.ptr();
    for (const nb::object& name : keywords) names.push_back(name.ptr());
    if (const auto known = find(values, names)) return *known;
    if (forms_.size() == kMostForms) forms_.pop_back();
    return **forms_.insert(forms_.begin(), std::make_shared<Form>(Form{count, std::move(keywords),
                                                                       std::move(constants)}));
  }

 private:
  static constexpr size_t kMostForms = 64;

  /// Shared, because a call lets go of the GIL, and its form may be dropped meanwhile.
  std::shared_ptr<Form> find(Values values, Values names) {
    const auto found = std::ranges::find_if(
        forms_, [&](const auto& form) { return form->matches(values, names); });
    if (found == forms_.end()) return nullptr;
    std::rotate(forms_.begin(), found, found + 1);
    return forms_.front();
  }

  std::vector<std::shared_ptr<Form>> forms_;  ///< The most recently used first.
};

}  // namespace

void bind_dispatcher(nb::module_& module) {
  using Objects = std::vector<nb::object>;
  using Constants = std::vector<std::tuple<int, nb::object>>;
  nb::class_<Dispatcher>(module, "Dispatcher")
      .def(nb::init<>())
      .def("__call__", Dispatcher::call)
      .def("_learn_result",
           [](Dispatcher& self, size_t count, Objects keywords, Constants constants,
              nb::object result) {
             self.form(count, std::move(keywords), std::move(constants)).result = std::move(result);
           })
      .def("_learn_launch",
           [](Dispatcher& self, size_t count, Objects keywords, Constants constants,
              Objects defaults, std::vector<int> inputs, std::vector<Pin> pins,
              std::vector<int64_t> sizes, nb::handle_t<Callable> kernel) {
             Form& form = self.form(count, std::move(keywords), std::move(constants));
             if (form.kernels.empty()) {
               form.defaults = std::move(defaults);
               form.inputs = std::move(inputs);
               form.pins = std::move(pins);
             }
             form.kernels.try_emplace(std::move(sizes), nb::borrow(kernel));
           });
}

}  // namespace tw::python
