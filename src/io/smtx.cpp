// The Deep Learning Matrix Collection's format: "rows, cols, entries", row offsets, column indices.

#include <limits>

#include "io/formats.hpp"
#include "io/text.hpp"
#include "matrix/covering.hpp"

namespace tilemul {

Entries parse_smtx(io::TextReader& reader) {
  if (!reader.skip_blank()) reader.refuse_file("it is empty; expected 'rows, columns, entries'");
  const Index rows = reader.integer("the number of rows", 0, kMaxSide, ',');
  reader.accept(',');
  const Index cols = reader.integer("the number of columns", 0, kMaxSide, ',');
  reader.accept(',');
  const Index count = reader.integer("the number of entries", 0, std::numeric_limits<Index>::max());
  reader.end_line();

  std::vector<Index> offsets;
  while (std::ssize(offsets) <= rows) {
    if (!reader.skip_blank()) {
      reader.refuse_file("the header promises ", rows + 1, " row offsets, but the file holds ",
                         offsets.size());
    }
    const Index least = offsets.empty() ? 0 : offsets.back();
    offsets.push_back(reader.integer("the row offset", least, offsets.empty() ? 0 : count));
  }
  if (offsets.back() != count) {
    reader.refuse("the last row offset is ", offsets.back(), ", but the header promises ", count,
                  " entries");
  }
  reader.end_line();

  Entries entries{.shape = {rows, cols}};
  while (reader.skip_blank()) {
    entries.cols.push_back(
        static_cast<std::int32_t>(reader.integer("the column index", 0, cols - 1)));
  }
  if (std::ssize(entries.cols) != count) {
    reader.refuse_file("the header promises ", count, " entries, but the file holds ",
                       entries.cols.size());
  }
  entries.rows.reserve(count);
  for (std::int32_t row = 0; row < rows; ++row) entries.rows.resize(offsets[row + 1], row);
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
