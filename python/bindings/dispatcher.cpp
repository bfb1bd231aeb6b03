/// The warm path of a jit function: from a call's arguments to a kernel, without running Python.

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "kernel.h"
#include "record.h"

namespace tw::python {
namespace {

using Values = std::span<PyObject* const>;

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
  nb::object record;  ///< Of all else that the kernels' traces depended on.
  std::vector<nb::object> defaults{};
  std::vector<int> inputs{};  ///< Which value each of the kernel's inputs is.
  std::vector<Pin> pins{};
  std::map<std::vector<int64_t>, nb::object, Lexicographic> kernels{};
  nb::object result{};  ///< If set, the call returns this and launches nothing.

  bool matches(Values values, Values names) const {
    return values.size() == count && std::ranges::equal(keywords, names, alike) &&
           std::ranges::all_of(constants, [&](const auto& constant) {
             return alike(std::get<1>(constant), values[std::get<0>(constant)]);
           });
  }

  bool is_current() const { return nb::inst_ptr<Record>(record)->holds(); }

  /// Gives nothing if no kernel suits.
  nb::object call(Values values) const {
    if (!is_current()) return {};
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

  /// Puts a form in the place of that of the same calls, whose kernels it takes if they still
  /// serve.
  void learn(Form form) {
    std::vector<PyObject*> values(form.count, Py_None);
    std::vector<PyObject*> names;
    for (const auto& [at, value] : form.constants) values[at] = value.ptr();
    for (const nb::object& name : form.keywords) names.push_back(name.ptr());
    // What is dropped goes last, since letting go of an object may run any Python.
    std::shared_ptr<Form> dropped = find(values, names);
    if (dropped && dropped->is_current()) {
      form.kernels.insert(dropped->kernels.begin(), dropped->kernels.end());
    }
    if (!dropped && forms_.size() >= kMostForms) dropped = forms_.back();
    std::erase(forms_, dropped);
    forms_.insert(forms_.begin(), std::make_shared<Form>(std::move(form)));
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const auto& form : nb::inst_ptr<Dispatcher>(self)->forms_) {
      for (const auto& [at, value] : form->constants) Py_VISIT(value.ptr());
      for (const nb::object& value : form->defaults) Py_VISIT(value.ptr());
      for (const auto& [sizes, kernel] : form->kernels) Py_VISIT(kernel.ptr());
      Py_VISIT(form->record.ptr());
      Py_VISIT(form->result.ptr());
    }
    return 0;
  }

  static int clear(PyObject* self) {
    if (nb::inst_ready(self)) std::exchange(nb::inst_ptr<Dispatcher>(self)->forms_, {});
    return 0;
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
  static const PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(Dispatcher::traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(Dispatcher::clear)},
      {0, nullptr}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots))
      .def(nb::init<>())
      .def("__call__", Dispatcher::call)
      .def("_learn_result",
           [](Dispatcher& self, size_t count, Objects keywords, Constants constants,
              nb::handle_t<Record> record, nb::object result) {
             Form form{count, std::move(keywords), std::move(constants), nb::borrow(record)};
             form.result = std::move(result);
             self.learn(std::move(form));
           })
      .def("_learn_launch",
           [](Dispatcher& self, size_t count, Objects keywords, Constants constants,
              nb::handle_t<Record> record, Objects defaults, std::vector<int> inputs,
              std::vector<Pin> pins, std::vector<int64_t> sizes, nb::handle_t<Callable> kernel) {
             self.learn({count,
                         std::move(keywords),
                         std::move(constants),
                         nb::borrow(record),
                         std::move(defaults),
                         std::move(inputs),
                         std::move(pins),
                         {{std::move(sizes), nb::borrow(kernel)}}});
           });
}

}  // namespace tw::python
