#include "cuda/runtime/tidy_lists.hpp"

#include "cuda/kernels/entry_points.hpp"

namespace tilemul::cuda {
namespace {

// The byte offsets of the four arrays of ListArgs, and of their end.
std::array<Index, 5> offsets_of(const Lists& lists, bool with_transpose) {
  const auto starts = [](Index count) { return round_up(count * Index{sizeof(std::int32_t)}, 16); };
  const Index rows = lists.groups() * lists.per_group();
  const Index entries = round_up(rows * lists.length() * Index{sizeof(Entry)}, 16);
  const Index own = starts(rows + 1) + entries;
  if (!with_transpose) return {0, starts(rows + 1), own, own, own};
  const Index transposed = starts(Dims{lists.groups(), lists.columns + 1}.product());
  return {0, starts(rows + 1), own, own + transposed, own + transposed + entries};
}

}  // namespace

Index TidyLists::bytes(const AttentionCall& call, bool with_transpose) {
  return call.lists ? offsets_of(*call.lists, with_transpose).back() : 0;
}

TidyLists::TidyLists(const AttentionCall& call, bool with_transpose, std::byte* memory,
                     const Stream& stream) {
  if (!call.lists) return;
  const Lists& lists = *call.lists;
  const std::array offsets = offsets_of(lists, with_transpose);
  args_ = {ListArgs::tidy,
           lists,
           reinterpret_cast<std::int32_t*>(memory),
           reinterpret_cast<Entry*>(memory + offsets[1]),
           reinterpret_cast<std::int32_t*>(memory + offsets[2]),
           reinterpret_cast<Entry*>(memory + offsets[3])};
  const Kernel<ListArgs> kernel = list_kernel();
  stream.launch(kernel, {ceil_div(lists.groups() * lists.per_group(), kMostAttentionWarps)}, args_);
  if (!with_transpose) return;
  for (const auto operation : {ListArgs::count, ListArgs::add_up, ListArgs::fill}) {
    args_.operation = operation;
    const Index blocks =
        operation == ListArgs::add_up ? 1 : ceil_div(lists.columns, kernel.threads);
    stream.launch(kernel, {blocks, lists.groups()}, args_);
  }
}

BlockRowList TidyLists::block_rows(bool transposed) const {
  const Lists& lists = args_.lists;
  return {.starts = transposed ? args_.transposed_starts : args_.starts,
          .entries = transposed ? args_.transposed_entries : args_.entries,
          .block = transposed ? lists.block.transposed() : lists.block,
          .per_group = static_cast<int>(transposed ? lists.columns + 1 : lists.per_group()),
          .is_transposed = transposed};
}

}  // namespace tilemul::cuda
