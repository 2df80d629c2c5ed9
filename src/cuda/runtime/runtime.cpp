#include "cuda/runtime/runtime.hpp"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "support/messages.hpp"

namespace tilemul::cuda {
namespace {

// The kernels need asynchronous copies.
constexpr int kLeastCapability = 80;

// Also clears the error, which CUDA would otherwise show to its next caller.
std::string reason_for(cudaError_t status) {
  cudaGetLastError();
  return concat(cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

template <class... Parts>
void check(cudaError_t status, const Parts&... action) {
  if (status != cudaSuccess)
    fail<DeviceError>("CUDA failed to ", action..., ": ", reason_for(status));
}

// Clears the error without throwing, for destructors. The next call reports a fault that lasts.
void forgive(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
}

std::string version_name(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

struct Census {
  std::vector<Gpu> gpus;
  std::string missing;
};

Census take_census() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver");
  if (driver == 0) return {{}, "no NVIDIA driver is installed"};
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    return {{},
            concat(reason_for(status), "; the driver is for CUDA ", version_name(driver),
                   ", and tilemul was built with ", version_name(CUDART_VERSION))};
  }
  Census census{{}, count == 0 ? "there is no NVIDIA GPU" : ""};
  for (int device = 0; device < count; ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "describe cuda:", device);
    census.gpus.push_back({device, properties.name, 10 * properties.major + properties.minor,
                           properties.multiProcessorCount});
  }
  return census;
}

const Census& census() {
  static const Census taken = take_census();
  return taken;
}

std::string too_old(const Gpu& gpu) {
  return concat("cuda:", gpu.device, ", ", gpu.name, ", has compute capability ",
                gpu.capability / 10, ".", gpu.capability % 10, "; tilemul needs 8.0 or later");
}

// Capturing a graph forbids allocating and waiting, in all threads. While this object lives, the
// calling thread is exempt.
class OutsideCapture {
 public:
  OutsideCapture() { forgive(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { forgive(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// tilemul keeps its own pool, since the default one returns its memory at every synchronisation.
cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static auto* const pools = new std::map<int, cudaMemPool_t>;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = (*pools)[device];
  if (pool != nullptr) return pool;
  const OutsideCapture outside;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  std::uint64_t kept = kKeptScratchBytes;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept),
        "set up a memory pool");
  return pool;
}

// cudaFree waits for the kernels that may still use the memory.
void release(int device, void* memory) {
  const OutsideCapture outside;
  try {
    const CurrentDevice owner(device);
    forgive(cudaFree(memory));
  } catch (const DeviceError&) {
    // cudaFree works with any current device, though it may first create a context on that device.
    forgive(cudaFree(memory));
  }
}

cudaStream_t stream_of(const Stream& stream) { return static_cast<cudaStream_t>(stream.handle()); }

std::shared_ptr<void> take_from_pool(const Stream& stream, Index bytes) {
  // If this stream is itself being captured, the graph still records the allocation.
  const OutsideCapture outside;
  void* memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes, pool_of(stream.gpu().device), stream_of(stream)),
        "allocate ", bytes, " bytes of scratch memory on cuda:", stream.gpu().device);
  return {memory, [handle = stream_of(stream)](void* unused) {
            const OutsideCapture again;
            forgive(cudaFreeAsync(unused, handle));
          }};
}

}  // namespace

CudaInfo info() {
  CudaInfo found{concat("CUDA ", version_name(CUDART_VERSION), " for ", TILEMUL_CUDA_TARGETS),
                 {},
                 census().missing};
  for (const Gpu& gpu : census().gpus) {
    if (gpu.capability >= kLeastCapability) found.devices.push_back(gpu);
  }
  if (found.devices.empty() && found.missing.empty()) found.missing = too_old(census().gpus[0]);
  return found;
}

const Gpu& find_gpu(std::optional<int> device) {
  const std::vector<Gpu>& gpus = census().gpus;
  if (gpus.empty()) fail<DeviceError>("CUDA cannot be used: ", census().missing);
  int number = device.value_or(0);
  if (!device) check(cudaGetDevice(&number), "tell the current device");
  if (number < 0 || number >= std::ssize(gpus)) {
    fail<DeviceError>("there is no cuda:", number, "; the devices are 0 to ", gpus.size() - 1);
  }
  if (gpus[number].capability < kLeastCapability) fail<DeviceError>(too_old(gpus[number]));
  return gpus[number];
}

CurrentDevice::CurrentDevice(int device) : device_(device) {
  check(cudaGetDevice(&previous_), "tell the current device");
  if (previous_ != device) check(cudaSetDevice(device), "select cuda:", device);
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != device_) forgive(cudaSetDevice(previous_));
}

