#pragma once

// The sampled product for blocks with too few rows to fill a tile. A warp takes a segment, and each
// team of its lanes computes one element at a time.

#include "cuda/kernels/epilogue_writer.hpp"

namespace tilemul::cuda {

template <class T>
struct Dots {
  using Args = ProductArgs;
  using Sum = SumOf<T>;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Index number = place.x * (kThreads / kWarp) + warp_index();
    if (number >= args.count) return;
    const Segment segment = args.segments[number];
    const BlockRow block_row(args, segment);
    const EpilogueWriter<Sum> writer(args, segment, place.z);
    const ConstMatrixRef lhs = args.lhs.matrices.at(args.batch, place.z, block_row.group);
    const ConstMatrixRef rhs = args.rhs.matrices.at(args.batch, place.z, block_row.group);
    const Range terms = args.terms(segment, args.summed * args.size);
    const int along = args.tiling.along;
    const int width = static_cast<int>(args.block.cols);
    const int cols = (segment.end - segment.begin) * width;
    const int elements = cols * writer.rows();
    for (int first = 0; first < elements; first += kWarp / along) {
      const int element = first + lane_index() / along;
      const int row = element / cols;
      const int position = element % cols / width;
      const Column column =
          writer.column(args.entries[segment.begin + position], position, element % width);
      Sum sum = 0;
      if (row < block_row.rows && column.number < args.shape.cols) {
        sum = dot(args, lhs.at(block_row.top + row, 0), rhs.at(column.number, 0), terms);
      }
      sum = sum_of_lanes(sum, 1, along);
      if (element < elements && lane_index() % along == 0) writer.put(column, row, sum);
    }
  }

  static TILEMUL_DEVICE Sum dot(const Args& args, const ConstMatrixRef& lhs,
                                const ConstMatrixRef& rhs, Range terms) {
    Sum sum = 0;
    if (terms.size() == 0) return sum;
    for (Index matrix = terms.begin / args.size; matrix * args.size < terms.end; ++matrix) {
      const T* a =
          reinterpret_cast<const T*>(lhs.data) + args.lhs.summed_offset(args.batch, matrix);
      const T* b =
          reinterpret_cast<const T*>(rhs.data) + args.rhs.summed_offset(args.batch, matrix);
      const Index begin = greater<Index>(terms.begin - matrix * args.size, 0);
      const Index end = lesser(terms.end - matrix * args.size, args.size);
#pragma unroll 4
      for (Index k = begin + lane_index() % args.tiling.along; k < end; k += args.tiling.along) {
        sum += cast<Sum>(a[k * lhs.col_stride]) * cast<Sum>(b[k * rhs.col_stride]);
      }
    }
    return sum;
  }
};

}  // namespace tilemul::cuda
