#include "io/line_window.hpp"

#include <algorithm>

#include "io/storage.hpp"
#include "support/messages.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul::io {
namespace {

// 1 if `letter` ends a line. It has no branches and returns a byte, so that the compiler can
// vectorise the counting.
std::uint8_t ends_line(char before, char letter) {
  return static_cast<int>(letter == '\r') |
         (static_cast<int>(letter == '\n') & static_cast<int>(before != '\r'));
}

}  // namespace

std::optional<std::string_view> LineWindow::advance() {
  if (is_drained_) return std::nullopt;
  first_line_ = line_at(text_.data() + shown_);
  std::shift_left(text_.begin(), text_.begin() + filled_, shown_);
  filled_ -= shown_;
  for (shown_ = 0; shown_ == 0 && !is_drained_;) {
    read_more();
    shown_ = is_drained_ ? filled_ : whole_part();
  }
  return std::string_view(text_.data(), shown_);
}

Index LineWindow::whole_part() const {
  constexpr Index kLongestLine = Index{1} << 24;
  const std::string_view text(text_.data(), filled_);
  // A carriage return at the very end may be the first half of "\r\n".
  std::size_t last =
      text.ends_with('\r') ? text.find_last_of("\r\n", text.size() - 2) : text.find_last_of("\r\n");
  if (last == std::string_view::npos && filled_ > kLongestLine) {
    if (cuts_lines_) last = text.find_last_of(" \t");
    if (last == std::string_view::npos) {
      fail<FileError>(source_, ", line ", first_line_, ": it is longer than the limit of ",
                      kLongestLine, " bytes");
    }
  }
  return static_cast<Index>(last + 1);
}

void LineWindow::read_more() {
  // Each thread's share stays in its L2 cache. A longer line makes the window grow further.
  constexpr Index kFirstBytes = Index{1} << 12;
  constexpr Index kBytesPerThread = Index{1} << 19;
  const Index size = std::ssize(text_);
  if (size < kBytesPerThread * available_threads() || filled_ > size / 2)
    text_.resize(std::max(2 * size, kFirstBytes));
  stream_.read(text_.data() + filled_, std::ssize(text_) - filled_);
  if (stream_.bad()) refuse_by_errno(source_, "read");
  if (std::string_view(text_.data() + filled_, stream_.gcount()).find('\0') !=
      std::string_view::npos) {
    fail<FileError>(source_,
                    ": it holds zero bytes, so it is binary, compressed or UTF-16; "
                    "expected ASCII or UTF-8 text");
  }
  filled_ += stream_.gcount();
  is_drained_ = filled_ < std::ssize(text_);
  note_progress(stream_.gcount());
}

Index LineWindow::line_at(const char* place) const {
  const char* const text = text_.data();
  const Index length = place - text;
  if (length == 0) return first_line_;
  Index number = first_line_ + ends_line('\n', text[0]);
  constexpr Index kRun = 240;
  for (Index begin = 1; begin < length; begin += kRun) {
    std::uint8_t ends = 0;
    for (Index at = begin, end = std::min(length, begin + kRun); at < end; ++at)
      ends += ends_line(text[at - 1], text[at]);
    number += ends;
  }
  return number;
}

}  // namespace tilemul::io
