// oneDNN's dense x·Wᵀ in int8, from float32 to float32, with its weights laid out in advance. It is
// given one scale for the whole operand, so it skips the pass in which tilemul finds its scales.

#include <algorithm>
#include <cmath>
#include <dnnl.hpp>
#include <tilemul/types.hpp>
#include <vector>

#include "contender.hpp"

Product* make_onednn_int8(const Operands* operands) {
  using dnnl::memory;
  using tilemul::Index;
  using Tag = memory::format_tag;
  using Type = memory::data_type;
  const Operands& o = *operands;
  if (o.block != 1 || o.dense_first == 0) return nullptr;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto filled = [&](auto value, Index count, Type type) {
    memory list({{count}, type, Tag::a}, engine);
    std::fill_n(static_cast<decltype(value)*>(list.get_data_handle()), count, value);
    return list;
  };
  const auto scale_of = [](const float* first, Index count) {
    float most = 1e-30F;
    for (Index i = 0; i < count; ++i) most = std::max(most, std::abs(first[i]));
    return most / 127;
  };

  const memory weight_scales = filled(0.0F, o.rows, Type::f32);
  std::vector<std::int8_t> dense(Index{o.rows} * o.cols);
  const auto* values = static_cast<const float*>(o.values);
  for (Index row = 0; row < o.rows; ++row) {
    const float scale = scale_of(values + o.indptr[row], o.indptr[row + 1] - o.indptr[row]);
    static_cast<float*>(weight_scales.get_data_handle())[row] = scale;
    for (Index at = o.indptr[row]; at < o.indptr[row + 1]; ++at)
      dense[row * o.cols + o.indices[at]] = static_cast<std::int8_t>(std::rint(values[at] / scale));
  }
  const memory scale =
      filled(scale_of(static_cast<const float*>(o.x), Index{o.size} * o.cols), 1, Type::f32);

  const memory x({{o.size, o.cols}, Type::f32, Tag::ab}, engine, o.x);
  const memory bytes({{o.size, o.cols}, Type::s8, Tag::ab}, engine);
  const memory out({{o.size, o.rows}, Type::f32, Tag::ab}, engine, o.out);
  dnnl::primitive_attr rounding;
  rounding.set_scales_mask(DNNL_ARG_DST, 0);
  const dnnl::reorder quantize(x, bytes, rounding);
  dnnl::primitive_attr scaling;
  scaling.set_scales_mask(DNNL_ARG_SRC, 0);
  scaling.set_scales_mask(DNNL_ARG_WEIGHTS, 1 << 1);
  const dnnl::matmul::primitive_desc chosen(
      engine, bytes.get_desc(), {{o.cols, o.rows}, Type::s8, Tag::any}, out.get_desc(), scaling);
  memory plain({{o.cols, o.rows}, Type::s8, Tag::ba}, engine, dense.data());
  memory packed(chosen.weights_desc(), engine);
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  stream.wait();

  using Arguments = std::unordered_map<int, memory>;
  const Arguments first{
      {DNNL_ARG_SRC, x}, {DNNL_ARG_DST, bytes}, {DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST, scale}};
  const Arguments second{{DNNL_ARG_SRC, bytes},
                         {DNNL_ARG_WEIGHTS, packed},
                         {DNNL_ARG_DST, out},
                         {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, scale},
                         {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, weight_scales}};
  return new Product(
      [quantize, product = dnnl::matmul(chosen), engine, stream, first, second]() mutable {
        quantize.execute(stream, first);
        product.execute(stream, second);
        stream.wait();
      });
}
