#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

enum class Isa : std::uint8_t { portable, avx2, avx512, avx512bf16, amx, neon };

std::string_view name(Isa isa);
Isa parse_isa(std::string_view text);

/// The instruction sets that this build has and this CPU runs, the fastest last.
std::vector<Isa> available_isas();

/// A modelled processor, whose tiles have private memory and exchange data between phases. The
/// default rates are those of ipu_mk2().
struct Chip {
  std::string name = "model";
  /// By default there is no limit.
  std::optional<Index> tile_bytes{};
  double clock_hz = 1.85e9;
  /// Multiply-adds of one tile in a cycle. float64 has half the rate of float32.
  double float32_macs = 16;
  double half_macs = 64;
  /// What one tile receives in a cycle; `bus_tiles` neighbours pool theirs.
  double exchange_bytes_per_cycle = 4;
  int bus_tiles = 2;

  friend bool operator==(const Chip&, const Chip&) = default;
};

/// A CUDA device.
struct Gpu {
  int device = 0;
  std::string name{};
  /// 80 for compute capability 8.0.
  int capability = 0;
  int multiprocessors = 1;

  friend bool operator==(const Gpu&, const Gpu&) = default;
};

/// What a plan is made for: plain data that a back end fills in.
struct Target {
  /// On a CPU, the most threads that a run may use; on a GPU, its multiprocessors.
  int tiles = 1;
  Isa isa = Isa::portable;
  /// Whether a saved plan keeps `isa`, or takes that of the machine that loads it.
  bool insists_on_isa = false;
  int vector_bytes = 16;
  int vector_registers = 16;
  /// Data caches of one core.
  Index l1_bytes = Index{32} << 10;
  Index l2_bytes = Index{512} << 10;
  /// Makes it a model target: its plans are cut for the chip's tiles, and run on the CPU above.
  std::optional<Chip> chip{};
  /// Makes it a CUDA target: its plans are tuned for this device, and run on that of the operands.
  std::optional<Gpu> gpu{};

  /// This machine. By default with OpenMP's number of threads, and with the instruction set that
  /// TILEMUL_ISA names or else the fastest.
  static Target cpu(std::optional<int> threads = {}, std::optional<Isa> isa = {});
  /// By default the calling thread's current device. A DeviceError says what is missing.
  static Target cuda(std::optional<int> device = {});
  static Target model(int tiles, const Chip& chip = {});
  /// Graphcore's: 1,216 tiles of 256 KiB, and 1,472 of 624 KiB.
  static Target ipu_mk1();
  static Target ipu_mk2();

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tilemul
