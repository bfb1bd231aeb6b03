#pragma once

#include "sim/rig.h"

/// Small programs that pin down what each instruction does, on the simulator and on the chip.
namespace tw::sim {

/// A program and what it must leave in its tensors.
struct Experiment : Rig {
  using Rig::Rig;
  explicit Experiment(const Rig& rig) : Rig(rig) {}

  /// A new tensor, which must end up holding `values`. Until it is written, it holds 77s.
  Buffer output(DType dtype, const Numbers& values);
  void expect(const Buffer& tensor, const Numbers& values);

  /// All threads together copy as many elements as the smaller buffer has.
  Stmt copy(const Buffer& from, const Buffer& to) const;

  /// The same program, with only the arithmetic that an emitter can print.
  Experiment lowered() const;

  Tensors expected;  ///< The other tensors must stay as they were.
  int ulps = 0;      ///< How far apart floats may be. All NaNs are alike.
};

struct Case {
  std::string name;
  std::function<Experiment()> make;
};

using Cases = std::vector<Case>;

Cases scalar_cases();
Cases synchronisation_cases();
Cases copy_cases();
Cases matrix_cases();

/// AMD's instructions, which are held to their definitions in the simulator alone.
Cases amd_cases();

/// Where byte `column` of a line is in a tile of `lines` lines that is cut into swizzled panels.
inline int panel_offset(int line, int column, int lines, int span) {
  const int piece = column % span / 16 ^ line * span / 128 % (span / 16);
  return (column / span * lines + line) * span + 16 * piece + column % 16;
}

}  // namespace tw::sim
