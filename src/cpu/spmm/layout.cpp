#include "cpu/spmm/layout.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "cpu/spmm/slices.hpp"
#include "cpu/spmm/supernodes.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"

namespace tilemul::cpu {
namespace {

// A band also stores the empty block rows in gaps up to this long. Longer gaps are cheaper to clear
// directly.
constexpr Index kLongestAbsorbedGap = 64;
// Shorter gaps between input elements are packed too, since a transposition moves this many anyway.
constexpr Index kShortestSkippedGap = 16;

// The part of a strand that lies in one chunk of the block columns.
struct Piece : Strand {
  std::int32_t chunk;
};

class Builder {
 public:
  Builder(Layout& layout, const Problem& problem, const Tiling& tiling, bool by_stored_rows)
      : layout_(layout),
        pattern_(problem.pattern),
        by_stored_rows_(by_stored_rows),
        form_(canonical_form(problem)),
        tiling_(tiling),
        of_block_(by_stored_rows ? BlockCoordinates{} : coordinates_of(problem)),
        // For int8, a step must hold a row's whole span, so that its integer sum is not cut.
        most_blocks_(std::max(tiling.is_int8() ? tiling.chunk_cols : 1,
                              tiling.step_elements / form_.block.area())),
        needs_writer_(form_.groups * form_.grid.rows, true),
        is_empty_(by_stored_rows ? 0 : needs_writer_.size(), true) {
    for (const std::int32_t output : of_block_.output) is_empty_[output] = false;
    if (tiling.fills_slabs()) {
      layout_.slabs = {problem, tiling};
      return;
    }
    reserve_in_huge_pages(layout_.inputs, form_.num_blocks + Layout::kMostAhead);
    reserve_in_huge_pages(layout_.places, form_.num_blocks + Layout::kMostAhead);
    reserve_in_huge_pages(layout_.segments, std::min(form_.num_blocks, std::ssize(needs_writer_)));
  }

  // Returns the number of outputs that the run stores.
  Index add_run(std::span<const Index> blocks, bool absorb_gaps) {
    rows_.clear();
    by_stored_rows_ ? take_stored_run(blocks, absorb_gaps) : sort_run(blocks, absorb_gaps);
    const std::span<const BlockRow> rows = rows_;
    stored_ = 0;
    for (auto first = rows.begin(); first != rows.end();) {
      group_ = first->output / form_.grid.rows;
      const auto last = std::partition_point(first, rows.end(), [&](const BlockRow& row) {
        return row.output < (group_ + 1) * form_.grid.rows;
      });
      add_group({first, last});
      first = last;
    }
    return stored_;
  }

  [[nodiscard]] bool was_absorbed(Index output) const { return !needs_writer_[output]; }

 private:
  void take_stored_run(std::span<const Index> blocks, bool absorb_gaps) {
    const Index first = blocks.empty() ? 0 : blocks.front();
    const auto inputs = pattern_.indices().subspan(first, blocks.size());
    reserve_in_huge_pages(run_.places, std::ssize(blocks));
    reserve_in_huge_pages(run_.inputs, std::ssize(blocks));
    reserve_in_huge_pages(rows_, std::min(std::ssize(blocks), std::ssize(needs_writer_)));
    run_.places.assign(blocks.begin(), blocks.end());
    run_.inputs.assign(inputs.begin(), inputs.end());
    for_each_row_of(pattern_.indptr(), {first, first + std::ssize(blocks)},
                    [&](Index row, Range own) {
                      add_row(static_cast<std::int32_t>(row), {own.begin - first, own.end - first},
                              absorb_gaps);
                    });
  }

  void sort_run(std::span<const Index> blocks, bool absorb_gaps) {
    // Within one block row, blocks ascend with their block column.
    const auto before = [&](Index a, Index b) {
      return std::tie(of_block_.output[a], a) < std::tie(of_block_.output[b], b);
    };
    run_.places.assign(blocks.begin(), blocks.end());
    if (!std::ranges::is_sorted(run_.places, before)) std::ranges::sort(run_.places, before);
    run_.inputs.resize(run_.places.size());
    for (Index at = 0; at < std::ssize(run_.places); ++at) {
      run_.inputs[at] = of_block_.input[run_.places[at]];
      const std::int32_t output = of_block_.output[run_.places[at]];
      if (rows_.empty() || rows_.back().output != output) add_row(output, {at, at}, absorb_gaps);
      ++rows_.back().blocks.end;
    }
  }

