#include <algorithm>
#include <functional>
#include <limits>

#include "io/doubles.hpp"
#include "io/formats.hpp"
#include "io/text.hpp"
#include "support/pages.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

using io::TextReader;

enum class Field { real, complex, integer, pattern };
enum class Symmetry { general, symmetric, skew, hermitian };

struct Header {
  bool is_vector = false;
  bool is_array = false;
  Field field = Field::real;
  Symmetry symmetry = Symmetry::general;
  Shape shape;
  Index count = 0;
  Index size_line = 0;
  bool rounds = false;

  [[nodiscard]] Entries no_entries() const {
    Entries entries{.shape = shape, .exact_sums = field == Field::integer && !rounds};
    if (field == Field::complex) entries.imaginary.emplace();
    return entries;
  }

  // A hint for error messages. If the size line is missing, the file's first entry is mistaken for
  // it.
  [[nodiscard]] std::string doubt() const {
    return concat("is the size line missing or wrong? Line ", size_line, " was read as '",
                  is_vector ? "rows" : "rows columns", is_array ? "'" : " entries'");
  }
};

std::string one_of(TextReader& reader, std::string_view what,
                   std::initializer_list<std::string_view> choices) {
  const std::string_view word = reader.word(what);
  std::string lower = lowered(word);
  if (std::ranges::find(choices, lower) != choices.end()) return lower;
  reader.refuse(what, " is ", quote(word), "; expected ", joined(choices));
}

Header read_banner(TextReader& reader) {
  if (!reader.skip_blank()) reader.refuse_file("it is empty; expected a %%MatrixMarket banner");
  const std::string_view tag = reader.word("the banner");
  if (lowered(tag) != "%%matrixmarket" && lowered(tag) != "%matrixmarket") {
    reader.refuse("it starts with ", quote(tag), "; expected a %%MatrixMarket banner");
  }
  Header header;
  header.is_vector = one_of(reader, "the banner's object", {"matrix", "vector"}) == "vector";
  header.is_array = one_of(reader, "the banner's format", {"coordinate", "array"}) == "array";
  const std::string field =
      one_of(reader, "the banner's field",
             {"real", "double", "complex", "integer", "unsigned-integer", "pattern"});
  const std::string symmetry = one_of(reader, "the banner's symmetry",
                                      {"general", "symmetric", "skew-symmetric", "hermitian"});
  reader.end_line();

  if (field.ends_with("integer")) header.field = Field::integer;
  if (field == "pattern") header.field = Field::pattern;
  if (field == "complex") header.field = Field::complex;
  if (symmetry == "symmetric") header.symmetry = Symmetry::symmetric;
  if (symmetry == "skew-symmetric") header.symmetry = Symmetry::skew;
  if (symmetry == "hermitian") header.symmetry = Symmetry::hermitian;
  if (header.is_vector && symmetry != "general") reader.refuse("a vector cannot be ", symmetry);
  if (header.is_array && field == "pattern")
    reader.refuse("an array cannot have the field pattern");
  return header;
}

bool next_data_line(TextReader& reader) {
  while (reader.skip_blank()) {
    if (!reader.accept('%')) return true;
    reader.skip_line();
  }
  return false;
}

void end_data_line(TextReader& reader) {
  if (reader.accept('%')) reader.skip_line();
  reader.end_line();
}

void read_sizes(TextReader& reader, Header& header) {
  const Index rows = reader.integer("the number of rows", 0, kMaxSide);
  const Index cols = header.is_vector ? 1 : reader.integer("the number of columns", 0, kMaxSide);
  header.shape = {rows, cols};
  if (header.symmetry != Symmetry::general && rows != cols) {
    reader.refuse("a symmetric matrix must be square, not ", header.shape);
  }
  if (!header.is_array) {
    header.count = reader.integer("the number of entries", 0, std::numeric_limits<Index>::max());
  } else if (header.symmetry == Symmetry::general) {
    header.count = rows * cols;
  } else {
    header.count = rows * (header.symmetry == Symmetry::skew ? rows - 1 : rows + 1) / 2;
  }
  end_data_line(reader);
}

std::int32_t read_index(TextReader& reader, const Header& header, std::string_view what,
                        Index most) {
  const Index index = reader.integer(what, -kMaxSide, kMaxSide);
  if (index < 1) reader.refuse(what, " is ", index, ", but Matrix Market counts from 1");
  if (index > most) {
    reader.refuse(what, " is ", index, ", out of the range 1 to ", most, "; ", header.doubt());
  }
  return static_cast<std::int32_t>(index - 1);
}

double read_value(TextReader& reader, const Header& header) {
  if (header.field == Field::pattern) return 1;
  return header.field == Field::integer ? reader.whole("the value", header.rounds)
                                        : reader.real("the value");
}

