#pragma once

#include "cuda/kernels/attention/args.hpp"
#include "cuda/runtime/runtime.hpp"

namespace tilemul::cuda {

/// A call's lists of key blocks, if it has any, as block rows in scratch memory.
class TidyLists {
 public:
  /// The scratch memory that the lists need. It is a multiple of 16 bytes.
  static Index bytes(const AttentionCall& call, bool with_transpose);

  /// Queues the kernels that fill `memory`.
  TidyLists(const AttentionCall& call, bool with_transpose, std::byte* memory,
            const Stream& stream);

  [[nodiscard]] BlockRowList block_rows(bool transposed) const;

 private:
  ListArgs args_{};
};

}  // namespace tilemul::cuda