  void add_row(std::int32_t output, Range blocks, bool absorb_gaps) {
    if (absorb_gaps && !rows_.empty() && rows_.back().output + 1 < output) absorb_gap(output);
    rows_.push_back({output, blocks});
  }

  void absorb_gap(std::int32_t end) {
    const std::int32_t begin = rows_.back().output + 1;
    const Index at = rows_.back().blocks.end;
    if (end - begin > kLongestAbsorbedGap) return;
    // A run that follows the stored rows skips only empty rows, so it needs no check.
    for (std::int32_t output = begin; output < end && !by_stored_rows_; ++output) {
      if (!is_empty_[output]) return;
    }
    for (std::int32_t output = begin; output < end; ++output) {
      needs_writer_[output] = false;
      rows_.push_back({output, {at, at}});
    }
  }

  // For slabs, the panel covers the whole sum and is packed once.
  void add_slab_group(std::span<const BlockRow> rows) {
    touched_.assign(run_.inputs.begin() + rows.front().blocks.begin,
                    run_.inputs.begin() + rows.back().blocks.end);
    add_packs(form_.grid.cols);
    const Index first_step = std::ssize(layout_.steps);
    while (!rows.empty()) {
      const auto band = rows.first(std::min(tiling_.band_rows, std::ssize(rows)));
      note_progress(band.back().blocks.end - band.front().blocks.begin);
      begin_step(false, 1);
      layout_.steps.back().resumes_after = first_step;
      layout_.slabs.add_band(band, run_);
      add_stores(band, {0, std::ssize(band)});
      stored_ += static_cast<std::int32_t>(band.size());
      rows = rows.subspan(band.size());
    }
  }

  void add_group(std::span<const BlockRow> rows) {
    if (tiling_.fills_slabs()) return add_slab_group(rows);
    const Range blocks{rows.front().blocks.begin, rows.back().blocks.end};
    Range window;
    if (tiling_.packs && blocks.size() > 0) {
      const auto [low, high] =
          std::minmax_element(run_.inputs.begin() + blocks.begin, run_.inputs.begin() + blocks.end);
      window = {*low, *high + Index{1}};
    }
    if (tiling_.is_int8()) window.begin -= window.begin % tiling_.chunk_cols;
    const Index chunks = std::max<Index>(1, ceil_div(window.size(), tiling_.chunk_cols));
    const Index chunk_cols = tiling_.is_int8() ? tiling_.chunk_cols
                             : tiling_.packs   ? ceil_div(window.size(), chunks)
                                               : kMaxSide;
    const Index tallest = chunks > 1 ? tiling_.chunked_band_rows : tiling_.band_rows;
    const Index bands = ceil_div(std::ssize(rows), tallest);
    // Multiples of 16 rows fill the vectors of the transposing stores.
    const Index band_rows = std::min(tallest, round_up(ceil_div(std::ssize(rows), bands), 16));

    // A panel that several bands use is packed once if it fits. Otherwise each chunk is packed just
    // before its use.
    packs_chunks_ = tiling_.packs && (bands == 1 || window.size() > tiling_.resident_cols);
    origin_ = window.begin;
    if (tiling_.packs && !packs_chunks_) {
      touched_.assign(run_.inputs.begin() + blocks.begin, run_.inputs.begin() + blocks.end);
      add_packs(window.size());
    }
    const Index first_step = std::ssize(layout_.steps);
    for (Index first = 0; first < std::ssize(rows); first += band_rows) {
      const Index step = std::ssize(layout_.steps);
      add_band(rows.subspan(first, std::min(band_rows, std::ssize(rows) - first)), window.begin,
               chunk_cols, chunks);
      layout_.steps[step].resumes_after = tiling_.packs && !packs_chunks_ ? first_step : step;
    }
  }

