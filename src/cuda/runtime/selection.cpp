// Chooses key blocks. Attention's forward kernel weighs them, for a wave of block rows at a time.

#include "cuda/kernels/entry_points.hpp"
#include "cuda/runtime/operations.hpp"

namespace tilemul::cuda {

void run_selection(const SelectionCall& call, const Target& /*target*/, const Context& context) {
  const Stream stream(call.probes.device, context);
  const SelectionRule& rule = call.rule;
  const DType sum = sum_type(call.probes.q.first.dtype);
  const Index heads = call.probes.heads;
  const Index columns = std::max<Index>(ceil_div(call.probes.keys, rule.block.cols), 2);
  const Index part_bytes = ceil_div(rule.block.rows, rule.probe_stride) * 2 * size_of(sum);
  const Index row_bytes = Dims{heads, columns, part_bytes + Index{sizeof(float)}}.product();
  const Index wave = std::clamp<Index>(kKeptScratchBytes / row_bytes, 1, rule.block_rows());
  const Scratch scratch(stream, wave * row_bytes, context);
  auto* shares = reinterpret_cast<float*>(scratch.data() + wave * heads * columns * part_bytes);

  AttentionCall probes = call.probes;
  for (Index number = 0; number < std::ssize(call.sequences); ++number) {
    probes.sequences = {call.probes.sequences[number]};
    probes.k.first = probes.v.first = call.probes.k.at(number, 0);
    for (Index first = 0; first < rule.block_rows(); first += wave) {
      const Range rows{first, std::min(first + wave, rule.block_rows())};
      const RowChoice last = rule.choice(call.sequences[number], rows.end - 1);
      const Index first_probe = rule.probes_before(first * rule.block.rows);
      probes.q.first = call.probes.q.at(number, 0, first_probe);
      probes.queries = last.probes.end - first_probe;
      const Heads<std::byte> parts{{scratch.data(), sum, 2, 1}, 0, 2 * probes.queries};
      const Index part_stride = heads * parts.head_stride;
      weigh_key_blocks(probes, rule.block.cols, std::max<Index>(last.seen.end, 2), parts,
                       part_stride, stream);
      stream.launch(choice_kernel(sum), {ceil_div(rows.size(), kMostAttentionWarps), heads},
                    {.rule = rule,
                     .sequence = call.sequences[number],
                     .block_rows = rows,
                     .parts = {parts.first.as_const(), 0, parts.head_stride},
                     .part_stride = part_stride,
                     .shares = shares,
                     .columns = columns,
                     .lists = call.lists + number * heads * rule.block_rows() * call.length,
                     .length = call.length});
    }
  }
}

}  // namespace tilemul::cuda
