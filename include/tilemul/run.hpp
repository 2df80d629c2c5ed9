#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "tilemul/view.hpp"

namespace tilemul {

/// What a product does as it writes its result: out = activation(alpha·product + beta·out + bias).
/// With beta = 0, out is never read.
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  /// For an M×N result, either [N] or [M, 1], of any type. Not for the sampled product.
  std::optional<ConstView> bias{};
  /// Not for the sampled product.
  Activation activation = Activation::none;
  /// Only for the sampled product: sums over the leading axes instead of keeping them.
  bool sum_batch = false;
  /// Overrides the planned output type for this run.
  std::optional<DType> out_dtype{};
};

/// A parallel loop. It must call body(0) … body(count − 1), in any order and on any threads, and
/// return when all calls have finished.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& body)>;

/// Allocates memory on a GPU. A run drops the pointer as soon as its work is queued. So the
/// allocator may reuse the memory only for later work on the run's stream, as those of PyTorch and
/// CuPy do.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

/// The memory, the threads and the stream that one run may use.
struct Context {
  /// Scratch memory, on the device of the operands. With at least workspace_bytes(size) here, a run
  /// allocates nothing. If it is empty, the run uses memory that the library keeps between runs.
  std::span<std::byte> workspace{};
  /// If set, the run uses this instead of OpenMP.
  ParallelFor parallel_for{};
  /// The cudaStream_t that work on a GPU is queued on; by default, CUDA's legacy stream.
  void* stream = nullptr;
  /// If set, a run on a GPU that has no workspace takes its scratch memory from here, instead of
  /// from the library's pool.
  Allocator allocator{};
};

}  // namespace tilemul