  void add_band(std::span<const BlockRow> band, Index first_input, Index chunk_cols, Index chunks) {
    note_progress(band.back().blocks.end - band.front().blocks.begin);
    const auto first_row =
        static_cast<std::int32_t>(band.front().output - group_ * form_.grid.rows);
    const std::int32_t count = band.back().output + 1 - band.front().output;
    const bool is_whole = count == std::ssize(band) &&
                          (Index{first_row} + count) * form_.block.rows <= form_.shape.rows;
    whole_band_ = {first_row, is_whole ? count : 0};
    const std::vector<Strand> strands = strands_of(band, run_, tiling_.tallest_supernode, chunks);
    chunks == 1 ? take_whole(strands) : cut_into_pieces(strands, first_input, chunk_cols);
    for (auto first = pieces_.begin(); first != pieces_.end();) {
      const auto last = std::partition_point(
          first, pieces_.end(), [&](const Piece& piece) { return piece.chunk == first->chunk; });
      if (packs_chunks_) {
        origin_ = first_input + first->chunk * chunk_cols;
        touched_.clear();
        for (const Piece& piece : std::span(first, last)) {
          touched_.insert(touched_.end(), run_.inputs.begin() + piece.blocks.begin,
                          run_.inputs.begin() + piece.blocks.end);
        }
        add_packs(chunk_cols);
      }
      const bool accumulate = first != pieces_.begin();
      if (last == pieces_.end()) {
        add_last_chunk({first, last}, band, accumulate);
      } else {
        add_pieces({first, last}, accumulate, packs_chunks_ || !accumulate || tiling_.is_int8());
      }
      first = last;
    }
    stored_ += static_cast<std::int32_t>(band.size());
    layout_.band_rows = std::max(layout_.band_rows, std::ssize(band));
  }

  // Stores a few rows at a time, while their sums are in the L1 cache.
  void add_last_chunk(std::span<Piece> pieces, std::span<const BlockRow> band, bool accumulate) {
    auto first = pieces.begin();
    for (Index begin = 0; begin < std::ssize(band); begin += tiling_.band_rows) {
      const Index end = std::min(std::ssize(band), begin + tiling_.band_rows);
      const auto last =
          std::find_if(first, pieces.end(), [&](const Piece& piece) { return piece.row >= end; });
      add_pieces({first, last}, accumulate, true);
      add_stores(band, {begin, end});
      first = last;
    }
  }

  void add_pieces(std::span<Piece> pieces, bool accumulate, bool new_step) {
    // A step runs one kernel, so pieces of the same kind go together. They are also sorted by
    // length: chunks make segments short, and the CPU predicts the branch that ends a segment only
    // if its neighbours are equally long.
    const auto rank = [&](const Piece& piece) {
      return std::tuple(piece.is_rest && !accumulate, piece.height,
                        is_chunked_ ? piece.blocks.size() : 0);
    };
    if (is_chunked_ || tiling_.tallest_supernode > 1) {
      std::ranges::stable_sort(pieces, {}, rank);
    }
    if (new_step) begin_step(accumulate, pieces.empty() ? 1 : pieces.front().height);
    if (add_as_one_step(pieces, accumulate)) return;
    for (const Piece& piece : pieces) add_segment(piece, accumulate || piece.is_rest);
  }

  // A shortcut for the common case, where the band's rows are whole and consecutive and fit in one
  // step. Returns false otherwise.
  bool add_as_one_step(std::span<const Piece> pieces, bool accumulate) {
    if (pieces.empty() || is_chunked_ || tiling_.tallest_supernode > 1 || !by_stored_rows_)
      return false;
    const Range blocks{pieces.front().blocks.begin, pieces.back().blocks.end};
    Step& step = layout_.steps.back();
    if (step.accumulate != accumulate || step.blocks.size() > 0 || blocks.size() > most_blocks_)
      return false;
    for (const Piece& piece : pieces)
      layout_.segments.push_back({piece.row, static_cast<std::uint32_t>(piece.blocks.size())});
    layout_.places.insert(layout_.places.end(), run_.places.begin() + blocks.begin,
                          run_.places.begin() + blocks.end);
    layout_.inputs.insert(layout_.inputs.end(), run_.inputs.begin() + blocks.begin,
                          run_.inputs.begin() + blocks.end);
    for (std::uint32_t& input : std::span(layout_.inputs).last(origin_ == 0 ? 0 : blocks.size()))
      input -= static_cast<std::uint32_t>(origin_);
    step.segments.end += std::ssize(pieces);
    step.blocks.end += blocks.size();
    if (blocks.size() > 0) step.first_place = run_.places[blocks.begin];
    layout_.step_blocks = std::max(layout_.step_blocks, step.blocks.size());
    layout_.step_segments = std::max(layout_.step_segments, step.segments.size());
    return true;
  }

