#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace tw {

/// The text of a value. A type joins in by having a `to_string` beside it.
template <class T>
std::string text(const T& value) {
  if constexpr (std::convertible_to<T, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (std::same_as<T, char>) {
    return {value};
  } else {
    using std::to_string;
    return to_string(value);
  }
}

/// The texts of `parts`, end to end.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string result;
  (result.append(text(parts)), ...);
  return result;
}

/// The texts of `show(item)` for all items, with `separator` between them.
template <class Items, class Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += text(show(item));
    first = false;
  }
  return result;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text(item); });
}

}  // namespace tw
