// The Deep Learning Matrix Collection's format: "rows, cols, entries", row offsets, column indices.

#include <limits>

#include "io/formats.hpp"
#include "io/text.hpp"
#include "matrix/covering.hpp"

namespace tilemul {

Entries parse_smtx(io::TextReader& reader) {
  if (!reader.skip_blank()) reader.refuse_file("it is empty; expected 'rows, columns, entries'");
  Index rows = 0;
  Index cols = 0;
  Index count = 0;
  io::explaining("is the size line, 'rows, columns, entries', missing?", [&] {
    rows = reader.integer("the number of rows", 0, kMaxSide, ',');
    reader.accept(',');
    cols = reader.integer("the number of columns", 0, kMaxSide, ',');
    reader.accept(',');
    count = reader.integer("the number of entries", 0, std::numeric_limits<Index>::max());
    reader.end_line();
  });

  // Empty rows are not listed: a tiny compressed file can hold the offsets of a huge number of
  // them.
  std::vector<std::pair<std::int32_t, Index>> ends_of_rows;
  Index offset = 0;
  for (Index row = -1; row < rows; ++row) {
    if (!reader.skip_blank()) {
      reader.refuse_file("the header promises ", rows + 1, " row offsets, but the file holds ",
                         row + 1);
    }
    const Index end = reader.integer("the row offset", offset, row < 0 ? 0 : count);
    if (end > offset) ends_of_rows.emplace_back(row, end);
    offset = end;
  }
  if (offset != count) {
    reader.refuse("the last row offset is ", offset, ", but the header promises ", count,
                  " entries");
  }
  reader.end_line();

  Entries entries{.shape = {rows, cols}};
  Index found = 0;
  for (; reader.skip_blank(); ++found) {
    const Index col = reader.integer("the column index", 0, cols - 1);
    if (found < count) entries.cols.push_back(static_cast<std::int32_t>(col));
  }
  if (found != count) {
    reader.refuse_file("the header promises ", count, " entries, but the file holds ", found);
  }
  entries.rows.reserve(count);
  for (const auto& [row, end] : ends_of_rows) entries.rows.resize(end, row);
  entries.values.assign(count, 1.0);
  return entries;
}

void write_smtx(std::ostream& stream, const BlockMatrix& matrix) {
  const Pattern elements = covering_pattern(io::entries_without_values(matrix, ".smtx"), {1, 1});
  stream << concat(elements.shape().rows, ", ", elements.shape().cols, ", ", elements.num_blocks(),
                   "\n");
  for (const Index offset : elements.indptr()) io::write_number(stream, offset, ' ');
  stream << '\n';
  for (const std::int32_t column : elements.indices()) io::write_number(stream, column, ' ');
  stream << '\n';
}

}  // namespace tilemul
