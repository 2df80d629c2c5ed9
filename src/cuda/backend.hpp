#pragma once

// The interface of the CUDA back end. In a build without nvcc, absent.cpp implements it, and all
// but info() throw.

#include "backend/executor.hpp"
#include "tilemul/info.hpp"

namespace tilemul::cuda {

CudaInfo info();
/// Defaults to the calling thread's current device. Throws, with the reason, if it cannot be used.
const Gpu& find_gpu(std::optional<int> device);

/// May be called while a graph is being captured.
std::shared_ptr<void> allocate(int device, std::size_t bytes);

/// Copies to or from the device, on the context's stream.
void transfer(int device, void* to, const void* from, std::size_t bytes, const Context& context);
void synchronize(int device, const Context& context);

const Backend& backend();

}  // namespace tilemul::cuda