inline void add(Entries& entries, Index row, Index col, double value) {
  entries.rows.push_back(static_cast<std::int32_t>(row));
  entries.cols.push_back(static_cast<std::int32_t>(col));
  entries.values.push_back(value);
}

// Skips spaces, and reads a plain index from 1 to `most`. Returns it counted from 0, or −1 for
// anything else. The text must end in a line feed.
Index usual_index(const char*& at, Index most) {
  while (*at == ' ') ++at;
  const char* const begin = at;
  std::uint64_t index = 0;
  for (; static_cast<unsigned char>(*at - '0') < 10; ++at) index = 10 * index + (*at - '0');
  return at - begin <= 10 && static_cast<Index>(index) <= most ? static_cast<Index>(index) - 1 : -1;
}

// Skips at least one space, and reads a plain number. Returns false for anything else.
inline bool usual_number(const char*& at, const char* end, double& value) {
  if (*at != ' ') return false;
  while (*at == ' ') ++at;
  const auto [stop, error] = io::parse_double(at, end, value);
  at = stop;
  return error == std::errc{};
}

// A fast path for the usual line: two indices and a plain value. Returns the start of the first
// other line, which the general reader then handles, along with any error.
const char* read_usual_lines(const char* line, const char* end, const Header& header,
                             Entries& entries) {
  while (line < end) {
    const char* at = line;
    const Index row = usual_index(at, header.shape.rows);
    const Index col = usual_index(at, header.shape.cols);
    if (row < 0 || col < 0) break;
    double value = 1;
    double imaginary = 0;
    if (header.field != Field::pattern && !usual_number(at, end, value)) break;
    if (entries.imaginary && !usual_number(at, end, imaginary)) break;
    if (*at == '\r') ++at;
    if (*at != '\n') break;
    add(entries, row, col, value);
    if (entries.imaginary) entries.imaginary->push_back(imaginary);
    line = at + 1;
  }
  return line;
}

// In the array format, a line has a value but no indices.
void read_lines(TextReader& reader, const Header& header, Entries& entries) {
  const char* const whole_lines_end = reader.place() + (reader.rest().rfind('\n') + 1);
  const bool is_usual = !header.is_array && !header.is_vector && header.field != Field::integer;
  while (reader.skip_blank()) {
    if (is_usual)
      reader.skip_to(read_usual_lines(reader.place(), whole_lines_end, header, entries));
    if (!next_data_line(reader)) return;
    if (!header.is_array) {
      entries.rows.push_back(read_index(reader, header, "the row index", header.shape.rows));
      entries.cols.push_back(
          header.is_vector ? 0 : read_index(reader, header, "the column index", header.shape.cols));
    }
    entries.values.push_back(read_value(reader, header));
    if (entries.imaginary) entries.imaginary->push_back(reader.real("the imaginary part"));
    end_data_line(reader);
  }
}

// Each thread parses a piece of the window. take(entries) then gets the pieces in order, while they
// are still in the cache.
template <class Take>
void read_body(TextReader& reader, const Header& header, const Take& take) {
  struct alignas(64) Piece {
    TextReader reader;
    Entries entries;
  };
  std::vector<Piece> all(available_threads(), {reader, header.no_entries()});
  Index found = 0;
  bool has_more = reader.skip_blank();
  while (has_more) {
    const Index bytes = std::ssize(reader.rest());
    const int threads = threads_for(bytes);
    const auto pieces = std::span(all).first(threads);
    for (Piece& piece : pieces) piece.reader = reader.take_lines(ceil_div(bytes, threads));
    run_and_rethrow(threads, [&](int number) {
      read_lines(pieces[number].reader, header, pieces[number].entries);
    });
    const auto hand_over = [&](Piece& piece) {
      found += std::ssize(piece.entries.values);
      if (found <= header.count) take(piece.entries);
      piece.entries.rows.clear();
      piece.entries.cols.clear();
      piece.entries.values.clear();
      if (piece.entries.imaginary) piece.entries.imaginary->clear();
    };
    // The calling thread reads the next window while another hands over the pieces.
    const int last = std::min(threads - 1, 1);
    run_and_rethrow(last + 1, [&](int number) {
      if (number == 0) has_more = reader.skip_blank();
      if (number == last) std::ranges::for_each(pieces, hand_over);
    });
  }
  if (found != header.count) {
    reader.refuse_file("the header promises ", header.count, " entries, but the file holds ", found,
                       "; ", found < header.count ? "is it cut short, or " : "", header.doubt());
  }
}

