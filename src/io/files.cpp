#include <fstream>
#include <sstream>

#include "io/formats.hpp"
#include "io/storage.hpp"
#include "matrix/covering.hpp"
#include "matrix/entry_order.hpp"
#include "matrix/support.hpp"
#include "plan/block_choice.hpp"
#include "tilemul/io.hpp"

namespace tilemul {
namespace {

namespace fs = std::filesystem;

TextFormat format_of(const fs::path& path) {
  const std::string extension = lowered(path.extension().string());
  if (extension == ".mtx") return TextFormat::matrix_market;
  if (extension == ".smtx") return TextFormat::smtx;
  if (extension == ".txt") return TextFormat::mask;
  fail<FileError>(path.string(), ": the extension is ", quote(extension),
                  "; expected .mtx, .smtx or .txt");
}

}  // namespace

BlockMatrix read(std::istream& stream, TextFormat format, std::string_view source,
                 const ReadOptions& options) {
  io::LineWindow window(stream, source);
  io::TextReader reader(window);
  if (format == TextFormat::mask) {
    if (!options.block)
      fail<FileError>(source, ": mask text does not say its block; give one explicitly");
    return BlockMatrix::ones(parse_mask(reader, *options.block), options.dtype);
  }
  Entries entries = (format == TextFormat::smtx ? parse_smtx : parse_matrix_market)(reader);
  in_row_order(entries, entries);
  const Pattern pattern = options.block ? covering_pattern(entries, *options.block)
                                        : chosen_pattern(entries, {options.dtype, options.size});
  return filled(pattern, entries, options.dtype);
}

BlockMatrix parse(std::string_view text, TextFormat format, std::string_view source,
                  const ReadOptions& options) {
  std::istringstream stream{std::string(text)};
  return read(stream, format, source, options);
}

void write(std::ostream& stream, const BlockMatrix& matrix, TextFormat format) {
  constexpr std::array kWriters{write_matrix_market, write_smtx, write_mask};
  kWriters.at(static_cast<std::size_t>(format))(stream, matrix);
}

BlockMatrix read(const fs::path& path, const ReadOptions& options) {
  const TextFormat format = format_of(path);
  const std::string source = path.string();
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_by_errno(source, "read");
  return read(file, format, source, options);
}

void write(const fs::path& path, const BlockMatrix& matrix) {
  const TextFormat format = format_of(path);
  replace_file(path, [&](std::ostream& file) { write(file, matrix, format); });
}

}  // namespace tilemul
