#include "distributed/directory.hpp"
#include "distributed/share.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"

namespace tilemul::distributed {

Selection checked_selection(std::span<const Index> numbers, Index count,
                            std::string_view argument) {
  Selection selection;
  Index previous = -1;
  for (const Index number : numbers) {
    if (number < 0 || number >= count) {
      fail<PatternError>(argument, " holds ", number, ", which is out of range: there are ", count);
    }
    if (number <= previous) {
      fail<PatternError>(argument, " must ascend, but ", number, " follows ", previous);
    }
    selection.add(number);
    previous = number;
  }
  return selection;
}

Share share_of_local(Collective& collective, const Pattern& local,
                     const std::optional<std::vector<Index>>& block_rows) {
  const Shape block = local.block();
  const Index own = local.grid().rows;
  const std::vector<Index> heights = collective.gather_all({local.shape().rows});
  Shape shape{0, local.shape().cols};
  Index first = 0;
  Index count = 0;
  for (int rank = 0; rank < collective.ranks(); ++rank) {
    if (rank == collective.rank()) first = count;
    shape.rows += heights[rank];
    count += ceil_div(heights[rank], block.rows);
  }
  checked_grid(shape, block);

  if (block_rows && std::ssize(*block_rows) != own) {
    fail<ShapeError>("block_rows has ", block_rows->size(), " entries, but the local matrix ", own,
                     " block rows");
  }
  Selection rows = block_rows ? checked_selection(*block_rows, count, "block_rows")
                              : Selection({first, first + own});
  if (local.shape().rows % block.rows != 0 && rows.runs().back().end != count) {
    fail<ShapeError>("the local matrix has ", local.shape().rows, " rows, no multiple of ",
                     block.rows, "; only the last block row of the whole matrix may be ragged");
  }
  if (block_rows) find_holders(collective, count, rows, {}, "block row");
  // Report a misplaced ragged row here, before the wrong shape causes stranger errors elsewhere.
  collective.agree();
  return {shape, std::move(rows), local};
}

}  // namespace tilemul::distributed
