#pragma once

// The checks that every entry point makes on the caller's buffers.

#include <string_view>

#include "tilemul/view.hpp"

namespace tilemul {

enum class Numbers : std::uint8_t { real, real_or_complex };

void check_readable(const ConstView& view, std::string_view argument,
                    Numbers numbers = Numbers::real);
/// Checks that the view is readable, and has this shape.
void check_shaped(const ConstView& view, const Dims& shape, std::string_view argument,
                  Numbers numbers = Numbers::real);
/// As check_shaped(), and also refuses a view in which two elements share an address.
void check_writable(const View& view, const Dims& shape, std::string_view argument,
                    Numbers numbers = Numbers::real);
void check_same_device(const View& out, std::string_view out_name, const ConstView& other,
                       std::string_view other_name);
/// Checks that the views are on one device, and share no byte.
void check_apart(const View& out, std::string_view out_name, const ConstView& other,
                 std::string_view other_name);

}  // namespace tilemul
