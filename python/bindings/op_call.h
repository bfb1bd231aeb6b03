#pragma once

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "kernel.h"
#include "ops/call.h"
#include "ops/journal.h"
#include "tilewright/ops.h"

/// What the bindings of all operations share.
namespace tw::python {

namespace ops = tilewright::ops;

using Object = nb::handle;

/// One call of an operation from Python: it reads the arguments, and makes the results. It runs
/// where the first tensor that is read is, so that one is read in a statement of its own.
class OpCall final : public CallFromPython<ops::Caller> {
 public:
  /// While it lives, it sees the calls that this thread runs.
  struct Witness {
    explicit Witness(std::span<const Tensor> arguments) : journal(arguments) {}
    Witness(const Witness&) = delete;
    Witness& operator=(const Witness&) = delete;
    ~Witness() { current = outer; }

    static inline thread_local Witness* current = nullptr;
    Witness* outer = std::exchange(current, this);
    ops::Journal journal;
    int calls = 0;
    nb::object result;
  };

  bool try_read_plain(nb::handle value, Tensor& tensor) {
    return reader_.try_read_plain(value, tensor);
  }

  Tensor read(std::string_view name, nb::handle value, bool is_new = false) {
    Tensor tensor;
    reader_.read({[&name] { return cat('\'', name, "' "); }, std::nullopt, is_new}, value, tensor);
    return tensor;
  }

  std::optional<Tensor> optional(std::string_view name, nb::handle value) {
    return value.is_none() ? std::nullopt : std::optional(read(name, value));
  }

  /// Calls an operation whose inputs have been read, and gives its result, or a tuple of them.
  template <class Operation, class... Arguments>
  nb::object run(Operation operation, nb::handle out, const Arguments&... arguments) {
    if ((results[0] = optional("out", out))) note_given(out);
    Witness* witness = Witness::current;
    if (witness) journal = &witness->journal, ++witness->calls;
    operation(*this, arguments...);
    return witness ? witness->result = finish() : finish();
  }

  void note_given(nb::handle out) { written_.at(count_++) = nb::borrow(out); }

  nb::object finish() {
    for (const nb::object& result : std::span(written_).first(count_)) reader_.note_write(result);
    reader_.finish();
    if (count_ == 1) return written_[0];
    nb::list all;
    for (const nb::object& result : std::span(written_).first(count_)) all.append(result);
    return nb::tuple(all);
  }

  Stream stream(Device on) override {
    if (journal) journal->note_work();
    return CallFromPython::stream(on);
  }

  Tensor allocate(DType dtype, const ops::Shape& shape) override {
    const nb::handle made = written_.at(count_++) = reader_.allocate(dtype, shape, false);
    Tensor tensor;
    if (!try_read_plain(made, tensor)) tensor = read("out", made, true);
    return tensor;
  }

  std::byte* borrow(int64_t bytes, Device /*device*/) override {
    if (const auto borrowed = reader_.borrow_bytes(bytes)) return borrowed->data;
    const nb::object& memory = kept_.emplace_back(reader_.allocate(DType::U8, {&bytes, 1}, true));
    return read("scratch", memory, true).data;
  }

 private:
  std::array<nb::object, kMostResults> written_;
  size_t count_ = 0;
  std::vector<nb::object> kept_;
};

void bind_attention_ops(nb::module_& module);
void bind_repeats(nb::module_& module);
void bind_row_ops(nb::module_& module);

ops::Activation activation_of(nb::handle name);

/// The place of a string among some names.
template <size_t kCount>
size_t position_of(nb::handle value, const std::array<std::string_view, kCount>& names) {
  std::string_view name;
  return nb::try_cast(value, name) ? std::ranges::find(names, name) - names.begin() : kCount;
}

/// Every argument may be None, so that the operation itself says what is wrong with it.
template <class... Parameters>
void define(nb::module_& module, const char* name, nb::object (*function)(Parameters...)) {
  module.def(name, function, (void(sizeof(Parameters)), nb::arg().none())...);
}

}  // namespace tw::python
