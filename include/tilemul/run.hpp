#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "tilemul/view.hpp"

namespace tilemul {

/// The store: out = activation(alpha·product + beta·out + bias). With beta = 0, out is never read.
struct Epilogue {
  double alpha = 1;
  double beta = 0;
  /// [N] or [M, 1] for an M×N result, of any type. Not for the sampled product.
  std::optional<ConstView> bias{};
  /// Not for the sampled product.
  Activation activation = Activation::none;
  /// Only for the sampled product: sums over the leading axes instead of keeping them.
  bool sum_batch = false;
  /// Takes the place of the planned output type for this run.
  std::optional<DType> out_dtype{};
};

/// Calls body(0) … body(count − 1), in any order and on any threads, and returns when all have.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& body)>;

/// Gives memory on a GPU. The pointer is dropped as soon as the work is queued, so the memory may
/// then be reused only in the order of the run's stream, as PyTorch's and CuPy's allocators do.
using Allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

/// The means that one run may use.
struct Context {
  /// With at least workspace_bytes(size) here, a run allocates nothing. If it is empty, the run
  /// uses memory that is kept for the next one. It lies where the operands do.
  std::span<std::byte> workspace{};
  /// Takes the place of OpenMP.
  ParallelFor parallel_for{};
  /// The cudaStream_t that work on a GPU is queued on; by default, CUDA's legacy stream.
  void* stream = nullptr;
  /// On a GPU and without a workspace, takes the place of the library's pool of scratch memory.
  Allocator allocator{};
};

}  // namespace tilemul
