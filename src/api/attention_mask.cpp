#include "api/attention_mask.hpp"

#include <atomic>
#include <cstring>
#include <limits>

#include "backend/buffers.hpp"
#include "cpu/runtime/team.hpp"
#include "matrix/pattern_builder.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

// Matches the queries and keys that attention takes at a time, on the CPU and on a GPU.
constexpr Shape kMaskBlock{64, 64};

// A mask as one bit for each element. A broadcast axis is stored only once.
class MaskBits {
 public:
  // read(offset, stride, count) gives the bits of up to 64 elements.
  template <class Read>
  MaskBits(const Dims& shape, const Dims& strides, Index keys, const Read& read,
           const Target& target, const Context& context)
      : pitch_(ceil_div(keys, kWordBits)) {
    Dims steps;
    for (int back = 4; back > 1; --back) {
      steps.push_back(broadcast_stride(shape, strides, back));
      extents_.push_back(steps[-1] == 0 ? 1 : shape[-back]);
    }
    const Index stride = broadcast_stride(shape, strides, 1);
    const Index rows = extents_.product();
    words_.resize(rows * pitch_);
    constexpr double kCyclesPerElement = 0.25;
    const cpu::Team team(kCyclesPerElement * real(rows * keys), target, context);
    team.split(rows, [&](int /*worker*/, Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        cpu::stop_if_interrupted();
        const Index first = strided_offset(row, extents_, steps);
        for (Index key = 0; key < keys; key += kWordBits) {
          words_[row * pitch_ + key / kWordBits] =
              read(first + key * stride, stride, std::min(kWordBits, keys - key));
        }
      }
    });
  }

  [[nodiscard]] bool differs_by_sequence() const { return extents_[0] > 1; }
  [[nodiscard]] bool differs_by_head() const { return extents_[1] > 1; }
  [[nodiscard]] Index rows() const { return extents_[2]; }
  [[nodiscard]] Index pitch() const { return pitch_; }

  [[nodiscard]] const Word* of(Index sequence, Index head) const {
    const Index matrix = sequence % extents_[0] * extents_[1] + head % extents_[1];
    return words_.data() + matrix * rows() * pitch_;
  }

 private:
  Dims extents_;
  Index pitch_;
  std::vector<Word> words_;
};

// Returns a bit for each term that is not −∞, and sets `adds` if any of those is not zero. Terms
// are compared as integers, which the compiler can vectorise.
template <class T>
Word read_terms(const T* first, Index stride, Index count, std::atomic<bool>& adds) {
  using Bits = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;
  const auto hidden = std::bit_cast<Bits>(convert<T>(-std::numeric_limits<float>::infinity()));
  std::array<std::uint8_t, kWordBits> flags;  // NOLINT(*-member-init)
  Bits others = 0;
  const auto walk = [&](auto step) {
    for (Index i = 0; i < count; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, first + i * step, sizeof bits);
      flags[i] = bits != hidden ? 1 : 0;
      others |= bits != hidden ? bits : 0;
    }
  };
  stride == 1 ? walk(std::integral_constant<Index, 1>()) : walk(stride);
  if (static_cast<Bits>(others << 1) != 0 && !adds.load(std::memory_order_relaxed)) adds = true;
  return pack_flags(flags.data(), 1, count);
}

// If the view is on a GPU, copies all from its lowest address to its highest into `memory`.
ConstView on_host(ConstView view, std::optional<Array>& memory, const Context& context) {
  if (view.device == kHost) return view;
  Range reach{0, 1};
  for (int axis = 0; axis < view.rank(); ++axis)
    (view.strides[axis] < 0 ? reach.begin : reach.end) +=
        (view.shape[axis] - 1) * view.strides[axis];
  const Index before = -reach.begin * size_of(view.dtype);
  const void* lowest = static_cast<const std::byte*>(view.data) - before;
  memory = Array::uninitialized(view.dtype, {reach.size()});
  transfer(ConstView(lowest, view.dtype, {reach.size()}).on_cuda(view.device), memory->view(),
           context);
  view.data = static_cast<const std::byte*>(memory->view().data) + before;
  view.device = kHost;
  return view;
}

void check_broadcasts(const Dims& shape, const AttentionCall& call) {
  const Dims full{std::ssize(call.sequences), call.heads, call.queries, call.keys};
  if (broadcasts_to(shape, full)) return;
  fail<ShapeError>("mask has shape ", shape,
                   "; expected one that broadcasts to [batch, heads, queries, keys], ", full,
                   shape == Dims{full[0], full[3]}
                       ? "; give a mask of padding the shape [batch, 1, 1, keys]"
                       : "");
}

