#pragma once

#include <iosfwd>

#include "io/text.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul {

Entries parse_matrix_market(io::TextReader& reader);
Entries parse_smtx(io::TextReader& reader);
Pattern parse_mask(io::TextReader& reader, Shape block);

void write_matrix_market(std::ostream& stream, const BlockMatrix& matrix);
void write_smtx(std::ostream& stream, const BlockMatrix& matrix);
void write_mask(std::ostream& stream, const BlockMatrix& matrix);

}  // namespace tilemul
