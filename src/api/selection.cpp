#include <cmath>

#include "api/attention_call.hpp"
#include "api/devices.hpp"
#include "backend/buffers.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr Index kMostProbes = 16;

void check_share(std::string_view argument, double share) {
  if (std::isnan(share) || share < 0 || share > 1)
    fail<ArgumentError>(argument, " is ", share, "; a share must be from 0 to 1");
}

// The part of a selection that depends only on the shapes and the options.
struct Selection {
  Selection(const Dims& q, const Dims& k, const SelectionOptions& options) {
    attention_shape(q, k, k);
    check_attention_block(options.block);
    check_between("probes", options.probes, 1, kMostProbes);
    check_share("threshold", options.threshold);
    const double* share = std::get_if<double>(&options.keep);
    const Index count = share == nullptr ? std::get<Index>(options.keep) : 0;
    if (share != nullptr) check_share("keep", *share);
    check_between("keep", count, 0, kMaxSide);
    sequences = sequences_of({.causal = options.causal,
                              .q_offset = options.q_offset,
                              .key_starts = options.key_starts,
                              .key_lengths = options.key_lengths},
                             q[0], q[2], k[2]);
    rule = {.block = options.block,
            .queries = q[2],
            .probe_stride = ceil_div(options.block.rows, options.probes),
            .is_causal = options.causal != Causal::none,
            .share = share == nullptr ? 0 : *share,
            .count = count,
            .threshold = options.threshold};
    // Shares add up to one, so at most 1 / threshold blocks can reach the threshold.
    const auto reaching =
        static_cast<Index>(std::min(std::ceil(1 / rule.threshold), real(kMaxSide)));
    Index length = 0;
    for (const Sequence& sequence : sequences) {
      for (Index row = 0; row < rule.block_rows(); ++row) {
        const RowChoice choice = rule.choice(sequence, row);
        length = std::max(length, std::min(choice.count, choice.forced() + reaching));
      }
    }
    shape = {q[0], q[1], rule.block_rows(), length};
    if (shape.product() > kMaxSide) {
      fail<ShapeError>("the lists, of shape ", shape, ", would have over ", kMaxSide,
                       " entries; keep fewer blocks, or take larger ones");
    }
  }

  std::vector<Sequence> sequences;
  SelectionRule rule{};
  Dims shape;
};

}  // namespace

Dims selection_shape(const Dims& q, const Dims& k, const SelectionOptions& options) {
  return Selection(q, k, options).shape;
}

void select_blocks(const ConstView& q, const ConstView& k, std::span<std::int32_t> lists,
                   const SelectionOptions& options, const Target& target, const Context& context) {
  auto [sequences, rule, shape] = Selection(q.shape, k.shape, options);
  AttentionCall probes = attention_call({q, k, k}, {.scale = options.scale,
                                                    .key_starts = options.key_starts,
                                                    .key_lengths = options.key_lengths});
  if (std::ssize(lists) != shape.product()) {
    fail<ShapeError>("lists has ", lists.size(), " entries; expected those of ", shape);
  }
  View words(static_cast<void*>(lists.data()), DType::float32, shape);
  words.device = q.device;
  check_same_device(words, "q", k, "k");
  check_apart(words, "lists", q, "q");
  check_apart(words, "lists", k, "k");
  if (lists.empty()) return;
  probes.queries = rule.probes_before(rule.queries);
  probes.q.first = probes.q.first.at(rule.first_probe(), 0);
  probes.q.first.row_stride *= rule.probe_stride;
  probes.value_depth = 0;
  backend_for(target, q.device)
      .select_blocks({std::move(probes), std::move(sequences), rule, lists.data(), shape[3]},
                     cpu::host_of(target), context);
}

}  // namespace tilemul
