#pragma once

// Small helpers for all of the library: messages, rounding, names of enumerators.

#include <array>
#include <iterator>
#include <locale>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>

#include "tilemul/view.hpp"

namespace tilemul {

std::ostream& operator<<(std::ostream& stream, Shape shape);
std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, DType dtype);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

template <class ErrorType, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw ErrorType(concat(parts...));
}

/// The caller's text for a message: quoted, shortened, and with all but printable ASCII escaped.
std::string quote(std::string_view text);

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

/// An Array of at least this size asks the system for huge pages.
inline constexpr Index kHugePage = Index{2} << 20;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

template <class Container>
std::size_t bytes_of(const Container& container) {
  return container.size() * sizeof(typename Container::value_type);
}

/// The offset of element number `index`, counted in row-major order, of a strided array.
inline Index strided_offset(Index index, const Dims& shape, const Dims& strides) {
  Index offset = 0;
  for (int axis = shape.size() - 1; axis >= 0 && index != 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

/// Refuses a view whose shape and strides describe no array.
void check_view(const ConstView& view, std::string_view argument);

}  // namespace tilemul
