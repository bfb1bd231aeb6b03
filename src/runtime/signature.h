#pragma once

#include <algorithm>
#include <bitset>
#include <span>
#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/argument.h"
#include "runtime/formula.h"

namespace tw {

/// What a function asks of its arguments, as tables: where each dynamic size is read, what each
/// shape and stride must be, and which further facts are worth a variant of their own.
class Signature {
 public:
  struct Slot {
    Parameter parameter;
    std::string name;
    DType dtype;
    int word;  ///< Its place in the frame.
    bool is_tensor = false;
    bool is_output = false;  ///< The caller leaves it out, and gets it back.
    bool is_used = false;
    bool is_written = false;
    bool is_pointer = false;  ///< A scalar that holds an address.
    std::vector<Formula> shape{}, strides{};
  };

  /// An extent or stride that equals `(scale * size + offset) / packing`.
  struct Source {
    int slot, axis;
    bool is_stride;
    Formula scale, offset;
    int packing = 1;
  };

  struct Size {
    Var var;
    int word;
    std::vector<Source> sources;  ///< The first that the call really has gives the value.
  };

  /// Which of the function's possible assumptions hold, one bit each.
  using Facts = std::bitset<256>;

  /// `outputs` are positions among the parameters.
  Signature(const Function& function, const std::vector<int>& outputs);

  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<Size>& sizes() const { return sizes_; }
  const FrameLayout& layout() const { return layout_; }
  bool needs_team() const { return team_word_ >= 0; }

  /// Checks the number of arguments that a caller gave.
  void check_count(size_t given) const;

  /// Checks the inputs, and enters them and the dynamic sizes in `frame`. There is an argument for
  /// each parameter; those of the outputs are ignored.
  void bind_inputs(std::span<const Argument> arguments, Frame frame) const;

  /// Enters what comes from the current team, which `bind_inputs` does too.
  void bind_team(Frame frame) const;

  /// Checks one tensor against the sizes in `frame`, and enters it there.
  void bind_tensor(const Slot& slot, const Tensor& tensor, Frame frame) const;

  /// Each slot that is written, with each other one that is used.
  const std::vector<std::pair<int, int>>& rivals() const { return rivals_; }
  static bool are_apart(const Slot& a, const Slot& b, Frame frame) {
    const int64_t start = std::max(frame[a.word], frame[b.word]);
    return start >= frame[a.word] + frame[a.word + 1] || start >= frame[b.word] + frame[b.word + 1];
  }

  /// For a frame in which all is bound. The first says that all rivals are apart.
  Facts facts(Frame frame) const;

  /// The facts of the usual call: separate, aligned tensors of round sizes.
  Facts usual_facts() const;

  Assumptions assumptions(const Facts& facts) const;

  /// Starts a message about an argument.
  std::string about(const Slot& slot) const;

 private:
  struct Fact {
    enum Kind : uint8_t { Distinct, Mapped, Fitting, Aligned, Multiple, One } kind;
    int index = 0;  ///< Of the slot that is aligned, or else of the size.
    int64_t factor = 1;
  };

  void find_sizes(const Function& function);
  std::vector<Source> sources_of(const Var& var, const std::vector<Var>& unknown) const;
  void list_facts(const Function& function);
  void check_kind(const Slot& slot, const Argument& argument) const;
  int64_t solve(const Size& size, std::span<const Argument> arguments, Frame frame) const;
  bool distinct(Frame frame) const;

  std::string name_;
  FrameLayout layout_;
  std::vector<Slot> slots_;
  std::vector<Size> sizes_;
  std::vector<Fact> facts_;
  std::optional<Formula> subscripts_fit_;
  std::vector<std::pair<int, int>> rivals_;
  bool forbids_overlap_;
  int team_word_ = -1;  ///< The first of the world's variables.
};

}  // namespace tw
