#pragma once

#include <bitset>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/function.h"
#include "runtime/argument.h"
#include "runtime/core/overlap.h"
#include "runtime/formula.h"

namespace tw {

/// What a function asks of its arguments. It makes and owns the tables of core/signature.h.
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

  struct Size {
    Var var;
    int word;
  };

  struct Tables {
    Pool pool;
    std::vector<tw_parameter> parameters;
    std::vector<tw_size> sizes;
    std::vector<tw_source> sources;
    std::vector<tw_rivals> rivals;
    std::vector<tw_fact> facts;
  };

  /// Which of the function's possible assumptions hold, one bit each.
  using Facts = std::bitset<256>;

  /// `outputs` are positions among the parameters.
  Signature(const Function& function, const std::vector<int>& outputs);

  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<Size>& sizes() const { return sizes_; }
  const FrameLayout& layout() const { return layout_; }
  const Tables& tables() const { return *tables_; }
  const tw_signature& plan() const { return plan_; }
  bool needs_team() const { return plan_.team >= 0; }

  /// Checks the number of arguments that a caller gave.
  void check_count(size_t given) const;

  /// Checks the inputs, and enters them and the dynamic sizes in `frame`. There is an argument for
  /// each parameter; those of the outputs are ignored.
  void bind_inputs(std::span<const Argument> arguments, Frame frame) const;

  /// Enters what comes from the current team, which `bind_inputs` does too.
  void bind_team(Frame frame) const;

  /// Checks an output against the sizes in `frame`, and enters it there.
  void bind_output(int parameter, const Tensor& tensor, Frame frame) const;

  /// Notes where an argument is, which must be where the others are.
  void locate(int parameter, Device device, tw_place& place) const;

  const std::vector<tw_rivals>& rivals() const { return tables_->rivals; }
  bool are_apart(const tw_rivals& rivals, Frame frame) const {
    return tw_are_apart(&plan_, &rivals, frame.data());
  }

  /// For a frame in which all is bound. The first says that all rivals are apart.
  Facts facts(Frame frame) const;

  /// The facts of the usual call: separate, aligned tensors of round sizes.
  Facts usual_facts() const;

  Assumptions assumptions(const Facts& facts) const;

  /// Starts a message about an argument.
  std::string about(const Slot& slot) const;

 private:
  void find_sizes(const Function& function);
  void add_size(const Var& var, const std::vector<Var>& unknown);
  void add_parameter(Slot& slot);
  void list_facts(const Function& function);
  void check_writable(const Slot& slot, const Tensor& tensor) const;
  tw_call named_call() const { return {name_.c_str(), nullptr, nullptr, TW_OK}; }

  std::string name_;
  FrameLayout layout_;
  std::vector<Slot> slots_;
  std::vector<Size> sizes_;
  Expr subscripts_fit_;
  std::unique_ptr<Tables> tables_ = std::make_unique<Tables>();
  tw_signature plan_{};
};

/// A shape or strides as the user wrote them: "n, 4".
std::string as_declared(const std::vector<Expr>& sizes);

}  // namespace tw
