#include <fstream>
#include <sstream>

#include "io/formats.hpp"
#include "io/safetensors.hpp"
#include "io/storage.hpp"
#include "matrix/covering.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "plan/block_choice.hpp"
#include "tilemul/io.hpp"

namespace tilemul {
namespace {

namespace fs = std::filesystem;

std::optional<TextFormat> format_of(const fs::path& path) {
  const std::string name = lowered(path.filename().string());
  if (name.ends_with(".mtx") || name.ends_with(".mm") || name.ends_with(".mm.rhs"))
    return TextFormat::matrix_market;
  if (name.ends_with(".smtx")) return TextFormat::smtx;
  if (name.ends_with(".txt")) return TextFormat::mask;
  return {};
}

// Matrix Market is often saved as .txt, and no mask starts as its banner does.
bool holds_mask(io::TextReader& reader, TextFormat format) {
  return format == TextFormat::mask && !(reader.skip_blank() && reader.rest().starts_with('%'));
}

BlockMatrix mask_of(io::TextReader& reader, std::string_view source, const ReadOptions& options) {
  const Entries blocks = io::explaining(
      "mask text has the numbers of block rows and columns and then a flag for each block, and is "
      "not a table of numbers",
      [&] { return parse_mask(reader); });
  if (!options.block) reader.refuse_file("mask text does not say its block; give one explicitly");
  const Shape block = *options.block;
  check_block(block);
  check_block_rows(source, blocks.shape.rows, std::ssize(blocks.rows));
  const Pattern flags = covering_pattern(blocks, {1, 1});
  return BlockMatrix::ones(
      Pattern::from_bsr({flags.indptr().begin(), flags.indptr().end()}, blocks.cols, block,
                        {blocks.shape.rows * block.rows, blocks.shape.cols * block.cols}),
      options.dtype.value_or(DType::float64));
}

Entries entries_of(io::TextReader& reader, TextFormat format, const ReadOptions& options) {
  Entries entries = format == TextFormat::smtx
                        ? parse_smtx(reader)
                        : parse_matrix_market(reader, options.dtype.has_value());
  in_row_order(entries, entries);
  return entries;
}

}  // namespace

void check_block_rows(std::string_view source, Index block_rows, Index entries) {
  // Enough block rows for kMaxSide rows in the largest block that choose_block() picks.
  constexpr Index kSpare = Index{1} << 25;
  constexpr Index kPerEntry = 16;
  if (block_rows <= kSpare || (block_rows - kSpare - 1) / kPerEntry < entries) return;
  fail<FileError>(source, ": it has ", block_rows, " block rows for ", entries,
                  " entries; the limit for a file is ", kSpare, ", and ", kPerEntry,
                  " more for each entry, so it needs a taller block");
}

BlockMatrix read(std::istream& stream, TextFormat format, std::string_view source,
                 const ReadOptions& options) {
  io::LineWindow window(stream, source, format != TextFormat::matrix_market);
  io::TextReader reader(window);
  if (holds_mask(reader, format)) return mask_of(reader, source, options);
  const Entries entries = entries_of(reader, format, options);
  const DType dtype =
      options.dtype.value_or(entries.imaginary ? DType::complex128 : DType::float64);
  if (entries.imaginary && !is_complex(dtype))
    fail<FileError>(source, ": it holds complex numbers, and ", dtype,
                    " would drop their imaginary parts");
  const auto [block, pattern] =
      options.block ? Choice{*options.block} : chosen_block(entries, {dtype, options.size});
  check_block_rows(source, checked_grid(entries.shape, block).rows, std::ssize(entries.rows));
  const Pattern covering = pattern ? *pattern : covering_pattern(entries, block);
  return filled(options.block ? covering : exact_pattern(covering, entries), entries, dtype);
}

Entries read_entries(std::istream& stream, TextFormat format, std::string_view source,
                     const ReadOptions& options) {
  io::LineWindow window(stream, source, format != TextFormat::matrix_market);
  io::TextReader reader(window);
  if (!holds_mask(reader, format)) return entries_of(reader, format, options);
  return io::entries_without_values(mask_of(reader, source, options), "mask text");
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
  const TextFormat format = format_of(path).value_or(TextFormat::matrix_market);
  const std::string source = path.string();
  if (lowered(path.extension().string()) == ".safetensors") {
    const BlockMatrix matrix = parse_safetensors(contents_of(path), source);
    const Shape block =
        matrix.is_transposed() ? matrix.pattern().block().transposed() : matrix.pattern().block();
    if (options.block.value_or(block) != block)
      fail<FileError>(source, ": it has ", block, " blocks, not ", *options.block);
    return options.dtype ? matrix.astype(*options.dtype) : matrix;
  }
  std::ifstream file = open_to_read(path);
  return read(file, format, source, options);
}

QuantizedMatrix read_quantized(const fs::path& path) {
  return parse_quantized(contents_of(path), path.string());
}

void write(const fs::path& path, const BlockMatrix& matrix) {
  const std::optional<TextFormat> format = format_of(path);
  if (!format) {
    fail<FileError>(path.string(), ": the extension is ", quote(path.extension().string()),
                    "; expected .mtx, .mm, .mm.rhs, .smtx or .txt");
  }
  replace_file(path, [&](std::ostream& file) { write(file, matrix, *format); });
}

}  // namespace tilemul
