#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string_view>

#include "tilemul/quantized.hpp"

namespace tilemul {

/// How a file becomes a matrix.
struct ReadOptions {
  /// The block shape. If it is given, the blocks are stored whole. If not, choose_block() picks
  /// one, and the pattern has exactly the file's entries. Mask text needs it to be given.
  std::optional<Shape> block{};
  /// The type of the values. The default is float64, or complex128 for a complex file. If no type
  /// is given, an integer that float64 cannot hold is an error, and is not rounded.
  std::optional<DType> dtype{};
  /// The free dimension that the block is chosen for, as in Workload.
  std::optional<Index> size{};
};

/// The text formats: Matrix Market (.mtx), that of the Deep Learning Matrix Collection (.smtx), and
/// mask text (.txt). The last two hold no values. Reading them gives ones, and writing a matrix
/// with any other value is an error.
enum class TextFormat : std::uint8_t { matrix_market, smtx, mask };

/// Reads a matrix in the format that the file's extension names. A .txt file with a Matrix Market
/// banner is read as Matrix Market, and so is any file with an unknown extension.
///
/// It also reads the .safetensors files that Python writes. These keep their own block, and their
/// own type unless `options` gives one.
BlockMatrix read(const std::filesystem::path& path, const ReadOptions& options = {});
/// Reads an int8 matrix from a .safetensors file. Here and in read(), that format needs a build
/// that found nlohmann/json.
QuantizedMatrix read_quantized(const std::filesystem::path& path);
/// Writes a matrix in the text format that the extension names. The file appears whole or not at
/// all.
void write(const std::filesystem::path& path, const BlockMatrix& matrix);

/// These two read text from a stream or a string. Error messages start with `source`, and give the
/// line.
BlockMatrix read(std::istream& stream, TextFormat format, std::string_view source,
                 const ReadOptions& options = {});
BlockMatrix parse(std::string_view text, TextFormat format, std::string_view source,
                  const ReadOptions& options = {});
/// Writes a matrix to a stream as text.
void write(std::ostream& stream, const BlockMatrix& matrix, TextFormat format);

/// Reads the entries that the text lists, sorted by row and then by column. The memory that this
/// takes does not depend on the matrix's shape.
Entries read_entries(std::istream& stream, TextFormat format, std::string_view source,
                     const ReadOptions& options = {});

/// Applies the readers' limit, which stops a small file from asking for gigabytes: at most 2^25
/// block rows, and 16 more for each entry. Beyond that it throws a FileError that starts with
/// `source`.
void check_block_rows(std::string_view source, Index block_rows, Index entries);

}  // namespace tilemul