std::shared_ptr<void> allocate(int device, std::size_t bytes) {
  const CurrentDevice current(find_gpu(device).device);
  const OutsideCapture outside;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocate ", bytes, " bytes on cuda:", device);
  return {memory, [device](void* unused) { release(device, unused); }};
}

void upload(int device, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const CurrentDevice current(device);
  const OutsideCapture outside;
  // The copy gets a stream of its own, so that it waits for no other work.
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  cudaError_t status = cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  forgive(cudaStreamDestroy(stream));
  check(status, "copy ", bytes, " bytes to cuda:", device);
}

void transfer(int device, void* to, const void* from, std::size_t bytes, const Context& context) {
  const Stream stream(device, context);
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(stream)), "copy ", bytes,
        " bytes");
}

void synchronize(int device, const Context& context) {
  check(cudaStreamSynchronize(stream_of(Stream(device, context))), "finish the stream's work");
}

bool Stream::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(*this), &status), "use the stream");
  return status != cudaStreamCaptureStatusNone;
}

void Stream::launch_any(const AnyKernel& kernel, Place grid, const void* args) const {
  constexpr Place kMost{0x7fffffff, 0xffff, 0xffff};
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (kernel.shared_bytes > kSharedBytesWithoutAsking) {
    check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kernel.shared_bytes),
          "give a kernel ", kernel.shared_bytes, " bytes of shared memory");
  }
  Place origin;
  std::array<void*, 2> arguments{const_cast<void*>(args),
                                 &origin};  // NOLINT(*-const-cast): only read
  const auto part = [&](Index Place::*axis) {
    return static_cast<unsigned>(std::min(grid.*axis - origin.*axis, kMost.*axis));
  };
  for (origin.z = 0; origin.z < grid.z; origin.z += kMost.z) {
    for (origin.y = 0; origin.y < grid.y; origin.y += kMost.y) {
      for (origin.x = 0; origin.x < grid.x; origin.x += kMost.x) {
        check(cudaLaunchKernel(
                  kernel.function, dim3(part(&Place::x), part(&Place::y), part(&Place::z)),
                  dim3(kernel.threads), arguments.data(), kernel.shared_bytes, stream_of(*this)),
              "launch a kernel on cuda:", gpu_.device);
      }
    }
  }
}

void Stream::fill_zeros(void* memory, Index bytes) const {
  if (bytes > 0)
    check(cudaMemsetAsync(memory, 0, bytes, stream_of(*this)), "clear ", bytes, " bytes");
}

Scratch::Scratch(const Stream& stream, Index bytes, const Context& context) {
  if (bytes == 0) return;
  const Index needed = workspace_for(bytes);
  std::byte* memory = context.workspace.data();
  if (context.workspace.empty()) {
    owner_ = context.allocator ? context.allocator(needed) : take_from_pool(stream, needed);
    if (!owner_) fail<DeviceError>("the allocator gave no memory for ", needed, " bytes");
    memory = static_cast<std::byte*>(owner_.get());
  } else if (std::ssize(context.workspace) < needed) {
    fail<ArgumentError>("the workspace has ", context.workspace.size(), " bytes; this run needs ",
                        needed);
  }
  data_ = memory + (-reinterpret_cast<std::uintptr_t>(memory)) % kAlignment;
}

}  // namespace tilemul::cuda
