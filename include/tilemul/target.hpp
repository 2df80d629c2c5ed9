#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

enum class Isa : std::uint8_t { portable, avx2, avx512, avx512bf16, neon };

std::string_view name(Isa isa);
Isa parse_isa(std::string_view text);

/// The instruction sets that this build has and this CPU runs, the fastest last.
std::vector<Isa> available_isas();

/// What a plan is made for: plain data that a back end fills in.
struct Target {
  /// On a CPU, the most threads that a run may use.
  int tiles = 1;
  Isa isa = Isa::portable;
  int vector_bytes = 16;
  int vector_registers = 16;
  /// Data caches of one core.
  Index l1_bytes = Index{32} << 10;
  Index l2_bytes = Index{512} << 10;

  /// This machine. By default with OpenMP's number of threads, and with the instruction set that
  /// TILEMUL_ISA names or else the fastest.
  static Target cpu(std::optional<int> threads = {}, std::optional<Isa> isa = {});

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tilemul
