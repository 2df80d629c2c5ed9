#pragma once

#include <charconv>

namespace tilemul::io {

/// What std::from_chars does for a double, by way of the C library.
std::from_chars_result parse_with_strtod(const char* first, const char* last, double& value);

/// libc++ lacks std::from_chars for doubles before version 20, and so does macOS 15.
inline std::from_chars_result parse_double(const char* first, const char* last, double& value) {
#ifdef __cpp_lib_to_chars
  return std::from_chars(first, last, value);
#else
  return parse_with_strtod(first, last, value);
#endif
}

}  // namespace tilemul::io
