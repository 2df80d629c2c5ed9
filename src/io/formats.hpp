#pragma once

#include <iosfwd>
#include <string_view>

#include "tilemul/block_matrix.hpp"

namespace tilemul {

Entries parse_matrix_market(std::string_view text, std::string_view source);
Entries parse_smtx(std::string_view text, std::string_view source);
Pattern parse_mask(std::string_view text, std::string_view source, Shape block);

void write_matrix_market(std::ostream& stream, const BlockMatrix& matrix);
void write_smtx(std::ostream& stream, const BlockMatrix& matrix);
void write_mask(std::ostream& stream, const BlockMatrix& matrix);

}  // namespace tilemul
