#include "io/doubles.hpp"

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

#ifdef __APPLE__
#include <xlocale.h>
#endif

namespace tilemul::io {

std::from_chars_result parse_with_strtod(const char* first, const char* last, double& value) {
  // The word is copied and checked first, since strtod would read past `last`, and would accept
  // white space, a plus sign and hexadecimal numbers.
  const std::string word(
      first, std::find_if(first, last, [](char c) { return c <= ' ' || c == 'x' || c == 'X'; }));
  if (word.starts_with('+')) return {first, std::errc::invalid_argument};
  static const auto c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  char* stop = nullptr;
  errno = 0;
  const double number = strtod_l(word.c_str(), &stop, c_locale);
  const char* const end = first + (stop - word.c_str());
  if (end == first) return {first, std::errc::invalid_argument};
  // strtod also sets ERANGE for subnormal numbers, which are valid here.
  if (errno == ERANGE && (number == 0 || std::isinf(number)))
    return {end, std::errc::result_out_of_range};
  value = number;
  return {end, std::errc{}};
}

}  // namespace tilemul::io
