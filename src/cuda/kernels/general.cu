// Every kernel that needs no tensor cores.

#include "cuda/kernels/attention/choice.hpp"
#include "cuda/kernels/attention/lists.hpp"
#include "cuda/kernels/attention/passes.hpp"
#include "cuda/kernels/attention/query_rows.hpp"
#include "cuda/kernels/dots.hpp"
#include "cuda/kernels/entry_points.hpp"
#include "cuda/kernels/fma_core.hpp"
#include "cuda/kernels/reduce.hpp"
#include "cuda/kernels/rows.hpp"
#include "cuda/kernels/thin.hpp"
#include "cuda/kernels/transpose.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cuda {
namespace {

template <class Sum, int kRows = 64>
Kernel<ProductArgs> fma_kernel_of(int rows) {
  if constexpr (kRows > 8) {
    if (rows < kRows) return fma_kernel_of<Sum, kRows / 2>(rows);
  }
  return kernel_of<Tiled<FmaCore<Sum, kRows>>>();
}

template <class T, int kRows, int kRun = 1>
Kernel<ProductArgs> thin_kernel_of(const GpuTiling& tiling) {
  return tiling.cols == tiling.across ? kernel_of<Thin<T, kRows, 1, kRun>>()
                                      : kernel_of<Thin<T, kRows, kThinSide, kRun>>();
}

template <template <class> class Body>
auto kernel_for_sum(DType sum) {
  return sum == DType::float64 ? kernel_of<Body<double>>() : kernel_of<Body<float>>();
}

}  // namespace

Kernel<ProductArgs> fma_kernel(DType sum, int rows) {
  return sum == DType::float64 ? fma_kernel_of<double>(rows) : fma_kernel_of<float>(rows);
}

Kernel<ProductArgs> thin_kernel(DType dtype, const GpuTiling& tiling) {
  return visit_dtype(dtype, [&]<class T>(T) {
    if (tiling.run > 1) return thin_kernel_of<T, kThinSide, 16 / sizeof(T)>(tiling);
    return tiling.rows == 1 ? thin_kernel_of<T, 1>(tiling) : thin_kernel_of<T, kThinSide>(tiling);
  });
}

Kernel<ProductArgs> dots_kernel(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) { return kernel_of<Dots<T>>(); });
}

Kernel<TransposeArgs> transpose_kernel(DType dtype) {
  if (size_of(dtype) == 2) return kernel_of<Transpose<std::uint16_t>>();
  return size_of(dtype) == 4 ? kernel_of<Transpose<std::uint32_t>>()
                             : kernel_of<Transpose<std::uint64_t>>();
}

Kernel<AttentionArgs> fma_attention_kernel(Pass pass, DType sum) {
  return sum == DType::float64 ? attention_kernel<FmaEngine<double>>(pass)
                               : attention_kernel<FmaEngine<float>>(pass);
}

Kernel<ProductArgs> reduce_kernel(DType sum) { return kernel_for_sum<Reduce>(sum); }
Kernel<RowsArgs> rows_kernel(DType sum) { return kernel_for_sum<Row>(sum); }
Kernel<QueryRowsArgs> query_rows_kernel(DType sum) { return kernel_for_sum<QueryRows>(sum); }
Kernel<ListArgs> list_kernel() { return kernel_of<ListSteps>(); }
Kernel<ChoiceArgs> choice_kernel(DType sum) { return kernel_for_sum<Choose>(sum); }

}  // namespace tilemul::cuda
