#include "emulator/runtime.hpp"

#include <cuda_runtime_api.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "emulator/thread_block.hpp"

using tilemul::Index;
using tilemul::cuda::Place;
using Work = std::vector<std::function<cudaError_t()>>;

struct EmulatedGraph {
  Work work;
  // Memory that was allocated during the capture. It lives as long as the graph.
  std::vector<std::shared_ptr<void>> memory;
};

struct EmulatedStream {
  int device;
  Work pending{};
  std::optional<EmulatedGraph> capture{};
};

struct EmulatedPool {
  int device;
};

namespace tilemul::emulator {
namespace {

constexpr int kDevices = 3;
// The smallest limit on a thread block's shared memory among the supported GPUs.
constexpr int kMostSharedBytes = 99 << 10;
constexpr std::align_val_t kAlignment{256};

struct Runtime {
  std::recursive_mutex mutex;
  Counts counts{};
  Index failing_call = -1;
  std::string violation;
  std::map<cudaStream_t, std::unique_ptr<EmulatedStream>> streams;
  std::array<EmulatedPool, kDevices> pools{{{0}, {1}, {2}}};
};
Runtime& runtime = *new Runtime;
thread_local int current_device = 0;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

template <class Body>
cudaError_t call(const Body& body) {
  const std::lock_guard lock(runtime.mutex);
  return ++runtime.counts.calls == runtime.failing_call ? cudaErrorMemoryAllocation : body();
}

EmulatedStream* own(cudaStream_t stream) {
  return runtime.streams.contains(stream) ? stream : nullptr;
}
bool is_capturing(cudaStream_t stream) { return own(stream) != nullptr && stream->capture; }

bool capture_forbids() {
  for (const auto& [stream, owner] : runtime.streams) {
    if (stream->capture && capture_mode != cudaStreamCaptureModeRelaxed) return true;
  }
  return false;
}

cudaError_t run_all(const Work& work) {
  cudaError_t first = cudaSuccess;
  for (const auto& step : work) {
    const cudaError_t status = step();
    if (first == cudaSuccess) first = status;
  }
  return first;
}

cudaError_t finish(cudaStream_t stream) {
  return own(stream) == nullptr ? cudaSuccess : run_all(std::exchange(stream->pending, {}));
}

cudaError_t finish_all() {
  for (const auto& [stream, owner] : runtime.streams) {
    if (const cudaError_t status = finish(stream); status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

cudaError_t queue(cudaStream_t stream, std::function<cudaError_t()> step) {
  if (own(stream) == nullptr) return step();
  if (stream->device != current_device) return cudaErrorInvalidResourceHandle;
  (stream->capture ? stream->capture->work : stream->pending).push_back(std::move(step));
  return cudaSuccess;
}

// Fills the memory with bytes that are NaN in every type. Huge allocations stay untouched, so that
// they take no real memory.
void* take_memory(std::size_t bytes) {
  ++runtime.counts.allocations;
  void* memory = ::operator new(bytes, kAlignment);
  if (bytes < std::size_t{1} << 30) std::memset(memory, 0xff, bytes);
  return memory;
}

cudaError_t give_back(void* memory) {
  ++runtime.counts.frees;
  ::operator delete(memory, kAlignment);
  return cudaSuccess;
}

// Runs the last thread block first, since no kernel may rely on their order.
cudaError_t run_grid(const Function& function, const void* args, Place origin, dim3 grid,
                     int threads, int shared_bytes) {
  static bool backwards = false;
  for (Index block = Index{grid.x} * grid.y * grid.z - 1; block >= 0; --block) {
    const Place place{origin.x + block % grid.x, origin.y + block / grid.x % grid.y,
                      origin.z + block / grid.x / grid.y};
    backwards = !backwards;
    runtime.violation =
        run_thread_block(threads, shared_bytes, backwards, [&] { function.run(args, place); });
    if (!runtime.violation.empty()) return cudaErrorLaunchFailure;
  }
  return cudaSuccess;
}

template <class T>
cudaError_t answer(T* where, std::type_identity_t<T> value) {
  *where = value;
  return cudaSuccess;
}

}  // namespace

Counts tilemul_emulator_counts() {
  runtime.counts.copied_bytes = copied_bytes();
  return runtime.counts;
}
void fail_call(Index number) { runtime.failing_call = number; }

}  // namespace tilemul::emulator

using namespace tilemul::emulator;

// NOLINTBEGIN(readability-identifier-naming)

const char* cudaGetErrorName(cudaError_t /*status*/) { return "emulated"; }

const char* cudaGetErrorString(cudaError_t status) {
  constexpr std::array kReasons{"no error",
                                "invalid argument",
                                "out of memory",
                                "invalid configuration",
                                "the stream is another device's",
                                "",
                                "not permitted during a capture"};
  return status == cudaErrorLaunchFailure ? runtime.violation.c_str() : kReasons.at(status);
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, kDevices); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return answer(properties, device == 2 ? cudaDeviceProp{"an old emulator", 7, 5, 4}
                                        : cudaDeviceProp{"an emulator", 8, 0, 4});
}

cudaError_t cudaGetDevice(int* device) {
  return call([&] { return answer(device, current_device); });
}

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < kDevices ? answer(&current_device, device) : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceSynchronize() {
  return call([] { return capture_forbids() ? cudaErrorStreamCaptureUnsupported : finish_all(); });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return call([&] {
    return capture_forbids() ? cudaErrorStreamCaptureUnsupported
                             : answer(memory, take_memory(bytes));
  });
}

cudaError_t cudaFree(void* memory) {
  const std::lock_guard lock(runtime.mutex);
  if (capture_forbids()) return cudaErrorStreamCaptureUnsupported;
  ++runtime.counts.synchronisations;
  finish_all();
  return give_back(memory);
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return call([&] {
    return queue(stream, [=] {
      std::memcpy(to, from, bytes);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    return queue(stream, [=] {
      std::memset(memory, value, bytes);
      return cudaSuccess;
    });
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return call([&] {
    return capture_forbids() ? cudaErrorStreamCaptureUnsupported
                             : answer(pool, &runtime.pools.at(properties->location.id));
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return call([] { return cudaSuccess; });
}

cudaError_t cudaMallocFromPoolAsync(void** memory, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return call([&] {
    if (!is_capturing(stream) && capture_forbids()) return cudaErrorStreamCaptureUnsupported;
    return pool->device == current_device ? answer(memory, take_memory(bytes))
                                          : cudaErrorInvalidValue;
  });
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  const std::lock_guard lock(runtime.mutex);
  if (!is_capturing(stream)) {
    return capture_forbids() ? cudaErrorStreamCaptureUnsupported
                             : queue(stream, [=] { return give_back(memory); });
  }
  stream->capture->memory.emplace_back(memory, give_back);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call([&] {
    auto made = std::make_unique<EmulatedStream>(EmulatedStream{current_device});
    *stream = made.get();
    runtime.streams[*stream] = std::move(made);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(runtime.mutex);
  const cudaError_t status = finish(stream);
  runtime.streams.erase(stream);
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] {
    ++runtime.counts.synchronisations;
    return is_capturing(stream) || capture_forbids() ? cudaErrorStreamCaptureUnsupported
                                                     : finish(stream);
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute /*attribute*/, int value) {
  return call([&] {
    return value > kMostSharedBytes
               ? cudaErrorInvalidValue
               : answer(&static_cast<const Function*>(function)->most_shared_bytes, value);
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 threads, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return call([&] {
    const auto* kernel = static_cast<const Function*>(function);
    const auto within = [](std::size_t value, std::size_t most) {
      return value >= 1 && value <= most;
    };
    if (!(within(grid.x, 0x7fffffff) && within(grid.y, 0xffff) && within(grid.z, 0xffff) &&
          within(threads.x, kernel->most_threads) && threads.x % 32 == 0 &&
          within(shared_bytes + 1, kernel->most_shared_bytes + 1))) {
      return cudaErrorInvalidConfiguration;
    }
    ++runtime.counts.launches;
    runtime.counts.device = current_device;
    runtime.counts.stream = stream;
    const auto* first = static_cast<const std::byte*>(arguments[0]);
    return queue(stream, [=, args = std::vector(first, first + kernel->args_bytes),
                          origin = *static_cast<const Place*>(arguments[1])] {
      return run_grid(*kernel, args.data(), origin, grid, static_cast<int>(threads.x),
                      static_cast<int>(shared_bytes));
    });
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([&] {
    return answer(
        status, is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return answer(graph, new EmulatedGraph(*std::exchange(stream->capture, std::nullopt)));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return answer(runnable, new EmulatedGraph(*graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  return call([&] { return queue(stream, [graph = *runnable] { return run_all(graph.work); }); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return cudaGraphDestroy(runnable); }

// NOLINTEND(readability-identifier-naming)
