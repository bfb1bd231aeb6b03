#include "loops/commands/names.h"

#include <algorithm>
#include <cctype>

namespace tw::loops {
namespace {

std::string loops_of(std::span<const Statement> statements) {
  std::vector<std::string> names;
  for (const Statement& s : statements) {
    for (const Loop& loop : s.loops) {
      if (std::ranges::count(names, loop.var.name()) == 0) names.push_back(loop.var.name());
    }
  }
  return names.empty() ? "there are none" : "there are " + join(names);
}

/// The loops' own names, and the statements that may have them.
std::pair<std::vector<std::string>, Span> unqualified(const Nest& nest,
                                                      std::vector<std::string> names) {
  std::optional<size_t> only;
  for (std::string& name : names) {
    const size_t dot = name.find('.');
    if (dot == std::string::npos) continue;
    const size_t at = statement_named(nest, name.substr(0, dot));
    if (only.value_or(at) != at) refuse("name these loops by one statement that is in all of them");
    only = at;
    name.erase(0, dot + 1);
  }
  const Span span = only ? Span{*only, *only + 1, 0} : nest.all();
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1) refuse("'", name, "' is named twice");
    if (std::ranges::none_of(nest[span],
                             [&](const Statement& s) { return s.depth_of(name).has_value(); })) {
      refuse("no loop", only ? " around " + nest.statements[*only].name : "", " is named '", name,
             "'; ", loops_of(nest[span]));
    }
  }
  return {names, span};
}

}  // namespace

bool is_name(std::string_view word) {
  const auto fits = [](unsigned char c) { return c >= 128 || c == '_' || std::isalnum(c) != 0; };
  return !word.empty() && std::ranges::all_of(word, fits) && (word[0] < '0' || word[0] > '9');
}

size_t statement_named(const Nest& nest, std::string_view name) {
  const auto found = std::ranges::find(nest.statements, name, &Statement::name);
  if (found == nest.statements.end()) {
    refuse("no statement is named '", name, "'; there are ",
           join(nest.statements, ", ", [](const Statement& s) { return s.name; }));
  }
  return found - nest.statements.begin();
}

Buffer buffer_named(const Nest& nest, const std::string& name) {
  const std::vector<Buffer> all = nest.buffers();
  const auto found = std::ranges::find(all, name, [](const Buffer& b) { return b->name; });
  if (found == all.end()) {
    refuse("no buffer is named '", name, "'; there are ",
           join(all, ", ", [](const Buffer& b) { return b->name; }));
  }
  return *found;
}

Buffer temporary_named(const Nest& nest, const std::string& name) {
  Buffer buffer = buffer_named(nest, name);
  if (!nest.temporaries.contains(buffer))
    refuse("'", name, "' is a parameter, whose storage is the caller's; this needs a temporary");
  return buffer;
}

size_t Chain::top() const { return std::ranges::min(depths); }

void for_each_chain(const Nest& nest, const std::vector<std::string>& names,
                    const std::function<void(const Chain&)>& visit) {
  if (names.empty()) refuse("name at least one loop");
  const auto [plain, span] = unqualified(nest, names);
  bool found = false;
  for (size_t at = span.first; at < span.last; ++at) {
    Chain chain{};
    for (const std::string& name : plain) {
      if (const auto depth = nest.statements[at].depth_of(name)) chain.depths.push_back(*depth);
    }
    if (chain.depths.size() < plain.size()) continue;
    chain.body = nest.body_of(at, std::ranges::max(chain.depths));
    visit(chain);
    found = true;
    at = chain.body.last - 1;
  }
  if (!found) refuse("no statement is in all of these loops");
}

std::vector<Span> loops_named(const Nest& nest, const std::string& name) {
  std::vector<Span> bodies;
  for_each_chain(nest, {name}, [&](const Chain& chain) { bodies.push_back(chain.body); });
  return bodies;
}

std::pair<Span, Span> two_loops(const Nest& nest, const std::string& first,
                                const std::string& second) {
  const std::vector<Span> a = loops_named(nest, first);
  const std::vector<Span> b = loops_named(nest, second);
  if (first == second && a.size() == 2) return {a[0], a[1]};
  for (const std::vector<Span>& bodies : {a, b}) {
    if (bodies.size() == 1) continue;
    refuse("say which loop is meant: ", join(bodies, " or ", [&](Span body) {
             return qualified(nest.statements[body.first], body.depth - 1);
           }));
  }
  return {a[0], b[0]};
}

std::string spelled(const std::string& word) {
  std::string out = "\"";
  for (const char c : word) {
    if (c == '"' || c == '\\') out += '\\';
    out += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return out + '"';
}

}  // namespace tw::loops
