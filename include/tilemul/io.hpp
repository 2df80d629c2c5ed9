#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string_view>

#include "tilemul/quantized.hpp"

namespace tilemul {

struct ReadOptions {
  /// A block that is named is stored whole. By default choose_block() picks one, and the pattern
  /// has exactly the file's entries. Mask text needs a block.
  std::optional<Shape> block{};
  /// By default float64, and then an integer that it cannot hold is an error, not rounded. For a
  /// complex file, complex128.
  std::optional<DType> dtype{};
  /// The free dimension to choose the block for.
  std::optional<Index> size{};
};

/// Matrix Market (.mtx), the Deep Learning Matrix Collection's (.smtx) and mask text (.txt). The
/// last two hold no values: reading gives ones, and writing refuses a matrix with any others.
enum class TextFormat : std::uint8_t { matrix_market, smtx, mask };

/// The extension names the format. With any other than .smtx, a Matrix Market banner does too.
/// A .safetensors file from Python keeps its own block and, unless one is named, its type.
BlockMatrix read(const std::filesystem::path& path, const ReadOptions& options = {});
/// A .safetensors file with an int8 matrix. Both readers need a build that found nlohmann/json.
QuantizedMatrix read_quantized(const std::filesystem::path& path);
/// The file appears whole or not at all.
void write(const std::filesystem::path& path, const BlockMatrix& matrix);

/// The same for text that is not in a plain file. Errors start with `source`, and give the line.
BlockMatrix read(std::istream& stream, TextFormat format, std::string_view source,
                 const ReadOptions& options = {});
BlockMatrix parse(std::string_view text, TextFormat format, std::string_view source,
                  const ReadOptions& options = {});
void write(std::ostream& stream, const BlockMatrix& matrix, TextFormat format);

/// What the text lists, by row and then by column, in memory that does not depend on its sides.
Entries read_entries(std::istream& stream, TextFormat format, std::string_view source,
                     const ReadOptions& options = {});

/// The readers' limit, by which a small file cannot ask for gigabytes: at most 2^25 block rows, and
/// 16 more for each entry. Beyond it, a FileError that starts with `source`.
void check_block_rows(std::string_view source, Index block_rows, Index entries);

}  // namespace tilemul
