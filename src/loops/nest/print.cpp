/// A nest as indented loops.

#include <array>

#include "analysis/simplify.h"
#include "loops/nest/nest.h"
#include "loops/sets/bounds.h"

namespace tw::loops {
namespace {

std::string shown(const Expr& e) { return text(simplify(e, Facts())); }

std::string line_of(const Nest& nest, const Statement& s, const Set& context) {
  const auto without_hidden_axes = [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !nest.temporaries.contains(op->buffer)) return e;
    const int hidden = nest.temporaries.at(op->buffer).hidden_axes;
    return load(op->buffer, {op->indices.begin() + hidden, op->indices.end()});
  };
  const auto plain = [&](const Expr& e) { return shown(rewrite_exprs(e, without_hidden_axes)); };
  const Expr guard = both(s.domain.given(context).condition(), s.predicate);
  return cat(s.name, ": ", plain(s.element()), ' ', s.reduction ? text(*s.reduction) : "", "= ",
             plain(s.value), is_int(guard, 1) ? "" : cat(" if ", plain(guard)));
}

void print(const Nest& nest, Span span, const Set& context, std::string& out) {
  constexpr std::array kWords{"for",         "unrolled for", "parallel for",  "blocks for",
                              "threads for", "vector for",   "tensorized for"};
  for (const Span child : nest.children(span)) {
    out.append(2 * span.depth, ' ');
    if (child.depth == span.depth) {
      out += line_of(nest, nest.statements[child.first], context) + '\n';
      continue;
    }
    const Loop& loop = nest.loop_of(child);
    const Bounds range = bounds_of(loop.var, nest.domain_of(child, child.depth), context).value();
    out += cat(kWords.at(static_cast<size_t>(loop.tag)), ' ', loop.var.name(), " in [",
               shown(range.first), ", ", shown(loop.bound ? loop.bound : range.first + range.count),
               ")\n");
    print(nest, child, context & range.implied, out);
  }
}

}  // namespace

std::string to_string(const Nest& nest) {
  std::string out;
  print(nest, nest.all(), nest.sizes, out);
  return out;
}

}  // namespace tw::loops
