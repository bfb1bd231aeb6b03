#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/scores.h"

namespace tilewright::ops {

inline constexpr std::array kFloatsOrBytes{tw::DType::F16, tw::DType::BF16, tw::DType::F32,
                                           tw::DType::E4M3, tw::DType::E5M2};

/// How many there are of each thing that a user's function may be asked about, where that is known.
struct ScoreExtents {
  int64_t sequences, heads, kv_heads, queries = kAny, keys = kAny;
};

/// `inputs`, and then the tensors of a scoring.
std::vector<Call::Input> with_inputs_of(const Scoring& scoring, std::vector<Call::Input> inputs);

/// One float32 for all heads, or one for each, as a vector.
Tensor scales_for_heads(Call& call, std::string_view name, const Tensor& scale, int64_t heads);

/// A scoring that has been checked, as a program's form and its last arguments.
class ScoreArguments {
 public:
  ScoreArguments(Call& call, const Scoring& scoring, const ScoreExtents& extents, int64_t size);

  const ScoreForm& form() const { return form_; }
  float scale() const { return scale_; }

  /// With nothing but `causal` and the window.
  ScoreArguments band() const { return {call_, band_, {}, 1}; }

  template <class Program, class... Arguments>
  void run(const Program& program, const Arguments&... own) const {
    run_with(program, Call::arguments(own...));
  }

  template <class Program>
  void run_with(const Program& program, std::span<const tw::Argument> own) const {
    std::vector all(own.begin(), own.end());
    all.insert(all.end(), arguments_.begin(), arguments_.end());
    call_.run_with(program, all);
  }

 private:
  Call& call_;
  Scoring band_;
  float scale_;
  ScoreForm form_;
  std::vector<tw::Argument> arguments_;
};

}  // namespace tilewright::ops
