#include <tilemul/tilemul.hpp>

#include "contender.hpp"

namespace {

Product* make(const Operands& o, tilemul::Effort effort) {
  using namespace tilemul;
  const Index lines = (o.rows + o.block - 1) / o.block;
  const Index blocks = o.indptr[lines];
  const auto dtype = static_cast<DType>(o.dtype);
  const bool dense_first = o.dense_first != 0;
  const Pattern whole =
      Pattern::from_bsr({o.indptr, o.indptr + lines + 1}, {o.indices, o.indices + blocks},
                        {o.block, o.block_cols}, {o.rows, o.cols});
  const Pattern pattern =
      o.mask_words == 0 ? whole : whole.with_masks({o.masks, o.masks + o.mask_words});
  const Plan plan(
      {dense_first ? Op::dense_sparse : Op::sparse_dense, pattern, o.size, dtype, dense_first},
      Target::cpu(o.threads), {.effort = effort});
  const BoundProduct bound =
      plan.bind({pattern, ConstView(o.values, dtype, {blocks, o.block, o.block_cols})});
  const ConstView x(o.x, dtype, dense_first ? Dims{o.size, o.cols} : Dims{o.cols, o.size});
  const View out(o.out, dtype, bound.result_shape(x.shape));
  return new Product([=] { bound.run(x, out); });
}

}  // namespace

Product* make_tilemul(const Operands* operands) {
  return make(*operands, tilemul::Effort::estimate);
}
Product* make_measured(const Operands* operands) {
  return make(*operands, tilemul::Effort::measure);
}

void run_product(const Product* product) { (*product)(); }
void free_product(Product* product) { delete product; }
