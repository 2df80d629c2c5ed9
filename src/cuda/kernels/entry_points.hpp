#pragma once

// The kernels that the host can launch. Their bodies are in the other files of kernels/.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/bands/args.hpp"
#include "cuda/kernels/grouped_args.hpp"

namespace tilemul::cuda {

/// A separate kernel is compiled for each layout of the two factors.
template <class Half>
Kernel<ProductArgs> tensor_kernel(int rows, bool lhs_along_depth, bool rhs_along_depth);
Kernel<BandArgs> band_kernel(DType dtype, int cell_rows);
Kernel<ProductArgs> fma_kernel(DType sum, int rows);
Kernel<ProductArgs> thin_kernel(DType dtype, const GpuTiling& tiling);
Kernel<ProductArgs> dots_kernel(DType dtype);
Kernel<ProductArgs> reduce_kernel(DType sum);
Kernel<TransposeArgs> transpose_kernel(DType dtype);
Kernel<RowsArgs> rows_kernel(DType sum);
Kernel<GroupStartsArgs> group_starts_kernel();
Kernel<GroupSegmentsArgs> group_segments_kernel();
Kernel<GroupRepairArgs> group_repair_kernel(DType sum);

/// The attention kernels may be launched with fewer warps than they declare.
template <class Half>
Kernel<AttentionArgs> tensor_attention_kernel(Pass pass, int slab);
Kernel<AttentionArgs> fma_attention_kernel(Pass pass, DType sum);
Kernel<QueryRowsArgs> query_rows_kernel(DType sum);
Kernel<ListArgs> list_kernel();
Kernel<ChoiceArgs> choice_kernel(DType sum);

}  // namespace tilemul::cuda
