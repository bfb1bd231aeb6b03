#pragma once

#include <utility>
#include <vector>

#include "bindings.h"

namespace tw::python {

/// Remembers the answers of `ask` for a few long-lived objects, by identity. Needs the GIL.
template <class Answer>
class Memo {
 public:
  template <class Ask>
  Answer get(nb::handle key, Ask ask) {
    for (const auto& [known, answer] : entries_) {
      if (known == key.ptr()) return answer;
    }
    const Answer answer = ask();
    if (entries_.size() < 64) entries_.emplace_back(key.inc_ref().ptr(), answer);
    return answer;
  }

 private:
  std::vector<std::pair<PyObject*, Answer>> entries_;
};

}  // namespace tw::python
