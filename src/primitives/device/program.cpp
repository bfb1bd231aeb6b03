#include "primitives/device/program.h"

namespace tw::primitives {

Items items_in(const Columns& columns, const Expr& length) {
  return {length, columns.types(), [columns](const Expr& i) { return columns[i]; }};
}

Items zipped(const Items& front, const Items& back) {
  return {front.length, joined(front.types, back.types), [front, back](const Expr& i) {
            const Tuple first = front.at(i);
            return joined(first, back.at(i));
          }};
}

Items generated(const Expr& length, DType type, const std::function<Expr(const Expr&)>& f) {
  return {length, {type}, [type, f](const Expr& i) { return Tuple{cast(type, f(i))}; }};
}

std::pair<Expr, Expr> Program::share(const Expr& number, int64_t size, const Expr& length) {
  const Expr first = let("first", wide(number) * size);
  return {first, let("count", narrow(min(length - first, size)))};
}

void Program::map(const Expr& count, const Turn& body) {
  const int64_t size = tuning.map_tile;
  kernel(ceil_div(count, size), tuning.map_threads, [&](const Expr& block) {
    const auto [first, own] = share(block, size, count);
    const auto run = [&, first = first](const Expr& i) { body(first + wide(i)); };
    when(
        eq(own, size), [&] { parallel("i", size, run); },
        [&, own = own] {
          parallel("i", size, [&](const Expr& i) { when(lt(i, own), [&] { run(i); }); });
        });
  });
}

void Program::visit(const Expr& count, const Turn& body) {
  const int64_t size = tuning.visit_tile;
  kernel(ceil_div(count, size), tuning.map_threads, [&](const Expr& block) {
    parallel("i", size, [&](const Expr& within) {
      const Expr i = let("i", wide(block) * size + wide(within));
      when(lt(i, count), [&] { body(i); });
    });
  });
}

void Program::clear(const std::vector<std::pair<Columns, Expr>>& arrays) {
  Expr longest = i64(0);
  for (const auto& [columns, length] : arrays) longest = max(longest, wide(length));
  map(longest, [&](const Expr& i) {
    for (const auto& array : arrays)
      when(lt(i, wide(array.second)), [&] { store(array.first, i, zeros(array.first.types())); });
  });
}

void Program::require(const Expr& condition, const std::string& message) {
  when(negation(condition), [&] { builder.report(message); });
}

Writer Program::into(const Columns& columns) {
  return [this, columns](const Expr& i, const Tuple& item) { store(columns, i, item); };
}

Shuttle::Shuttle(Program& p, Columns home, const Expr& length, Expr passes)
    : p_(p),
      home_(std::move(home)),
      away_(p.scratch("between", home_.types(), select(lt(1, passes), length, i64(0)))),
      passes_(std::move(passes)) {}

void Shuttle::with_result_of(const Expr& pass, const Use& use) const {
  p_.when(
      eq((passes_ - pass) % 2, 1), [&] { use(home_); }, [&] { use(away_); });
}

}  // namespace tw::primitives
