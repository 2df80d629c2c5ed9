#include "cpu/spmm/slabs.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "matrix/support.hpp"
#include "support/numbers.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"

namespace tilemul::cpu {
namespace {

using Units = std::vector<std::int32_t>;
using Mask = std::uint16_t;

// The size of a band's masks, in units. There is one mask for each row of a matrix register.
Index units_of_masks(Index band_bytes) {
  return band_bytes / kSlabUnitBytes * Index{sizeof(Mask)} / kTermsInUnit;
}

void append_compressed(Units& all, std::span<const std::int32_t> band) {
  const std::size_t first = all.size();
  std::size_t next = first + units_of_masks(std::ssize(band) * kTermsInUnit);
  all.resize(next + band.size());
  auto* masks = reinterpret_cast<std::byte*>(&all[first]);
  for (; !band.empty(); band = band.subspan(kHalfSlabRows), masks += sizeof(Mask)) {
    Mask mask = 0;
    for (Index i = 0; i < kHalfSlabRows; ++i) {
      const unsigned is_kept = band[i] != 0 ? 1 : 0;
      all[next] = band[i];
      next += is_kept;
      mask |= is_kept << i;
    }
    std::memcpy(masks, &mask, sizeof mask);
  }
  all.resize(next);
}

void expand(CompressedBand band, Index bytes) {
  for (Index i = 0; i < bytes / kTermsInUnit; ++i) {
    const bool is_kept = (band.masks[i / kHalfSlabRows] >> i % kHalfSlabRows & 1U) != 0;
    const std::int32_t unit = is_kept ? *band.units++ : 0;
    std::memcpy(band.to + i * kTermsInUnit, &unit, sizeof unit);
  }
}

}  // namespace

SlabLayout::SlabLayout(const Problem& problem, const Tiling& tiling)
    : indices_(problem.pattern.indices()),
      kernel_(tiling.kernel),
      compresses_(tiling.compresses),
      span_cols_(tiling.chunk_cols) {
  const CanonicalProblem form = canonical_form(problem);
  block_ = form.block;
  by_columns_ = form.by_columns;
  slabs_in_span_ = ceil_div(span_cols_ * block_.cols, kSlabTerms);
  padding_ = slabs_in_span_ * kSlabTerms - span_cols_ * block_.cols;
  slabs_in_strip_ = ceil_div(form.grid.cols, span_cols_) * slabs_in_span_;
}

void SlabLayout::add_band(std::span<const BlockRow> rows, const SortedRun& run) {
  const Index strips = ceil_div(std::ssize(rows) * block_.rows, kSlabRows);
  Band band{.segments = {std::ssize(segments_), 0},
            .sources = {std::ssize(sources_), 0},
            .bytes = 0,
            .first_offset = std::ssize(offsets_)};
  // For each slab, the rows that have a block in it.
  std::vector<std::uint32_t> present(strips * slabs_in_strip_);
  for (Index row = 0; row < std::ssize(rows); ++row) {
    const Range blocks = rows[row].blocks;
    Index next_slab = 0;
    for (Index at = blocks.begin; at < blocks.end; ++at) {
      if (by_columns_ || at == blocks.begin || run.places[at] != run.places[at - 1] + 1 ||
          sources_.back().count == std::numeric_limits<std::uint16_t>::max()) {
        sources_.push_back({run.places[at], run.inputs[at], 0, static_cast<std::uint16_t>(row)});
      }
      ++sources_.back().count;
      const Index position = position_of(run.inputs[at]);
      next_slab = std::max(next_slab, position / kSlabTerms);
      for (; next_slab * kSlabTerms < position + block_.cols; ++next_slab) {
        for (Index i = row * block_.rows; i < (row + 1) * block_.rows; ++i)
          present[i / kSlabRows * slabs_in_strip_ + next_slab] |= 1U << i % kSlabRows;
      }
    }
  }
  band.sources.end = std::ssize(sources_);
  add_segments(band, present, strips);
  largest_band_bytes_ = std::max(largest_band_bytes_, band.bytes);
  bands_.push_back(band);
}

// Segments are ordered by span, so that all strips use a span's tokens while they are in L1.
void SlabLayout::add_segments(Band& band, std::span<const std::uint32_t> present, Index strips) {
  offsets_.resize(offsets_.size() + present.size());
  std::vector<bool> has_begun(strips);
  const Index spans = slabs_in_strip_ / slabs_in_span_;
  for (Index span = 0; span < spans; ++span) {
    for (Index strip = 0; strip < strips; ++strip) {
      SlabSegment segment{};
      for (Index column = 0; column < slabs_in_span_; ++column) {
        const Index slab = strip * slabs_in_strip_ + span * slabs_in_span_ + column;
        if (present[slab] == 0) continue;
        offsets_[band.first_offset + slab] =
            static_cast<std::int32_t>(band.bytes + segment.count * kSlabBytes);
        segment.present |= present[slab];
        segment.columns[segment.count++] = static_cast<std::uint8_t>(column);
      }
      if (segment.count == 0 && (has_begun[strip] || span + 1 < spans)) continue;
      segment.span = segment.count == 0 ? 0 : static_cast<std::uint32_t>(span);
      segment.strip = static_cast<std::uint8_t>(strip);
      segment.is_first = !has_begun[strip];
      has_begun[strip] = true;
      segments_.push_back(segment);
      band.bytes += bytes_of_segment(segment.count);
    }
  }
  band.segments.end = std::ssize(segments_);
}

std::size_t SlabLayout::memory_bytes() const {
  return bytes_of(bands_) + bytes_of(segments_) + bytes_of(sources_) + bytes_of(offsets_);
}

SpmmArgs SlabLayout::args_of(Index band, const std::byte* values) const {
  SpmmArgs args{};
  args.slab_segments = segments_.data() + bands_[band].segments.begin;
  args.num_segments = bands_[band].segments.size();
  args.terms = static_cast<int>(slabs_in_span_ * kSlabTerms);
  args.values = values;
  return args;
}

void SlabLayout::multiply(Index band, const Operands& operands, Index token,
                          const PrefetchHint& output) const {
  const auto& [values, is_packed, panel, group_bytes, tokens, sums, scratch] = operands;
  const bool is_in_place = is_packed && !compresses_;
  SpmmArgs args = args_of(band, is_in_place ? packed_band(values, band).data() : scratch);
  CompressedBand compressed{};
  if (token == 0 && !is_packed) fill(band, values, scratch);
  if (token == 0 && is_packed && compresses_) {
    compressed = compressed_band(values, band, scratch);
    args.compressed = &compressed;
  }
  args.tokens = static_cast<int>(std::min(kSlabTokens, tokens - token));
  args.dense = panel + token / kTokensTogether * group_bytes;
  args.dense_stride = group_bytes;
  args.sums = sums;
  args.hints[0] = output;
  // One turn has time to prefetch a quarter of the next band. With fewer than four turns, the
  // kernel prefetches within this band instead.
  const Index turns = ceil_div(tokens, kSlabTokens);
  constexpr int kSlabsAhead = 4;
  if (is_in_place && turns < kSlabBytes / kSlabSumsStride) {
    args.values_ahead = token == 0 ? kSlabsAhead : 0;
  } else if (is_packed) {
    const std::span next = packed_band(values, band + 1);
    const Index share = std::ssize(next) / kSlabSumsStride / turns;
    args.hints[1] = {next.data() + token / kSlabTokens * share * kSlabSumsStride, kSlabSumsStride,
                     kSlabSumsStride, share};
  }
  kernel_->run(args);
}

// Calls move(stored position, packed position, bytes) for pieces of kRows × kTerms, which are
// contiguous in both layouts. kIsWhole means that a piece is as wide as its block, and that no span
// is padded.
template <Index kRows, Index kTerms, bool kIsWhole, class Move>
void SlabLayout::for_each_piece(const Band& band, const Move& move) const {
  // Local copies, which the compiler need not reload after each store.
  const Index rows = block_.rows;
  const Index cols = kIsWhole ? kTerms : block_.cols;
  const Index row_stride = by_columns_ ? 1 : cols;
  const Index col_stride = by_columns_ ? rows : 1;
  for (const Source& source :
       std::span(sources_).subspan(band.sources.begin, band.sources.size())) {
    const std::span inputs(by_columns_ ? &source.input : &indices_[source.place], source.count);
    for (Index i = 0; i < rows; i += kRows) {
      const Index row = source.row * rows + i;
      const std::int32_t* offsets =
          &offsets_[band.first_offset + row / kSlabRows * slabs_in_strip_];
      const Index in_slab = offset_in_slab(row % kSlabRows);
      Index stored = source.place * rows * cols + i * row_stride;
      for (const Index input : inputs) {
        auto term = static_cast<std::size_t>(kIsWhole ? input * kTerms : position_of(input));
        for (Index j = 0; j < cols; j += kTerms, term += kTerms) {
          move(stored + j * col_stride,
               offsets[term / kSlabTerms] + in_slab +
                   term % kSlabTerms / kTermsInUnit * kSlabUnitBytes + term % kTermsInUnit,
               std::integral_constant<std::size_t, kRows * kTerms>{});
        }
        stored += rows * cols;
      }
    }
  }
}

template <class Move>
void SlabLayout::for_each_piece(const Band& band, const Move& move) const {
  if (block_.cols == 1) return for_each_piece<1, 1, true>(band, move);
  if (by_columns_ || block_.cols % kTermsInUnit != 0)
    return for_each_piece<1, 1, false>(band, move);
  if (block_.cols > kTermsInUnit) return for_each_piece<1, kTermsInUnit, false>(band, move);
  if (block_.rows % 4 != 0) return for_each_piece<1, kTermsInUnit, true>(band, move);
  for_each_piece<4, kTermsInUnit, true>(band, move);
}

void SlabLayout::fill(Index band, const std::byte* stored, std::byte* to) const {
  std::memset(to, 0, bands_[band].bytes);
  for_each_piece(bands_[band], [=](Index from, std::size_t at, auto bytes) {
    std::memcpy(to + at, stored + from, bytes);
  });
  kernel_->arithmetic.sum_weights(args_of(band, to), reinterpret_cast<std::int32_t*>(to));
}

Array SlabLayout::pack(const std::byte* stored) const {
  const Index count = std::ssize(bands_);
  const Index header = round_up((count + 1) * Index{sizeof(Index)}, kCacheLine);
  std::vector<Index> starts{header};
  Units compressed;
  Units filled(compresses_ ? largest_band_bytes_ / kTermsInUnit : 0);
  for (Index band = 0; band < count; ++band) {
    const Index bytes = bands_[band].bytes;
    if (compresses_) {
      note_progress(bytes);
      fill(band, stored, reinterpret_cast<std::byte*>(filled.data()));
      append_compressed(compressed, std::span(filled).first(bytes / kTermsInUnit));
    }
    starts.push_back(compresses_ ? header + std::ssize(compressed) * kTermsInUnit
                                 : starts.back() + bytes);
  }
  Array packed = Array::uninitialized(DType::float32, {1, 1, starts.back() / kTermsInUnit});
  auto* const to = static_cast<std::byte*>(packed.view().data);
  std::ranges::copy(std::as_bytes(std::span(starts)), to);
  std::ranges::copy(std::as_bytes(std::span(compressed)), to + header);
  for (Index band = 0; !compresses_ && band < count; ++band) {
    note_progress(bands_[band].bytes);
    fill(band, stored, to + starts[band]);
  }
  return packed;
}

void SlabLayout::unpack(const std::byte* packed, std::byte* stored) const {
  std::vector<std::byte> expanded(compresses_ ? largest_band_bytes_ : 0);
  for (Index band = 0; band < std::ssize(bands_); ++band) {
    if (compresses_) expand(compressed_band(packed, band, expanded.data()), bands_[band].bytes);
    const std::byte* filled = compresses_ ? expanded.data() : packed_band(packed, band).data();
    for_each_piece(bands_[band], [=](Index to, std::size_t from, auto bytes) {
      std::memcpy(stored + to, filled + from, bytes);
    });
  }
}

std::span<const std::byte> SlabLayout::packed_band(const std::byte* packed, Index band) const {
  if (band == std::ssize(bands_)) return {};
  const Index* starts = reinterpret_cast<const Index*>(packed) + band;
  return {packed + starts[0], packed + starts[1]};
}

CompressedBand SlabLayout::compressed_band(const std::byte* packed, Index band,
                                           std::byte* to) const {
  const std::byte* first = packed_band(packed, band).data();
  return {reinterpret_cast<const Mask*>(first),
          reinterpret_cast<const std::int32_t*>(first) + units_of_masks(bands_[band].bytes), to};
}

}  // namespace tilemul::cpu
