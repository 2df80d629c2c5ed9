#pragma once

#include <istream>
#include <optional>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul::io {

/// Shows a stream some whole lines at a time, so that a large file is never in memory.
class LineWindow {
 public:
  /// A line of many megabytes is an error. With `cuts_lines`, for formats that list everything on
  /// one, it is cut between two words instead.
  LineWindow(std::istream& stream, std::string_view source, bool cuts_lines)
      : stream_(stream), source_(source), cuts_lines_(cuts_lines) {}

  /// The next lines, which replace the last. Only the last of all and a cut one may lack their end.
  /// After those, nothing changes, and there is no result.
  std::optional<std::string_view> advance();

  /// The number of the line at a place in the window.
  [[nodiscard]] Index line_at(const char* place) const;
  [[nodiscard]] std::string_view source() const { return source_; }

 private:
  void read_more();
  [[nodiscard]] Index whole_part() const;

  std::istream& stream_;
  std::string_view source_;
  bool cuts_lines_;
  /// The window, and then the start of a line that is not yet whole.
  std::vector<char> text_;
  Index shown_ = 0;
  Index filled_ = 0;
  Index first_line_ = 1;
  bool is_drained_ = false;
};

}  // namespace tilemul::io
