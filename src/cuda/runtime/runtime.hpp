#pragma once

// Every call of CUDA's runtime is behind this header and backend.hpp, and every status is checked.

#include <span>

#include "cuda/backend.hpp"
#include "cuda/kernels/kernel.hpp"

namespace tilemul::cuda {

/// Makes a device the calling thread's current one, for the lifetime of this object.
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

/// Copies to a device, and waits only for that copy. A graph capture does not record it.
void upload(int device, void* to, const void* from, std::size_t bytes);

/// The caller's stream.
class Stream {
 public:
  Stream(int device, const Context& context)
      : gpu_(find_gpu(device)), current_(device), handle_(context.stream) {}

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] void* handle() const { return handle_; }
  [[nodiscard]] bool is_capturing() const;

  /// Takes a grid of any size. One beyond CUDA's limits is split into several launches.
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

/// Scratch memory from the caller's workspace, else from the caller's allocator, else from
/// tilemul's pool in stream order.
class Scratch {
 public:
  static constexpr Index kAlignment = 256;

  /// The size of a workspace that holds `bytes`, whatever its alignment.
  static Index workspace_for(Index bytes) { return bytes == 0 ? 0 : bytes + kAlignment; }

  Scratch(const Stream& stream, Index bytes, const Context& context);

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
};

/// The pool keeps this much between calls. A larger batch runs in waves of about this size.
inline constexpr Index kKeptScratchBytes = Index{256} << 20;

}  // namespace tilemul::cuda
