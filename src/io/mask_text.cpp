// PopSparse's mask format: the numbers of block rows and columns, then a flag for each block.

#include <limits>

#include "io/formats.hpp"
#include "io/text.hpp"
#include "matrix/covering.hpp"

namespace tilemul {

Entries parse_mask(io::TextReader& reader) {
  const auto next = [&](std::string_view what, Index least, Index most) {
    reader.skip_blank();
    return reader.integer(what, least, most);
  };
  const Index rows = next("the number of block rows", 0, kMaxBlocksPerSide);
  const Index cols = next("the number of block columns", 0, kMaxBlocksPerSide);
  constexpr Index kLargest = std::numeric_limits<Index>::max();
  Entries blocks{.shape = {rows, cols}};
  Index flags = 0;
  for (; reader.skip_blank(); ++flags) {
    if (next("the flag", -kLargest, kLargest) == 0 || flags >= rows * cols) continue;
    blocks.rows.push_back(static_cast<std::int32_t>(flags / cols));
    blocks.cols.push_back(static_cast<std::int32_t>(flags % cols));
  }
  if (flags != rows * cols) {
    reader.refuse_file("the header promises ", rows * cols, " flags for a ", blocks.shape,
                       " mask, but the file holds ", flags);
  }
  return blocks;
}

void write_mask(std::ostream& stream, const BlockMatrix& matrix) {
  const Shape stored = matrix.pattern().block();
  const Shape block = matrix.is_transposed() ? stored.transposed() : stored;
  if (matrix.shape().rows % block.rows != 0 || matrix.shape().cols % block.cols != 0) {
    fail<FileError>("mask text cannot hold ragged edges: ", matrix.shape(), " in ", block,
                    " blocks");
  }
  if (!matrix.pattern().masks().empty()) {
    fail<FileError>(
        "mask text holds only whole blocks, and this pattern has partial ones; write its filled() "
        "pattern, or choose another format");
  }
  const Pattern pattern = covering_pattern(io::entries_without_values(matrix, "mask text"), block);
  const Shape grid = pattern.grid();
  stream << concat(grid.rows, " ", grid.cols, "\n");
  const std::vector<std::uint8_t> mask = pattern.to_mask();
  for (Index i = 0; i < std::ssize(mask); ++i) {
    io::write_number(stream, int{mask[i]}, (i + 1) % grid.cols == 0 ? '\n' : ' ');
  }
}

}  // namespace tilemul
