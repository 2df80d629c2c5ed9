#include "support/messages.hpp"

#include <algorithm>

namespace tilemul {

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string quoted = "'";
  for (const unsigned char byte : text.substr(0, kLongest)) {
    if (byte >= ' ' && byte <= '~') {
      quoted += static_cast<char>(byte);
    } else {
      quoted += {'\\', 'x', kHexDigits[byte / 16], kHexDigits[byte % 16]};
    }
  }
  return quoted + (text.size() > kLongest ? "...'" : "'");
}

bool is_printable(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

}  // namespace tilemul
