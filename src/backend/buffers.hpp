#pragma once

// What every entry point asks of the caller's memory.

#include <string_view>

#include "tilemul/view.hpp"

namespace tilemul {

enum class Numbers : std::uint8_t { real, real_or_complex };

void check_readable(const ConstView& view, std::string_view argument,
                    Numbers numbers = Numbers::real);
/// Readable, and of this shape.
void check_shaped(const ConstView& view, const Dims& shape, std::string_view argument,
                  Numbers numbers = Numbers::real);
/// Of this shape, and with an address for each element.
void check_writable(const View& view, const Dims& shape, std::string_view argument,
                    Numbers numbers = Numbers::real);
void check_same_device(const View& out, std::string_view out_name, const ConstView& other,
                       std::string_view other_name);
/// On one device, and without a byte in common.
void check_apart(const View& out, std::string_view out_name, const ConstView& other,
                 std::string_view other_name);

}  // namespace tilemul
