/// What all commands go through.

#include "loops/schedule.h"

#include "loops/commands/form.h"

namespace tw::loops {

IllegalSchedule::IllegalSchedule(const std::string& command, Witness witness)
    : CompileError(witness.sink.loc, command, " would break a dependence: ", witness),
      command(command),
      witness(std::move(witness)) {}

void Schedule::apply(const std::string& command, const std::function<void(Nest&)>& change,
                     Change kind) {
  Nest next = nest_;
  stamp(next);
  try {
    change(next);
    check_form(next);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(cat(command, ": ", error.what()));
  }
  if (checks_) {
    if (const auto broken = find_broken_dependence(next, kind == Change::Cells))
      throw IllegalSchedule(command, *broken);
  }
  nest_ = std::move(next);
  commands_.push_back(command);
}

}  // namespace tw::loops
