#pragma once

#include <cstdint>

namespace tilemul::cpu {

/// What a CPU can do, in any mix.
using Features = std::uint32_t;
/// With FMA and F16C.
inline constexpr Features kAvx2 = 1U << 0U;
/// F, BW, DQ and VL.
inline constexpr Features kAvx512 = 1U << 1U;
inline constexpr Features kAvx512Bf16 = 1U << 2U;
inline constexpr Features kAmxBf16 = 1U << 3U;
inline constexpr Features kNeon = 1U << 4U;
/// Dot products of four bytes.
inline constexpr Features kAvx512Vnni = 1U << 5U;
inline constexpr Features kAvxVnni = 1U << 6U;
inline constexpr Features kNeonDot = 1U << 7U;
inline constexpr Features kAmxInt8 = 1U << 8U;
/// No instruction: Intel's servers, whose cores reach the L3 cache and each other through a mesh.
inline constexpr Features kMesh = 1U << 9U;

Features detect_features();

/// Linux lends them to a process on request, unless one of its signal stacks is too small to save
/// them. From then on it refuses such stacks.
bool request_matrix_registers();

}  // namespace tilemul::cpu
