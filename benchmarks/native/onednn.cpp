// The dense product that a sparse one has to beat. Its matrix is laid out in advance, as oneDNN
// likes it.

#include <dnnl.hpp>
#include <tilemul/types.hpp>
#include <vector>

#include "contender.hpp"

namespace {

using dnnl::memory;
using tilemul::Index;
using Tag = memory::format_tag;

std::vector<float> dense_of(const Operands& o) {
  std::vector<float> dense(Index{o.rows} * o.cols);
  const auto* values = static_cast<const float*>(o.values);
  for (Index row = 0; row < o.rows; ++row) {
    for (Index at = o.indptr[row]; at < o.indptr[row + 1]; ++at)
      dense[row * o.cols + o.indices[at]] = values[at];
  }
  return dense;
}

memory::desc matrix(Index rows, Index cols, Tag tag) {
  return {{rows, cols}, memory::data_type::f32, tag};
}

}  // namespace

Product* make_onednn(const Operands* operands) {
  const Operands& o = *operands;
  if (o.block != 1 || static_cast<tilemul::DType>(o.dtype) != tilemul::DType::float32)
    return nullptr;
  const bool dense_first = o.dense_first != 0;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto w = [&](Tag tag) {
    return dense_first ? matrix(o.cols, o.rows, tag) : matrix(o.rows, o.cols, tag);
  };
  const auto x = dense_first ? matrix(o.size, o.cols, Tag::ab) : matrix(o.cols, o.size, Tag::ab);
  const auto out = dense_first ? matrix(o.size, o.rows, Tag::ab) : matrix(o.rows, o.size, Tag::ab);
  const auto lhs = dense_first ? x : w(Tag::any);
  const auto rhs = dense_first ? w(Tag::any) : x;
  const dnnl::matmul::primitive_desc chosen(engine, lhs, rhs, out);

  std::vector<float> dense = dense_of(o);
  memory plain(w(dense_first ? Tag::ba : Tag::ab), engine, dense.data());
  memory packed(dense_first ? chosen.weights_desc() : chosen.src_desc(), engine);
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  stream.wait();
  const std::unordered_map<int, memory> arguments{
      {dense_first ? DNNL_ARG_WEIGHTS : DNNL_ARG_SRC, packed},
      {dense_first ? DNNL_ARG_SRC : DNNL_ARG_WEIGHTS, memory(x, engine, o.x)},
      {DNNL_ARG_DST, memory(out, engine, o.out)}};
  return new Product([product = dnnl::matmul(chosen), engine, stream, arguments]() mutable {
    product.execute(stream, arguments);
    stream.wait();
  });
}