  void take_whole(const std::vector<Strand>& strands) {
    is_chunked_ = false;
    pieces_.resize(strands.size());
    std::ranges::transform(strands, pieces_.begin(), [](const Strand& each) {
      return Piece{each, 0};
    });
  }

  // Sorts the pieces by chunk. Every row gets a piece in the first chunk, if only to clear its
  // sums.
  void cut_into_pieces(const std::vector<Strand>& strands, Index first_input, Index chunk_cols) {
    const auto chunk_at = [&](Index at) {
      return static_cast<std::int32_t>((run_.inputs[at] - first_input) / chunk_cols);
    };
    std::int32_t first_chunk = std::numeric_limits<std::int32_t>::max();
    for (const Strand& strand : strands) {
      if (strand.blocks.size() > 0)
        first_chunk = std::min(first_chunk, chunk_at(strand.blocks.begin));
    }
    pieces_.clear();
    is_chunked_ = false;
    for (const Strand& strand : strands) {
      const Range blocks = strand.blocks;
      Index at = blocks.begin;
      for (std::int32_t chunk = strand.is_rest ? chunk_at(at) : first_chunk;;
           chunk = chunk_at(at)) {
        const Index begin = at;
        const Index end_input = first_input + (chunk + Index{1}) * chunk_cols;
        while (at < blocks.end && run_.inputs[at] < end_input) ++at;
        pieces_.push_back({{strand.row, strand.height, strand.is_rest, {begin, at}}, chunk});
        is_chunked_ |= chunk != first_chunk;
        if (at == blocks.end) break;
      }
    }
    if (!is_chunked_) return;
    std::ranges::stable_sort(pieces_, {}, &Piece::chunk);
  }

  // Makes the next step pack the block columns in `touched_`, which lie within `columns` of
  // `origin_`.
  void add_packs(Index columns) {
    if (touched_.empty()) return;
    seen_.resize(std::max<std::size_t>(seen_.size(), columns));
    std::erase_if(touched_, [&](std::int32_t column) {
      return std::exchange(seen_[column - origin_], 1) != 0;
    });
    std::ranges::sort(touched_);
    std::vector<BlockSpan>& packs = layout_.packs;
    const std::size_t first = packs.size();
    for (const std::int32_t column : touched_) {
      seen_[column - origin_] = 0;
      if (packs.size() == first ||
          (column - packs.back().first - packs.back().count) * form_.block.cols >=
              kShortestSkippedGap) {
        packs.push_back({column, 0});
      }
      packs.back().count = column + 1 - packs.back().first;
    }
    layout_.panel_cols = std::max(layout_.panel_cols, touched_.back() + 1 - origin_);
  }

  void begin_step(bool accumulate, int height) {
    const auto empty_at_end = [](const auto& all) {
      return Range{std::ssize(all), std::ssize(all)};
    };
    const Index packed = layout_.steps.empty() ? 0 : layout_.steps.back().packs.end;
    layout_.steps.push_back({.group = group_,
                             .origin = origin_,
                             .packs = {packed, std::ssize(layout_.packs)},
                             .segments = empty_at_end(layout_.segments),
                             .blocks = empty_at_end(layout_.places),
                             .stores = empty_at_end(layout_.stores),
                             .first_input = std::ssize(layout_.inputs),
                             .whole_band = whole_band_,
                             .resumes_after = std::nullopt,
                             .height = height,
                             .accumulate = accumulate,
                             .in_order = true});
  }

  void add_segment(const Piece& piece, bool accumulate) {
    Index at = piece.blocks.begin;
    do {
      const Index supernodes =
          std::min(piece.blocks.end - at, std::max<Index>(most_blocks_, piece.height)) /
          piece.height;
      const Index count = supernodes * piece.height;
      const Step& last = layout_.steps.back();
      if (last.accumulate != accumulate || last.height != piece.height ||
          last.blocks.size() + count > most_blocks_) {
        begin_step(accumulate, piece.height);
      }
      Step& step = layout_.steps.back();
      layout_.segments.push_back({piece.row, static_cast<std::uint32_t>(supernodes)});
      for (Index top = at; top < at + count; top += piece.height)
        layout_.inputs.push_back(static_cast<std::uint32_t>(run_.inputs[top] - origin_));
      ++step.segments.end;
      if (count > 0 && run_.places[at + count - 1] - run_.places[at] != count - 1)
        layout_.has_whole_segments = false;
      for (const Index end = at + count; at < end; ++at, ++step.blocks.end) {
        if (step.blocks.size() > 0 && layout_.places.back() + 1 != run_.places[at])
          step.in_order = false;
        if (step.blocks.size() == 0) step.first_place = run_.places[at];
        layout_.places.push_back(run_.places[at]);
      }
      layout_.step_blocks = std::max(layout_.step_blocks, step.blocks.size());
      layout_.step_segments = std::max(layout_.step_segments, step.segments.size());
      accumulate = true;
    } while (at < piece.blocks.end);
  }

