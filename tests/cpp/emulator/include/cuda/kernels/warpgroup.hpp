#pragma once

// The host's version of src/cuda/kernels/warpgroup.hpp.

#include "cuda/kernels/device.hpp"
#include "cuda/kernels/shared_matrix.hpp"

namespace tilemul::cuda {

inline void publish_to_tensor_cores() {}
template <class Registers>
void pin(Registers& /*registers*/) {}
inline void begin_products() {}
using emulator::commit_products;

template <int kPending>
void wait_for_products(TILEMUL_CALLER) {
  emulator::wait_for_products({Site::wait, file, line}, kPending);
}

template <class Half, int kCols, bool kAAlongDepth, bool kBAlongDepth, bool kAdds = true>
void start_product(std::array<float, 4>* c, SharedMatrix a, SharedMatrix b, TILEMUL_CALLER) {
  emulator::start_product({Site::mma, file, line}, {.is_bfloat16 = std::is_same_v<Half, BFloat16>,
                                                    .adds = kAdds,
                                                    .cols = kCols,
                                                    .a = {a, kAAlongDepth},
                                                    .b = {b, kBAlongDepth},
                                                    .c = c});
}

template <class Half, int kCols>
void start_product(std::array<float, 4>* c, const std::array<std::uint32_t, 4>& a, SharedMatrix b,
                   TILEMUL_CALLER) {
  emulator::start_product({Site::mma, file, line}, {.is_bfloat16 = std::is_same_v<Half, BFloat16>,
                                                    .cols = kCols,
                                                    .a_registers = a,
                                                    .b = {b, false},
                                                    .c = c});
}

}  // namespace tilemul::cuda
