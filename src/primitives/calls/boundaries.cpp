#include "primitives/calls/boundaries.h"

namespace tw::primitives {

Items heads_of(Program& p, const Items& keys) {
  return generated(keys.length, DType::Bool, [&p, keys](const Expr& i) {
    const Tuple own = p.let("key", keys.at(i));
    const Tuple earlier = p.let("earlier", keys.at(max(i - 1, 0)));
    Expr differs = eq(i, 0);
    for (size_t part = 0; part < own.size(); ++part)
      differs = either(differs, ne(own[part], earlier[part]));
    return differs;
  });
}

Job::Input offsets_for(Job& job, const Sequence& offsets) {
  Job::Input input = job.input("offsets", offsets);
  if (input.types.size() != 1 || !is_integer(input.types[0]))
    job.refuse<ArgumentTypeError>("'offsets' must be integers, not ", join(input.types));
  if (input.size() == 0)
    job.refuse("'offsets' is empty, but must have one more item than there are segments");
  return input;
}

Expr offset_at(Program& p, const Items& offsets, const Expr& i, const Expr& length) {
  const Expr given = offsets.at(i)[0];
  if (!is_signed(given.dtype()))
    return p.let("offset", wide(min(cast(DType::U64, given), cast(DType::U64, length))));
  return p.let("offset", min(max(wide(given), 0), length));
}

void require_rise(Program& p, const Expr& offset, const Expr& next) {
  p.require(le(offset, next), "'offsets' falls");
}

void require_rise(Program& p, const Items& offsets, const Expr& i, const Expr& length) {
  const Expr earlier = offset_at(p, offsets, max(i - 1, 0), length);
  require_rise(p, earlier, offset_at(p, offsets, i, length));
}

}  // namespace tw::primitives