  void add_stores(std::span<const BlockRow> band, Range rows) {
    for (auto i = static_cast<std::int32_t>(rows.begin); i < rows.end; ++i) {
      if (i == rows.begin || band[i].output != band[i - 1].output + 1) {
        const auto row = static_cast<std::int32_t>(band[i].output - group_ * form_.grid.rows);
        layout_.stores.push_back({{row, 0}, i, stored_ + i});
      }
      ++layout_.stores.back().rows.count;
    }
    layout_.steps.back().stores.end = std::ssize(layout_.stores);
  }

  Layout& layout_;
  const Pattern& pattern_;
  const bool by_stored_rows_;
  const CanonicalProblem form_;
  const Tiling& tiling_;
  const BlockCoordinates of_block_;
  const Index most_blocks_;
  std::vector<bool> needs_writer_;
  std::vector<bool> is_empty_;

  SortedRun run_;
  std::vector<BlockRow> rows_;
  std::int32_t stored_ = 0;
  Index group_ = 0;
  Index origin_ = 0;
  BlockSpan whole_band_{};
  bool packs_chunks_ = false;
  bool is_chunked_ = false;

  std::vector<Piece> pieces_;
  std::vector<std::int32_t> touched_;
  std::vector<std::uint8_t> seen_;
};

}  // namespace

Layout::Layout(const Problem& problem, const Schedule& schedule, const Tiling& tiling) {
  const DistinctRuns distinct(schedule);
  std::vector<Index> pieces_written(distinct.runs.size());
  for (std::size_t i = 0; i < schedule.tasks.size(); ++i) {
    const Task& task = schedule.tasks[i];
    if (task.sink == Sink::write) pieces_written[distinct.of_task[i]] += task.pieces.size();
  }
  const bool has_adds = adds_to_output(schedule);

  Builder builder(*this, problem, tiling, follows_stored_rows(schedule, problem));
  std::vector<Range> run_steps;
  std::vector<Index> run_outputs;
  for (std::size_t i = 0; i < distinct.runs.size(); ++i) {
    const Range run = distinct.runs[i];
    const Index first_step = std::ssize(steps);
    // If a run is the only writer of its rows, in every piece, it can also write the empty rows
    // between them.
    const bool absorb_gaps = !has_adds && pieces_written[i] == schedule.num_pieces();
    run_outputs.push_back(
        builder.add_run(std::span(schedule.order).subspan(run.begin, run.size()), absorb_gaps));
    run_steps.push_back({first_step, std::ssize(steps)});
  }
  const Packing packing = tiling.kernel->packing;
  if (packing == Packing::slices) cut_into_slices(*this);
  in_order = std::ranges::all_of(steps, [](const Step& step) { return step.in_order; });
  num_blocks = std::ssize(places);
  inputs.resize(inputs.size() + kMostAhead);
  places.resize(num_blocks + kMostAhead);
  if ((packing == Packing::elements || is_sliced) &&
      std::reduce(inputs.begin(), inputs.end(), 0U, std::bit_or()) >> 16 == 0) {
    short_inputs.assign(inputs.begin(), inputs.end());
    inputs = std::vector<std::uint32_t>();
  }
  for (const Index run : distinct.of_task) {
    task_steps.push_back(run_steps[run]);
    task_outputs.push_back(run_outputs[run]);
  }
  for (const Reduction& reduction : schedule.reductions) {
    absorbed.push_back(reduction.outputs.size() == 0 ||
                       builder.was_absorbed(reduction.outputs.begin));
  }
}

std::size_t Layout::memory_bytes() const {
  return bytes_of(task_steps) + bytes_of(task_outputs) + bytes_of(steps) + bytes_of(packs) +
         bytes_of(segments) + bytes_of(stores) + bytes_of(inputs) + bytes_of(short_inputs) +
         bytes_of(places) + slabs.memory_bytes();
}

}  // namespace tilemul::cpu
