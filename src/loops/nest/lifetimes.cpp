#include "loops/nest/lifetimes.h"

#include <algorithm>

#include "loops/nest/dependences.h"

namespace tw::loops {
namespace {

bool is_read(const Nest& nest, Span span, const Buffer& buffer) {
  return std::ranges::any_of(nest[span], [&](const Statement& s) {
    return std::ranges::any_of(accesses_of(s, buffer), &Access::reads);
  });
}

/// Cuts the uses of a buffer wherever no value passes. Each part reads it, but perhaps the first.
std::vector<Span> lifetimes(const Nest& nest, const Buffer& buffer, Span uses) {
  const size_t hidden = nest.temporaries.at(buffer).hidden_axes;
  if (uses.depth > hidden && has_exposed_reads(nest, uses, buffer)) return {uses};
  std::vector<Span> all{uses};
  const std::vector<Span> children = nest.children(uses);
  for (size_t i = children.size(); i-- > 1;) {
    const Span rest{children[i].first, all[0].last, uses.depth};
    if (!is_read(nest, rest, buffer) || has_exposed_reads(nest, rest, buffer)) continue;
    all[0].last = rest.first;
    all.insert(all.begin() + 1, rest);
  }
  return all;
}

/// Gives each lifetime a temporary of its own, if one of them then has a loop to itself.
bool part(Nest& nest, const Buffer& buffer, const std::vector<Span>& lives) {
  const auto is_deeper = [&](Span life) {
    const auto uses = [&](Span child) {
      return std::ranges::any_of(
          nest[child], [&](const Statement& s) { return !accesses_of(s, buffer).empty(); });
    };
    return std::ranges::count_if(nest.children(life), uses) == 1;
  };
  if (lives.size() == 1 || std::ranges::none_of(lives, is_deeper)) return false;
  std::vector<Buffer> parts{buffer};
  for (const Span life : std::span(lives).subspan(1)) {
    parts.push_back(
        nest.add_temporary(buffer, nest.unused_buffer_name(buffer->name), 0, buffer->dtype));
    nest.redirect(life, buffer, parts.back(),
                  [](const Statement&, const std::vector<Expr>& cell) { return cell; });
  }
  for (const Buffer& own : parts) privatize(nest, own);
  return true;
}

}  // namespace

void privatize(Nest& nest, const Buffer& buffer) {
  const std::optional<Span> uses = uses_of(nest, buffer);
  if (!uses) return;
  const std::vector<Span> lives = lifetimes(nest, buffer, *uses);
  // Such as the first value of a variable, which each iteration replaces.
  if (lives.size() > 1 && !is_read(nest, lives[0], buffer)) {
    for (size_t at = lives[0].last; at-- > lives[0].first;) {
      if (nest.statements[at].target == buffer)
        nest.statements.erase(nest.statements.begin() + static_cast<ptrdiff_t>(at));
    }
    return privatize(nest, buffer);
  }
  if (part(nest, buffer, lives)) return;

  const size_t hidden = nest.temporaries.at(buffer).hidden_axes;
  for (size_t depth = uses->depth; depth > hidden; --depth) {
    if (has_exposed_reads(nest, {uses->first, uses->last, depth}, buffer)) continue;
    nest.separate(*uses, buffer, hidden, depth);
    break;
  }
}

}  // namespace tw::loops
