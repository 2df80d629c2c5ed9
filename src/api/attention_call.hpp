#pragma once

// Checks attention's inputs and options, and turns them into an AttentionCall. A dense mask is
// applied afterwards, by apply_mask().

#include "backend/attention.hpp"
#include "tilemul/attention.hpp"

namespace tilemul {

/// A view with three axes, such as a log-sum-exp, becomes matrices of one column.
template <class Void>
Heads<ByteOf<Void>> heads_of(const BasicView<Void>& view) {
  const Index col_stride = view.rank() == 4 && view.shape[3] > 1 ? view.strides[3] : 1;
  return {{static_cast<ByteOf<Void>*>(view.data), view.dtype, view.strides[2], col_stride},
          view.strides[0],
          view.strides[1]};
}

std::vector<Sequence> sequences_of(const AttentionOptions& options, Index batch, Index queries,
                                   Index keys);
void check_attention_block(Shape block);

AttentionCall attention_call(const AttentionInputs& inputs, const AttentionOptions& options);

/// Disguises integers as float32, since the checks on buffers take only views of floats.
inline ConstView as_words(const Integers& integers) {
  ConstView view(static_cast<const void*>(integers.data), DType::float32, integers.shape,
                 integers.strides);
  view.device = integers.device;
  return view;
}

}  // namespace tilemul
