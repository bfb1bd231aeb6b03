/// Calls of an operation whose form has been seen before.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "memo.h"
#include "op_call.h"
#include "ops/planned_product.h"
#include "support/system.h"
#include "torch_tensors.h"

namespace tw::python {
namespace {

/// All that a call's checks and choices may depend on, as a string. Only calls whose tensors are
/// plain ones of torch's, on a GPU, have one.
class CallForm {
 public:
  explicit CallForm(OpCall& call) : call_(call) {}

  bool read(const nb::tuple& values, const nb::dict& named) {
    if (!add_value(values)) return false;
    for (const auto [name, value] : named) {
      if (!add_value(name) || !add_value(value)) return false;
    }
    add_overlaps();
    for (const char* const* entry = environment_entries(); *entry != nullptr; ++entry) {
      if (**entry == 'T' && std::string_view(*entry).starts_with("TILEWRIGHT_")) add_text(*entry);
    }
    return count_ > 0 && size_ <= words_.size();
  }

  std::string_view text() const {
    return {reinterpret_cast<const char*>(words_.data()), size_ * sizeof(int64_t)};
  }

  std::span<const Tensor> tensors() const { return std::span(tensors_).first(count_); }
  std::span<const nb::handle> objects() const { return std::span(objects_).first(count_); }

 private:
  static constexpr size_t kMostTensors = 12;

  void add(int64_t word) {
    if (size_ < words_.size()) words_[size_] = word;
    ++size_;
  }

  void add_text(std::string_view text) {
    add(std::ssize(text));
    for (size_t at = 0; at < text.size(); at += sizeof(int64_t)) {
      int64_t word = 0;
      std::memcpy(&word, &text[at], std::min(sizeof word, text.size() - at));
      add(word);
    }
  }

  bool add_value(nb::handle value) {
    static Memo<int64_t> types;
    static int64_t types_seen = 0;
    add(types.get(value.type(), [] { return ++types_seen; }));
    PyObject* object = value.ptr();
    if (count_ < kMostTensors && call_.try_read_plain(value, tensors_[count_])) {
      objects_[count_] = value;
      return add_tensor(tensors_[count_++]), true;
    }
    if (value.is_none() || PyBool_Check(object) || is_torch_dtype(value))
      return add(std::bit_cast<int64_t>(object)), true;
    if (int64_t number = 0; PyLong_CheckExact(object) && nb::try_cast(value, number))
      return add(number), true;
    if (PyFloat_CheckExact(object))
      return add(std::bit_cast<int64_t>(PyFloat_AsDouble(object))), true;
    if (std::string_view text; PyUnicode_CheckExact(object) && nb::try_cast(value, text))
      return add_text(text), true;
    if (PyTuple_Check(object) == 0) return false;
    const Py_ssize_t length = PyTuple_Size(object);
    add(length);
    for (Py_ssize_t i = 0; i < length; ++i) {
      if (size_ > words_.size() || !add_value(PyTuple_GetItem(object, i))) return false;
    }
    return true;
  }

  void add_tensor(const Tensor& t) {
    add(t.data ? ops::address_of(t) % ops::kLineBytes : -1);
    add(t.rank | static_cast<int>(t.dtype) << 8 | t.device.ordinal << 16);
    for (int axis = 0; axis < t.rank; ++axis) add(t.shape[axis]), add(t.strides[axis]);
  }

  void add_overlaps() {
    for (size_t i = 1; i < count_; ++i) {
      for (size_t j = 0; j < i; ++j) {
        const bool overlaps = ops::may_overlap(tensors_[i], tensors_[j]);
        add(overlaps ? ops::address_of(tensors_[i]) - ops::address_of(tensors_[j]) : INT64_MIN);
      }
    }
  }

  OpCall& call_;
  std::array<int64_t, 384> words_;
  std::array<Tensor, kMostTensors> tensors_;
  std::array<nb::handle, kMostTensors> objects_;
  size_t size_ = 0, count_ = 0;
};

/// Calls a function that does nothing on a GPU but to run an operation of C++. The first call of a
/// form leaves a journal, which later ones replay.
class Repeats {
 public:
  Repeats(nb::handle function, bool autocasts) : function_(function), autocasts_(autocasts) {}

  /// Gives None, with nothing done, if the call has no form.
  nb::object run(const nb::tuple& values, const nb::dict& named) {
    OpCall call;
    CallForm form(call);
    if (ops::overruling_tiling || !form.read(values, named) || (autocasts_ && is_autocasting()))
      return nb::none();
    const auto found = known_.find(form.text());
    if (found == known_.end()) return run_first(form, values, named);
    const std::shared_ptr<const Known> known = found->second;  // Allocating may release the GIL.
    if (!known) return nb::none();
    if (known->out < form.objects().size()) call.note_given(form.objects()[known->out]);
    return known->journal.replay(call, form.tensors()) ? call.finish() : nb::none();
  }

 private:
  struct Known {
    ops::Journal journal;
    size_t out;  ///< Which of the tensors is the result, if any is.
  };

  struct AsView : std::hash<std::string_view> {
    using is_transparent = void;
  };

  nb::object run_first(const CallForm& form, const nb::tuple& values, const nb::dict& named) {
    constexpr size_t kMostForms = 4096;
    OpCall::Witness witness(form.tensors());
    nb::object result = nb::steal(PyObject_Call(function_.ptr(), values.ptr(), named.ptr()));
    if (!result.is_valid()) throw nb::python_error();
    std::shared_ptr<const Known> known;
    if (witness.calls == 1 && result.is(witness.result) && witness.journal.is_complete()) {
      const auto out = std::ranges::find(form.objects(), result.ptr(), &nb::handle::ptr);
      known = std::make_shared<Known>(Known{witness.journal, size_t(out - form.objects().begin())});
    }
    if (known_.size() == kMostForms) known_.clear();
    known_.emplace(form.text(), std::move(known));
    return result;
  }

  nb::handle function_;  ///< Its module keeps it.
  bool autocasts_;       ///< Under autocast, its arguments must first be cast.
  std::unordered_map<std::string, std::shared_ptr<const Known>, AsView, std::equal_to<>> known_;
};

}  // namespace

void bind_repeats(nb::module_& module) {
  module.def("repeating", [](nb::handle function, bool autocasts) {
    return nb::cpp_function([repeats = std::make_shared<Repeats>(function.inc_ref(), autocasts)](
                                const nb::tuple& values, const nb::dict& named) {
      return repeats->run(values, named);
    });
  });
}

}  // namespace tw::python
