#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// The instruction sets that the CPU's kernels are compiled for.
enum class Isa : std::uint8_t { portable, avx2, avx512, avx512bf16, amx, neon };

/// Convert an Isa to its name, and back. An unknown name is an error.
std::string_view name(Isa isa);
Isa parse_isa(std::string_view text);

/// The instruction sets that this build has and this CPU runs, the fastest last.
std::vector<Isa> available_isas();

/// A modelled processor, whose tiles have private memory and exchange data between phases. The
/// default rates are those of ipu_mk2().
struct Chip {
  std::string name = "model";
  /// The memory of one tile. By default there is no limit.
  std::optional<Index> tile_bytes{};
  double clock_hz = 1.85e9;
  /// The multiply-adds that one tile does in a cycle, in float32 and in the 16-bit types. float64
  /// runs at half the rate of float32.
  double float32_macs = 16;
  double half_macs = 64;
  /// The bytes that one tile can receive in a cycle.
  double exchange_bytes_per_cycle = 4;
  /// How many neighbouring tiles share a bus, and so pool that rate.
  int bus_tiles = 2;

  friend bool operator==(const Chip&, const Chip&) = default;
};

/// A CUDA device.
struct Gpu {
  int device = 0;
  std::string name{};
  /// The compute capability, written as 80 for 8.0.
  int capability = 0;
  int multiprocessors = 1;

  friend bool operator==(const Gpu&, const Gpu&) = default;
};

/// The machine that a plan is made for. It is plain data, which the static functions below fill in.
struct Target {
  /// On a CPU, the most threads that a run may use; on a GPU, its multiprocessors.
  int tiles = 1;
  /// The instruction set of the CPU's kernels.
  Isa isa = Isa::portable;
  /// If true, a saved plan keeps `isa`. If false, it takes that of the machine that loads it.
  bool insists_on_isa = false;
  /// The width and the number of the vector registers.
  int vector_bytes = 16;
  int vector_registers = 16;
  /// The sizes of one core's data caches.
  Index l1_bytes = Index{32} << 10;
  Index l2_bytes = Index{512} << 10;
  /// If set, this is a *model target*. Its plans divide the work among the chip's tiles, but run on
  /// the CPU that the fields above describe.
  std::optional<Chip> chip{};
  /// If set, this is a CUDA target. Its plans are tuned for this device, and run on the device that
  /// holds the operands.
  std::optional<Gpu> gpu{};

  /// This machine's CPU. `threads` defaults to OpenMP's number. `isa` defaults to the one that the
  /// environment variable TILEMUL_ISA names, or else to the fastest.
  static Target cpu(std::optional<int> threads = {}, std::optional<Isa> isa = {});
  /// A CUDA device, by default the calling thread's current one. If it cannot be used, a
  /// DeviceError says why.
  static Target cuda(std::optional<int> device = {});
  /// A modelled chip with this many tiles.
  static Target model(int tiles, const Chip& chip = {});
  /// Models of Graphcore's IPUs. The Mk1 has 1,216 tiles of 256 KiB, and the Mk2 has 1,472 of 624
  /// KiB.
  static Target ipu_mk1();
  static Target ipu_mk2();

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tilemul
