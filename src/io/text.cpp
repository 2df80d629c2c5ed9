#include "io/text.hpp"

#include <algorithm>

#include "matrix/entry_order.hpp"

namespace tilemul::io {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }
bool is_line_end(char c) { return c == '\n' || c == '\r'; }
bool ends_word(char c) { return is_space(c) || is_line_end(c); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

// from_chars takes no plus sign.
const char* without_plus(const char* at, const char* end) {
  return end - at > 1 && *at == '+' && at[1] != '-' ? at + 1 : at;
}

// For a number that no double holds: whether that is because it is too near zero.
bool is_tiny(std::string_view number) {
  const std::size_t e = std::min(number.find_first_of("eE"), number.size());
  const std::string_view mantissa = number.substr(0, e);
  const auto point = static_cast<Index>(std::min(mantissa.find('.'), e));
  const auto first_digit = static_cast<Index>(mantissa.find_first_of("123456789"));
  Index exponent = 0;
  const char* end = number.data() + number.size();
  if (e < number.size() &&
      std::from_chars(without_plus(number.data() + e + 1, end), end, exponent).ec != std::errc{}) {
    return number[e + 1] == '-';
  }
  return exponent < first_digit - point;
}

}  // namespace

TextReader::TextReader(LineWindow& window) : window_(&window) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (advance() && rest().starts_with(kByteOrderMark)) at_ += kByteOrderMark.size();
}

bool TextReader::advance() {
  const std::optional<std::string_view> lines = is_part_ ? std::nullopt : window_->advance();
  if (!lines) return false;
  at_ = lines->data();
  end_ = at_ + lines->size();
  return true;
}

TextReader TextReader::take_lines(Index bytes) {
  TextReader part = *this;
  at_ += std::min<Index>(bytes, end_ - at_);
  at_ = std::find_if_not(std::find_if(at_, end_, is_line_end), end_, is_line_end);
  part.end_ = at_;
  part.is_part_ = true;
  return part;
}

bool TextReader::skip_blank() {
  while ((at_ = std::find_if_not(at_, end_, ends_word)) == end_) {
    if (!advance()) return false;
  }
  return true;
}

bool TextReader::skip_spaces() {
  while (at_ != end_ && is_space(*at_)) ++at_;
  return at_ != end_ && !is_line_end(*at_);
}

void TextReader::skip_line() { at_ = std::find_if(at_, end_, is_line_end); }

void TextReader::end_line() {
  if (skip_spaces()) refuse("unexpected ", quote(word("")), " at the end of the line");
}

bool TextReader::accept(char symbol) {
  if (!skip_spaces() || *at_ != symbol) return false;
  ++at_;
  return true;
}

void TextReader::expect_more(std::string_view what) {
  if (!skip_spaces()) refuse(at_ == end_ ? "the file" : "the line", " ends before ", what);
}

std::string_view TextReader::word(std::string_view what) {
  expect_more(what);
  const char* begin = at_;
  at_ = std::find_if(at_, end_, ends_word);
  return {begin, static_cast<std::size_t>(at_ - begin)};
}

Index TextReader::integer(std::string_view what, Index least, Index most, char separator) {
  expect_more(what);
  Index value = 0;
  const auto [stop, error] = std::from_chars(without_plus(at_, end_), end_, value);
  if (error == std::errc::invalid_argument ||
      (stop != end_ && !ends_word(*stop) && *stop != separator)) {
    refuse(what, " is ", quote(word(what)), "; expected an integer");
  }
  if (error != std::errc{} || value < least || value > most) {
    refuse(what, " is ", quote({at_, static_cast<std::size_t>(stop - at_)}), ", out of the range ",
           least, " to ", most);
  }
  at_ = stop;
  return value;
}

double TextReader::real(std::string_view what) {
  expect_more(what);
  double value = 0;
  const auto [stop, error] = std::from_chars(without_plus(at_, end_), end_, value);
  if (error != std::errc{} || (stop != end_ && !ends_word(*stop)))
    return respelled(word(what), what);
  at_ = stop;
  return value;
}

double TextReader::respelled(std::string_view text, std::string_view what) const {
  std::string number(text);
  std::replace_if(
      number.begin(), number.end(), [](char c) { return c == 'd' || c == 'D'; }, 'e');
  // Fortran drops the letter before an exponent of three digits: 0.15-100.
  const std::size_t sign = number.find_last_of("+-");
  if (sign != std::string::npos && sign > 0 && sign + 4 == number.size() &&
      is_digit(number[sign - 1]) && number.find('.') < sign) {
    number.insert(sign, 1, 'e');
  }
  double value = 0;
  const char* end = number.data() + number.size();
  const auto [stop, error] = std::from_chars(without_plus(number.data(), end), end, value);
  if (stop != end) {
    refuse(what, " is ", quote(text), "; expected a number",
           text.find(',') == std::string_view::npos ? "" : " with a decimal point and no comma");
  }
  if (error != std::errc{} && !is_tiny(number))
    refuse(what, " ", quote(text), " is too large for float64");
  return value;
}

double TextReader::whole(std::string_view what) {
  const std::string_view text = word(what);
  const std::string_view digits = text.substr(text[0] == '+' || text[0] == '-' ? 1 : 0);
  if (digits.empty() || !std::all_of(digits.begin(), digits.end(), is_digit)) {
    refuse(what, " is ", quote(text), "; the banner promises integers");
  }
  at_ = text.data();
  return real(what);
}

Entries entries_without_values(const BlockMatrix& matrix, std::string_view format) {
  Entries entries = matrix.to_entries();
  if (std::any_of(entries.values.begin(), entries.values.end(),
                  [](double value) { return value != 1; })) {
    fail<FileError>(format,
                    " holds no values, and this matrix has some other than 1; write its pattern, "
                    "or choose a format with values");
  }
  in_row_order(entries, entries);
  return entries;
}

}  // namespace tilemul::io
