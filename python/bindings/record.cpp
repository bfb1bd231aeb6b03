#include "record.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace tw::python {
namespace {

/// Whether a look, which gives null if it fails, found what `known` says.
bool found(PyObject* known, PyObject* seen) {
  if (seen) return known == seen || (known && alike(known, seen));
  if (!PyErr_Occurred()) return !known;
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
  const bool is_absent = PyErr_ExceptionMatches(PyExc_AttributeError) != 0;
  PyErr_Clear();
  return is_absent && !known;
}

/// The stable ABI has no `PyCell_Get`, but the descriptor's getter is nearly as quick.
nb::object contents(PyObject* cell) {
  static const auto* getset =
      static_cast<PyGetSetDef*>(PyType_GetSlot(Py_TYPE(cell), Py_tp_getset));
  nb::object value = nb::steal(getset->get(cell, getset->closure));
  if (!value.is_valid()) PyErr_Clear();
  return value;
}

bool has_keys(PyObject* dict, PyObject* keys) {
  if (PyDict_Size(dict) != PyTuple_Size(keys)) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t cursor = 0, i = 0; PyDict_Next(dict, &cursor, &key, nullptr); ++i) {
    if (!found(PyTuple_GetItem(keys, i), key)) return false;
  }
  return true;
}

}  // namespace

bool alike(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.type().is(b.type())) return false;
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(a.ptr())) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(b.ptr()));
  }
  if (PyLong_Check(a.ptr()) || PyUnicode_Check(a.ptr()) || PyBytes_Check(a.ptr()))
    return a.equal(b);
  if (!PyTuple_Check(a.ptr())) return false;
  const auto x = nb::borrow<nb::tuple>(a);
  const auto y = nb::borrow<nb::tuple>(b);
  if (x.size() != y.size()) return false;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!alike(x[i], y[i])) return false;
  }
  return true;
}

Record::Record(nb::tuple readings, nb::object absent) : owned_(std::move(readings)) {
  for (const nb::handle each : owned_) {
    const auto parts = nb::cast<nb::tuple>(each);
    const auto kind = nb::cast<Kind>(parts[0]);
    const nb::handle key = parts[2], value = parts[3];
    const Py_ssize_t number = kind == Kind::Item     ? nb::cast<Py_ssize_t>(key)
                              : kind == Kind::Length ? nb::cast<Py_ssize_t>(value)
                                                     : 0;
    readings_.push_back(
        {kind, parts[1].ptr(), key.ptr(), value.is(absent) ? nullptr : value.ptr(), number});
  }
}

bool Record::Reading::holds() const {
  switch (kind) {
    case Kind::Attribute: return found(value, nb::steal(PyObject_GetAttr(owner, key)).ptr());
    case Kind::Cell: return found(value, contents(owner).ptr());
    case Kind::Entry: return found(value, PyDict_GetItemWithError(owner, key));
    case Kind::Item:
      return found(value, number < PyList_Size(owner) ? PyList_GetItem(owner, number) : nullptr);
    case Kind::Length: return PyList_Size(owner) == number;
    case Kind::Members:
      return PyDict_CheckExact(owner) ? has_keys(owner, value)
                                      : found(value, nb::steal(PySequence_Tuple(owner)).ptr());
    case Kind::Probe:
      return found(value, nb::steal(PyObject_CallFunctionObjArgs(key, owner, nullptr)).ptr());
  }
  return false;
}

bool Record::holds() const { return std::ranges::all_of(readings_, &Reading::holds); }

nb::list Record::changes() const {
  nb::list changed;
  for (size_t i = 0; i < readings_.size(); ++i) {
    if (!readings_[i].holds()) changed.append(owned_[i]);
  }
  return changed;
}

int Record::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Record>(self)->owned_.ptr());
  return 0;
}

void bind_record(nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(Record::traverse)},
                                      {0, nullptr}};
  nb::enum_<Record::Kind>(module, "Look")
      .value("ATTRIBUTE", Record::Kind::Attribute)
      .value("CELL", Record::Kind::Cell)
      .value("ENTRY", Record::Kind::Entry)
      .value("ITEM", Record::Kind::Item)
      .value("LENGTH", Record::Kind::Length)
      .value("MEMBERS", Record::Kind::Members)
      .value("PROBE", Record::Kind::Probe);
  nb::class_<Record>(module, "Record", nb::type_slots(slots))
      .def(nb::init<nb::tuple, nb::object>())
      .def("holds", &Record::holds)
      .def("changes", &Record::changes);
  module.def("alike", alike, nb::arg().none(), nb::arg().none());
}

}  // namespace tw::python
