#include "cpu/spmm/slices.hpp"

#include "cpu/spmm/layout.hpp"
#include "support/progress.hpp"

namespace tilemul::cpu {

void cut_into_slices(Layout& layout) {
  // The number of rows that are sorted together: enough that a slice's rows are about equally long,
  // and few enough that live values are still read nearly in order.
  constexpr Index kSortedRows = Index{32} * kSliceRows;
  struct Row {
    Segment segment;
    std::uint32_t start;
  };
  std::vector<Row> rows;
  std::vector<std::uint32_t> inputs;
  std::vector<Index> places;
  for (Step& step : layout.steps) {
    note_progress(step.blocks.size());
    std::uint32_t* next_input = layout.inputs.data() + step.first_input;
    Index* next_place = layout.places.data() + step.blocks.begin;
    for (Index first = step.segments.begin; first < step.segments.end; first += kSortedRows) {
      const auto segments = std::span(layout.segments)
                                .subspan(first, std::min(kSortedRows, step.segments.end - first));
      rows.clear();
      std::uint32_t count = 0;
      for (const Segment segment : segments) {
        rows.push_back({segment, count});
        count += segment.count;
      }
      std::ranges::stable_sort(rows, std::greater(),
                               [](const Row& row) { return row.segment.count; });
      std::ranges::transform(rows, segments.begin(), &Row::segment);
      inputs.assign(next_input, next_input + count);
      places.assign(next_place, next_place + count);
      for_each_in_slices(segments, [&](Index row, std::uint32_t turn) {
        *next_input++ = inputs[rows[row].start + turn];
        *next_place++ = places[rows[row].start + turn];
      });
    }
    step.in_order = false;
  }
  layout.is_sliced = true;
}

}  // namespace tilemul::cpu
