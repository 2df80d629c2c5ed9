#pragma once

// The softmax and its gradient. A team of lanes takes a row of elements. Each lane writes only the
// elements that it alone reads, so the kernel can run in place.

#include "cuda/kernels/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

template <class Sum>
class Row {
 public:
  using Args = RowsArgs;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Row row(args, place.x * (kThreads / args.lanes) + thread_index() / args.lanes, place.z);
    if (args.operation == Args::softmax) return row.softmax();
    if (args.operation == Args::softmax_gradient) return row.gradient();
    row.write([&](Element at) { return row.input(at); });
  }

 private:
  struct Element {
    int block;
    int col;
  };

  TILEMUL_DEVICE Row(const Args& args, Index number, Index z) : args_(args) {
    const BlockRowList& block_rows = args.block_rows;
    const Index block_row = number / block_rows.block.rows;
    const Index within = number % block_rows.block.rows;
    const Index row = block_row % block_rows.per_group * block_rows.block.rows + within;
    within_ = static_cast<int>(within);
    input_ = args.input.at(args.batch, z).at(within, 0);
    gradients_ = args.gradients.at(args.batch, z).at(within, 0);
    out_ = args.out.at(args.batch, z).at(within, 0);
    // Lanes without a row do not return, since all lanes must take part in the shuffles.
    if (number < args.rows)
      entries_ = {block_rows.starts[block_row], block_rows.starts[block_row + 1]};
    if (row >= block_rows.shape.rows) return;
    kept_ = {args.keep == Keep::upper ? row : 0, args.keep == Keep::lower
                                                     ? lesser(row + 1, block_rows.shape.cols)
                                                     : block_rows.shape.cols};
  }

  // Calls body(element, whether it is kept) for this lane's share.
  template <class Body>
  TILEMUL_DEVICE void for_each(const Body& body) const {
    const int width = static_cast<int>(args_.block_rows.block.cols);
    for (RowCursor at(entries_.begin, width, thread_index() % args_.lanes, args_.lanes);
         at.entry < entries_.end; at.advance()) {
      const Entry entry = args_.block_rows.entries[at.entry];
      const Index col = Index{entry.column} * width + at.col;
      body(Element{entry.block, at.col},
           col >= kept_.begin && col < kept_.end &&
               args_.block_rows.masks[entry.block].has(args_.block_rows.element(within_, at.col)));
    }
  }

  [[nodiscard]] TILEMUL_DEVICE Sum input(Element at) const {
    return load<Sum>(input_.shifted(at.block * args_.input.stride).at(0, at.col));
  }
  [[nodiscard]] TILEMUL_DEVICE Sum incoming(Element at) const {
    return load<Sum>(gradients_.shifted(at.block * args_.gradients.stride).at(0, at.col));
  }

  template <class Value>
  TILEMUL_DEVICE void write(const Value& value) const {
    for_each([&](Element at, bool is_kept) {
      store<Sum>(out_.shifted(at.block * args_.out.stride).at(0, at.col), is_kept ? value(at) : 0);
    });
  }

  TILEMUL_DEVICE void softmax() const {
    Sum own_most = -kInfinity<Sum>;
    Sum total = 0;
    for_each([&](Element at, bool is_kept) {
      const Sum x = is_kept ? input(at) : -kInfinity<Sum>;
      if (x == -kInfinity<Sum>) return;
      const Sum smaller = std::exp(-std::fabs(x - own_most));
      total = x > own_most ? total * smaller + 1 : total + smaller;
      own_most = std::fmax(own_most, x);
    });
    const Sum most = greatest_of_lanes(own_most, args_.lanes);
    total =
        sum_of_lanes(own_most == most ? total : total * std::exp(own_most - most), 1, args_.lanes);
    write([&](Element at) { return total == 0 ? 0 : std::exp(input(at) - most) / total; });
  }

  TILEMUL_DEVICE void gradient() const {
    Sum mean = 0;
    for_each([&](Element at, bool is_kept) {
      const Sum y = is_kept ? input(at) : 0;
      if (y != 0) mean += y * incoming(at);
    });
    mean = sum_of_lanes(mean, 1, args_.lanes);
    write([&](Element at) {
      const Sum y = input(at);
      return y == 0 ? 0 : y * (incoming(at) - mean);
    });
  }

  const Args& args_;
  ConstMatrixRef input_{};
  ConstMatrixRef gradients_{};
  MatrixRef out_{};
  Extent entries_{};
  Range kept_{};
  int within_ = 0;
};

}  // namespace tilemul::cuda
