#pragma once

#include <vector>

#include "bindings.h"

namespace tw::python {

/// Equality of numbers, strings and tuples of them, which tells 1 from 1.0 and True, and 0.0 from
/// -0.0. Any other object is alike only to itself.
bool alike(nb::handle a, nb::handle b);

/// What some places in Python's memory held, and whether they still do.
class Record {
 public:
  /// How a place is looked at. `tilewright.language._reach` makes the readings.
  enum class Kind { Attribute, Cell, Entry, Item, Length, Members, Probe };

  /// Each reading is a tuple that begins (kind, owner, key, value). The value `absent` says that
  /// there was no such attribute or entry, or that a cell was empty.
  Record(nb::tuple readings, nb::object absent);

  /// Not if it is merely unknown, since looking raised an error.
  bool holds() const;

  /// The readings that no longer hold.
  nb::list changes() const;

  /// For the garbage collector: a function's record often leads back to the function.
  static int traverse(PyObject* self, visitproc visit, void* arg);

 private:
  struct Reading {
    Kind kind;
    PyObject* owner;
    PyObject* key;
    PyObject* value;    ///< Null if absent.
    Py_ssize_t number;  ///< An item's index, or a length.

    bool holds() const;
  };

  nb::tuple owned_;
  std::vector<Reading> readings_;  ///< Borrowed from `owned_`.
};

}  // namespace tw::python
