#pragma once

#include <istream>
#include <optional>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul::io {

/// Reads a stream a few whole lines at a time, so that a large file is never in memory all at once.
class LineWindow {
 public:
  /// A line of many megabytes is an error. With `cuts_lines` it is instead cut between two words,
  /// which suits formats that list everything on one line.
  LineWindow(std::istream& stream, std::string_view source, bool cuts_lines)
      : stream_(stream), source_(source), cuts_lines_(cuts_lines) {}

  /// Returns the next lines, and invalidates the previous ones. Only a cut line and the stream's
  /// last line may lack a line end. At the end of the stream it returns nothing, and leaves the
  /// window as it is.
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
