#pragma once

#include <cstdint>

namespace tilemul::cpu {

/// A set of CPU features, one bit for each.
using Features = std::uint32_t;
/// With FMA and F16C.
inline constexpr Features kAvx2 = 1U << 0U;
/// F, BW, DQ and VL.
inline constexpr Features kAvx512 = 1U << 1U;
inline constexpr Features kAvx512Bf16 = 1U << 2U;
inline constexpr Features kAmxBf16 = 1U << 3U;
inline constexpr Features kNeon = 1U << 4U;
/// The next four are instructions for dot products of four bytes.
inline constexpr Features kAvx512Vnni = 1U << 5U;
inline constexpr Features kAvxVnni = 1U << 6U;
inline constexpr Features kNeonDot = 1U << 7U;
inline constexpr Features kAmxInt8 = 1U << 8U;
/// Not an instruction set: marks Intel's server CPUs, whose cores reach the L3 cache and each other
/// through a mesh.
inline constexpr Features kMesh = 1U << 9U;

Features detect_features();

/// Asks Linux for permission to use AMX. Linux refuses if a signal stack of the process is too
/// small to save the registers. Once it has agreed, it rejects such small stacks.
bool request_matrix_registers();

}  // namespace tilemul::cpu
