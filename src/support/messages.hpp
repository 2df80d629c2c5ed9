#pragma once

// The wording of errors, and the names of enumerators.

#include <array>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>

#include "tilemul/error.hpp"

namespace tilemul {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  // A stream would otherwise hide a lack of memory, and cut the text short.
  stream.exceptions(std::ios::badbit);
  stream.imbue(std::locale::classic());
  try {
    (stream << ... << parts);
  } catch (const std::ios::failure&) {
    // libc++ reports a lack of memory in this way.
    throw std::bad_alloc();
  }
  return stream.str();
}

template <class ErrorType, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw ErrorType(concat(parts...));
}

/// Quotes a user's text for a message, shortens it, and escapes all but printable ASCII.
std::string quote(std::string_view text);

/// Whether the text is all printable ASCII.
bool is_printable(std::string_view text);

std::string lowered(std::string_view text);

template <class Names>
std::string joined(const Names& names) {
  std::string list;
  for (const std::string_view name : names) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

template <class Enum, std::size_t kCount>
Enum parse_name(std::string_view text, const std::array<std::string_view, kCount>& names,
                std::string_view what) {
  for (std::size_t i = 0; i < kCount; ++i) {
    if (names[i] == text) return static_cast<Enum>(i);
  }
  fail<ArgumentError>("unknown ", what, " ", quote(text), "; expected one of ", joined(names));
}

template <class ErrorType = ArgumentError, class Number>
void check_between(std::string_view argument, Number value, std::type_identity_t<Number> least,
                   std::type_identity_t<Number> most) {
  if (value >= least && value <= most) return;
  fail<ErrorType>(argument, " is ", value, "; it must be from ", least, " to ", most);
}

template <class Number>
void check_not_negative(std::string_view argument, Number value) {
  if (value < 0) fail<ArgumentError>(argument, " is ", value, "; it must not be negative");
}

}  // namespace tilemul
