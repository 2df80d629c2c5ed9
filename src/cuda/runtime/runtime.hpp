#pragma once

// Every call of CUDA's runtime is behind this header and backend.hpp, and every status is checked.

#include <span>

#include "cuda/backend.hpp"
#include "cuda/kernels/kernel.hpp"

namespace tilemul::cuda {

/// Makes a device the calling thread's current one, while it lives.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  int device_;
  int previous_ = 0;
};

/// It waits for nothing else, and is no part of a graph that is being captured.
void upload(int device, void* to, const void* from, std::size_t bytes);

/// The caller's stream.
class Stream {
 public:
  Stream(int device, const Context& context)
      : gpu_(find_gpu(device)), current_(device), handle_(context.stream) {}

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] void* handle() const { return handle_; }
  [[nodiscard]] bool is_capturing() const;

  /// A grid of any size: beyond CUDA's limits it takes several launches.
  template <class Args>
  void launch(const Kernel<Args>& kernel, Place grid, const Args& args) const {
    static_assert(sizeof(Args) + sizeof(Place) <= 4096, "CUDA's limit on a kernel's parameters");
    launch_any(kernel, grid, &args);
  }
  void fill_zeros(void* memory, Index bytes) const;

 private:
  void launch_any(const AnyKernel& kernel, Place grid, const void* args) const;

  const Gpu& gpu_;
  CurrentDevice current_;
  void* handle_;
};

/// The caller's workspace; or else memory of their allocator or our pool, in stream order.
class Scratch {
 public:
  static constexpr Index kAlignment = 256;

  /// What a workspace needs in order to hold `bytes`, wherever it starts.
  static Index workspace_for(Index bytes) { return bytes == 0 ? 0 : bytes + kAlignment; }

  Scratch(const Stream& stream, Index bytes, const Context& context);

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
};

/// The pool keeps this much between calls, and a batch goes in waves of about this much.
inline constexpr Index kKeptScratchBytes = Index{256} << 20;

}  // namespace tilemul::cuda