// Adds the block rows of one head of one sequence. A pattern's rows are positions, whereas a mask's
// rows are queries.
void add_group(PatternBuilder& builder, const AttentionCall& call, const MaskBits& bits,
               Shape shape, Shape block, Index sequence, Index head) {
  const Index offset = call.sequences[sequence].offset;
  const Word* words = bits.of(sequence, head);
  const Masks masks = call.pattern ? Masks::of(*call.pattern) : Masks{};
  const Index grid_rows = ceil_div(shape.rows, block.rows);
  for (Index row = 0; row < grid_rows; ++row, builder.end_row()) {
    const Index first_query = row * block.rows - offset;
    if (first_query + block.rows <= 0 || first_query >= call.queries) continue;
    const auto add = [&](Index column, BlockMask own) {
      builder.add(column, [&](Index i, Index j, Index count) -> Word {
        // A row without a query copies the nearest query's row, so that the block can stay whole.
        const Index query = std::clamp<Index>(first_query + i, 0, bits.rows() - 1);
        const Index key = column * block.cols + j;
        if (key >= call.keys) return 0;
        return own.run(i * block.cols + j, count) &
               read_bits(words + query * bits.pitch(), key, std::min(count, call.keys - key));
      });
    };
    if (call.pattern) {
      const Index own_row = call.grouping.of(sequence, head) * grid_rows + row;
      Index number = call.pattern->indptr()[own_row];
      for (const Index column : columns_of(*call.pattern, own_row)) add(column, masks[number++]);
      continue;
    }
    const Index position = row * block.rows;
    const Index begin = std::max<Index>(0, position - call.window.before);
    const Index end = std::min(call.keys, position + block.rows + call.window.after);
    for (Index column = begin / block.cols; column * block.cols < end; ++column) add(column, {});
  }
}

void narrow_pattern(AttentionCall& call, const MaskBits& bits) {
  const auto [least, most] = std::ranges::minmax(call.sequences, {}, &Sequence::offset);
  const bool by_sequence =
      bits.differs_by_sequence() || least.offset != most.offset || call.grouping.per_sequence > 0;
  const bool by_head = bits.differs_by_head() || call.grouping.by_head;
  const Index sequences = by_sequence ? std::ssize(call.sequences) : 1;
  const Index heads = by_head ? call.heads : 1;
  const Shape block = call.pattern ? call.pattern->block() : kMaskBlock;
  const Shape shape = call.pattern
                          ? call.pattern->shape()
                          : Shape{std::max<Index>(most.offset + call.queries, 0), call.keys};
  PatternBuilder builder(shape, block, sequences * heads);
  for (Index group = 0; group < sequences * heads; ++group)
    add_group(builder, call, bits, shape, block, group / heads, group % heads);
  call.pattern = builder.finish();
  call.grouping = {by_sequence ? heads : 0, by_head};
}

}  // namespace

void apply_mask(AttentionCall& call, const std::variant<Flags, ConstView>& mask, bool for_gradient,
                const Target& target, const Context& context) {
  const bool is_empty = std::ssize(call.sequences) * call.heads * call.queries * call.keys == 0;
  if (const auto* flags = std::get_if<Flags>(&mask)) {
    check_flags(*flags, "mask");
    check_broadcasts(flags->shape, call);
    const auto read = [&](Index offset, Index stride, Index count) {
      return pack_flags(flags->data + offset, stride, count);
    };
    if (!is_empty)
      narrow_pattern(call, {flags->shape, flags->strides, call.keys, read, target, context});
    return;
  }
  const auto& given = std::get<ConstView>(mask);
  check_readable(given, "mask");
  check_broadcasts(given.shape, call);
  std::atomic<bool> adds = for_gradient;
  if (!is_empty) {
    std::optional<Array> memory;
    const ConstView terms = on_host(given, memory, context);
    visit_dtype(terms.dtype, [&]<class T>(T) {
      const auto read = [&](Index offset, Index stride, Index count) {
        return read_terms(static_cast<const T*>(terms.data) + offset, stride, count, adds);
      };
      narrow_pattern(call, {terms.shape, terms.strides, call.keys, read, target, context});
    });
  }
  if (adds) call.bias = dense_bias_of(given);
}

}  // namespace tilemul