void read_coordinates(TextReader& reader, const Header& header, Entries& entries) {
  const Index copies = header.symmetry == Symmetry::general ? 1 : 2;
  const auto append = [&](auto& all, const auto& more) {
    // The header's count may be false, so reserve only about sixteen times the entries read so far.
    Index room = header.count;
    while (room / 16 > std::ssize(all) + std::ssize(more)) room /= 16;
    if (room * copies > static_cast<Index>(all.capacity()))
      reserve_in_huge_pages(all, room * copies);
    all.insert(all.end(), more.begin(), more.end());
  };
  read_body(reader, header, [&](const Entries& piece) {
    append(entries.rows, piece.rows);
    append(entries.cols, piece.cols);
    append(entries.values, piece.values);
    if (entries.imaginary && piece.imaginary) append(*entries.imaginary, *piece.imaginary);
  });
}

// The array format lists column after column, and only the lower triangle of a symmetric matrix.
// Its zeros do not become entries.
void read_array(TextReader& reader, const Header& header, Entries& entries) {
  const auto top_of = [&](Index col) -> Index {
    if (header.symmetry == Symmetry::general) return 0;
    return header.symmetry == Symmetry::skew ? col + 1 : col;
  };
  Index col = 0;
  Index row = top_of(0);
  read_body(reader, header, [&](const Entries& piece) {
    for (std::size_t i = 0; i < piece.values.size(); ++i) {
      const double imaginary = piece.imaginary ? (*piece.imaginary)[i] : 0;
      if (piece.values[i] != 0 || imaginary != 0) {
        add(entries, row, col, piece.values[i]);
        if (entries.imaginary) entries.imaginary->push_back(imaginary);
      }
      if (++row == header.shape.rows) row = top_of(++col);
    }
  });
}

// Mirroring a file that lists an element on both sides would silently double it.
void refuse_mirrored_pairs(const TextReader& reader, const Entries& entries) {
  const auto has_any = [&](const auto& compare) {
    return !std::equal(entries.rows.begin(), entries.rows.end(), entries.cols.begin(),
                       std::not_fn(compare));
  };
  if (!has_any(std::less{}) || !has_any(std::greater{})) return;
  std::vector<std::pair<Index, Index>> upper;
  for (std::size_t i = 0; i < entries.rows.size(); ++i) {
    if (entries.rows[i] < entries.cols[i]) upper.emplace_back(entries.rows[i], entries.cols[i]);
  }
  std::ranges::sort(upper);
  for (std::size_t i = 0; i < entries.rows.size(); ++i) {
    const std::pair<Index, Index> mirrored{entries.cols[i], entries.rows[i]};
    if (std::ranges::binary_search(upper, mirrored)) {
      reader.refuse_file("the banner declares a symmetry, but both (", mirrored.first + 1, ", ",
                         mirrored.second + 1,
                         ") and its mirror image are listed; keep one triangle, ",
                         "or declare the matrix general");
    }
  }
}

void mirror(Entries& entries, Symmetry symmetry) {
  const double sign = symmetry == Symmetry::skew ? -1 : 1;
  const double imaginary_sign = symmetry == Symmetry::symmetric ? 1 : -1;
  for (std::size_t i = 0, count = entries.rows.size(); i < count; ++i) {
    if (entries.rows[i] == entries.cols[i]) continue;
    add(entries, entries.cols[i], entries.rows[i], sign * entries.values[i]);
    if (entries.imaginary) entries.imaginary->push_back(imaginary_sign * (*entries.imaginary)[i]);
  }
}

}  // namespace

Entries parse_matrix_market(io::TextReader& reader, bool rounds) {
  Header header = read_banner(reader);
  header.rounds = rounds;
  if (!next_data_line(reader)) reader.refuse("the file ends before the size line");
  header.size_line = reader.line();
  io::explaining(header.doubt(), [&] { read_sizes(reader, header); });
  Entries entries = header.no_entries();
  (header.is_array ? read_array : read_coordinates)(reader, header, entries);
  if (header.symmetry != Symmetry::general) {
    refuse_mirrored_pairs(reader, entries);
    mirror(entries, header.symmetry);
  }
  return entries;
}

void write_matrix_market(std::ostream& stream, const BlockMatrix& matrix) {
  const Entries entries = matrix.to_entries();
  stream << "%%MatrixMarket matrix coordinate " << (entries.imaginary ? "complex" : "real")
         << " general\n";
  io::write_number(stream, entries.shape.rows, ' ');
  io::write_number(stream, entries.shape.cols, ' ');
  io::write_number(stream, entries.values.size(), '\n');
  for (std::size_t i = 0; i < entries.values.size(); ++i) {
    io::write_number(stream, entries.rows[i] + 1, ' ');
    io::write_number(stream, entries.cols[i] + 1, ' ');
    io::write_number(stream, entries.values[i], entries.imaginary ? ' ' : '\n');
    if (entries.imaginary) io::write_number(stream, (*entries.imaginary)[i], '\n');
  }
}

}  // namespace tilemul
