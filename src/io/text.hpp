#pragma once

#include <array>
#include <charconv>
#include <string_view>

#include "io/line_window.hpp"
#include "matrix/support.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul::io {

/// Walks text by lines and words, and raises errors that name the source and the line.
class TextReader {
 public:
  explicit TextReader(LineWindow& window);

  /// Splits off about `bytes` of the window's lines as another reader, which stops at their end.
  /// That reader is valid until this one's next skip_blank().
  TextReader take_lines(Index bytes);

  /// Moves past white space and line ends. False at the end of the text.
  bool skip_blank();
  /// Moves to the next word of this line. False at the line's end.
  bool skip_spaces();
  void skip_line();
  /// An error if anything but white space is left on this line.
  void end_line();
  /// Consumes `symbol` if it comes next.
  bool accept(char symbol);

  /// The next four functions read from the current line. `what` names the item in an error message.
  std::string_view word(std::string_view what);
  /// Accepts any spelling of a whole number, such as 3.0 or 1e+05. `separator` may end it, as white
  /// space does.
  Index integer(std::string_view what, Index least, Index most, char separator = ' ');
  /// Accepts a decimal number with an exponent in C's or Fortran's spelling, and also inf and nan.
  double real(std::string_view what);
  /// Accepts a whole number of any length and spelling. Unless `rounds` is true, a double must hold
  /// it exactly.
  double whole(std::string_view what, bool rounds);

  [[nodiscard]] Index line() const { return window_->line_at(at_); }

  /// These three let a caller parse part of the window by itself.
  [[nodiscard]] std::string_view rest() const { return {at_, end_}; }
  [[nodiscard]] const char* place() const { return at_; }
  void skip_to(const char* place) { at_ = place; }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail<FileError>(window_->source(), ", line ", line(), ": ", parts...);
  }
  template <class... Parts>
  [[noreturn]] void refuse_file(const Parts&... parts) const {
    fail<FileError>(window_->source(), ": ", parts...);
  }

 private:
  bool advance();
  void expect_more(std::string_view what);
  [[nodiscard]] double respelled(std::string_view text, std::string_view what) const;

  LineWindow* window_;
  const char* at_ = nullptr;
  const char* end_ = nullptr;
  bool is_part_ = false;
};

/// Runs `read`, and adds the likely cause to any error in the file.
template <class Read>
auto explaining(std::string_view cause, const Read& read) {
  try {
    return read();
  } catch (const FileError& error) {
    fail<FileError>(error.what(), "; ", cause);
  }
}

/// Writes numbers in their shortest exact form, whatever the stream's locale.
template <class Number>
void write_number(std::ostream& stream, Number number, char after) {
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size() - 1, number).ptr;
  *end++ = after;
  stream.write(digits.data(), end - digits.data());
}

/// A matrix's entries in row order, for a format without values. It is an error if any value is not
/// 1.
Entries entries_without_values(const BlockMatrix& matrix, std::string_view format);

}  // namespace tilemul::io
