#pragma once

// What the entry points ask of the CUDA back end. Without nvcc, absent.cpp refuses all of it.

#include "backend/executor.hpp"
#include "tilemul/info.hpp"

namespace tilemul::cuda {

CudaInfo info();
/// By default the calling thread's current one. An error says why it cannot be used.
const Gpu& find_gpu(std::optional<int> device);

/// It is allowed while a graph is being captured.
std::shared_ptr<void> allocate(int device, std::size_t bytes);

/// In either direction, on the context's stream.
void transfer(int device, void* to, const void* from, std::size_t bytes, const Context& context);
void synchronize(int device, const Context& context);

const Backend& backend();

}  // namespace tilemul::cuda
