#pragma once

// Checks attention's inputs and options, and resolves them to a call. A mask comes after that.

#include "backend/attention.hpp"
#include "tilemul/attention.hpp"

namespace tilemul {

/// A log-sum-exp has three axes, and becomes one column.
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

/// For the checks of memory, which know only floats.
inline ConstView as_words(const Integers& integers) {
  ConstView view(static_cast<const void*>(integers.data), DType::float32, integers.shape,
                 integers.strides);
  view.device = integers.device;
  return view;
}

}  // namespace tilemul
