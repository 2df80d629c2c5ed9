#pragma once

#include <iosfwd>

#include "io/text.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// Unless `rounds` is true, an integer that float64 cannot hold is an error.
Entries parse_matrix_market(io::TextReader& reader, bool rounds);
Entries parse_smtx(io::TextReader& reader);
/// An entry for each stored block, in a matrix of the mask's own shape.
Entries parse_mask(io::TextReader& reader);

void write_matrix_market(std::ostream& stream, const BlockMatrix& matrix);
void write_smtx(std::ostream& stream, const BlockMatrix& matrix);
void write_mask(std::ostream& stream, const BlockMatrix& matrix);

}  // namespace tilemul
