// The back end of a build without nvcc.

#include "cuda/backend.hpp"

namespace tilemul::cuda {
namespace {

constexpr const char* kMissing =
    "this build of tilemul has no CUDA code; build it again with nvcc 12 or later on the PATH";

[[noreturn]] void refuse() { throw DeviceError(kMissing); }

}  // namespace

CudaInfo info() { return {.missing = kMissing}; }
const Gpu& find_gpu(std::optional<int> /*device*/) { refuse(); }
std::shared_ptr<void> allocate(int /*device*/, std::size_t /*bytes*/) { refuse(); }
void transfer(int /*device*/, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/,
              const Context& /*context*/) {
  refuse();
}
void synchronize(int /*device*/, const Context& /*context*/) { refuse(); }
const Backend& backend() { refuse(); }

}  // namespace tilemul::cuda
