#include "io/text.hpp"

#include <algorithm>
#include <cmath>

#include "io/doubles.hpp"
#include "matrix/covering.hpp"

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

std::string in_c_spelling(std::string_view text) {
  std::string number(text);
  std::ranges::replace_if(
      number, [](char c) { return c == 'd' || c == 'D'; }, 'e');
  // Fortran drops the letter before an exponent of three digits: 0.15-100.
  const std::size_t sign = number.find_last_of("+-");
  if (sign != std::string::npos && sign > 0 && sign + 4 == number.size() &&
      is_digit(number[sign - 1]) && number.find('.') < sign) {
    number.insert(sign, 1, 'e');
  }
  return number;
}

// A number's exact magnitude, as digits × 10^exponent. The digits have no zero at either end.
struct Decimal {
  std::string digits;
  Index exponent = 0;

  friend bool operator==(const Decimal&, const Decimal&) = default;
};

// Returns nothing if the text is not a finite number.
std::optional<Decimal> decimal_of(std::string_view text) {
  const std::string number = in_c_spelling(text);
  const char* const end = number.data() + number.size();
  const char* at = number.data() + (number.starts_with('+') || number.starts_with('-') ? 1 : 0);
  const char* const point = std::find_if_not(at, end, is_digit);
  Decimal decimal{{at, point}};
  at = point;
  if (at != end && *at == '.') {
    at = std::find_if_not(point + 1, end, is_digit);
    decimal.digits.append(point + 1, at);
    decimal.exponent = point + 1 - at;
  }
  if (decimal.digits.empty()) return {};
  if (at != end) {
    if (*at != 'e' && *at != 'E') return {};
    int exponent = 0;
    const auto [stop, error] = std::from_chars(without_plus(at + 1, end), end, exponent);
    if (error == std::errc::invalid_argument || stop != end) return {};
    constexpr Index kBeyondAny = Index{1} << 40;
    decimal.exponent += error == std::errc{} ? exponent : at[1] == '-' ? -kBeyondAny : kBeyondAny;
  }
  const std::size_t first = decimal.digits.find_first_not_of('0');
  if (first == std::string::npos) return Decimal{};
  const std::size_t last = decimal.digits.find_last_not_of('0');
  return Decimal{decimal.digits.substr(first, last + 1 - first),
                 decimal.exponent + static_cast<Index>(decimal.digits.size() - 1 - last)};
}

bool is_whole(std::string_view text) {
  const std::optional<Decimal> decimal = decimal_of(text);
  return decimal && decimal->exponent >= 0;
}

// Whether `value`, the double nearest to the whole number `text`, equals it.
bool is_exact(double value, std::string_view text) {
  if (std::abs(value) < 0x1p53) return true;
  // The largest double has 309 digits.
  std::array<char, 320> digits{};
  const char* const end = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                                        std::chars_format::fixed, 0)
                              .ptr;
  return decimal_of({digits.data(), end}) == decimal_of(text);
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
  auto [stop, error] = std::from_chars(without_plus(at_, end_), end_, value);
  const auto ends_number = [&](char c) { return ends_word(c) || c == separator; };
  if (error == std::errc::invalid_argument || (stop != end_ && !ends_number(*stop))) {
    stop = std::find_if(at_, end_, ends_number);
    const std::string_view text(at_, stop);
    if (!is_whole(text)) refuse(what, " is ", quote(word(what)), "; expected an integer");
    const double number = respelled(text, what);
    const bool fits = std::abs(number) < 0x1p53;
    value = fits ? static_cast<Index>(number) : 0;
    error = fits ? std::errc{} : std::errc::result_out_of_range;
  }
  if (error != std::errc{} || value < least || value > most) {
    refuse(what, " is ", quote({at_, stop}), ", out of the range ", least, " to ", most);
  }
  at_ = stop;
  return value;
}

double TextReader::real(std::string_view what) {
  expect_more(what);
  double value = 0;
  const auto [stop, error] = parse_double(without_plus(at_, end_), end_, value);
  if (error != std::errc{} || (stop != end_ && !ends_word(*stop)))
    return respelled(word(what), what);
  at_ = stop;
  return value;
}

double TextReader::respelled(std::string_view text, std::string_view what) const {
  const std::string number = in_c_spelling(text);
  double value = 0;
  const char* end = number.data() + number.size();
  const auto [stop, error] = parse_double(without_plus(number.data(), end), end, value);
  if (stop != end) {
    refuse(what, " is ", quote(text), "; expected a number",
           text.find(',') == std::string_view::npos ? "" : " with a decimal point and no comma");
  }
  if (error == std::errc{}) return value;
  const Decimal decimal = decimal_of(text).value_or(Decimal{});
  if (decimal.exponent + std::ssize(decimal.digits) > 0)
    refuse(what, " ", quote(text), " is too large for float64");
  return 0;
}

double TextReader::whole(std::string_view what, bool rounds) {
  const std::string_view text = word(what);
  const std::string_view digits = text.substr(text[0] == '-' ? 1 : 0);
  const bool is_plain = !digits.empty() && std::ranges::all_of(digits, is_digit);
  if (!is_plain && !is_whole(text)) {
    refuse(what, " is ", quote(text), "; the banner promises integers");
  }
  at_ = text.data();
  const double value = real(what);
  if (!rounds && !is_exact(value, text)) {
    refuse("float64 cannot hold the integer ", quote(text), "; name a dtype to round it");
  }
  return value;
}

Entries entries_without_values(const BlockMatrix& matrix, std::string_view format) {
  Entries entries = matrix.to_entries();
  if (std::ranges::any_of(entries.values, [](double value) { return value != 1; }) ||
      (entries.imaginary &&
       std::ranges::any_of(*entries.imaginary, [](double part) { return part != 0; }))) {
    fail<FileError>(format,
                    " holds no values, and this matrix has some other than 1; write its pattern, "
                    "or choose a format with values");
  }
  in_row_order(entries, entries);
  return entries;
}

}  // namespace tilemul::io
