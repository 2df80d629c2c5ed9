#pragma once

#include "support/backend.hpp"

namespace tilemul::test {

struct Sizes {
  Index batch = 1;
  Index heads = 1;
  Index key_heads = 1;
  Index queries = 1;
  Index keys = 1;
  Index depth = 1;
  Index width = 1;
};

/// Random inputs with random strides, and tensors for the results.
struct Operands {
  Operands(DType dtype, const Sizes& n, Random& random, bool rounds_out = false)
      : q(dtype, {n.batch, n.heads, n.queries, n.depth}, any(random)),
        k(dtype, {n.batch, n.key_heads, n.keys, n.depth}, any(random)),
        v(dtype, {n.batch, n.key_heads, n.keys, n.width}, any(random)),
        out(rounds_out ? dtype : sum_type(dtype), {n.batch, n.heads, n.queries, n.width},
            any(random)),
        lse(sum_type(dtype), {n.batch, n.heads, n.queries}, any(random)),
        dout(dtype, out.view().shape, any(random)),
        dlse(dtype, lse.view().shape, any(random)),
        dq(dtype, q.view().shape, any(random)),
        dk(dtype, k.view().shape, any(random)),
        dv(dtype, v.view().shape, any(random)) {
    for (const Tensor* input : {&q, &k, &v, &dout, &dlse}) input->randomize(random);
  }

  static Strides any(Random& random) {
    return chance(random, 0.5) ? Strides::row_major : pick(random, kAllStrides);
  }

  [[nodiscard]] AttentionInputs inputs() const { return {q.view(), k.view(), v.view()}; }

  void run(const AttentionOptions& options, const Target& target = Target::cpu(),
           const Context& context = {}, const std::optional<View>& dbias = {}) const {
    on(target, [&](Mirror& there) {
      const AttentionInputs given{there(q), there(k), there(v)};
      attention(given, {there(out), there(lse)}, there(options), target, context);
      attention_grad(given, {there(out), there(lse)}, {there(dout), there(dlse)},
                     {there(dq), there(dk), there(dv), there(dbias)}, there(options), target,
                     context);
    });
  }

  Tensor q, k, v, out, lse, dout, dlse, dq, dk, dv;
};

}  // namespace tilemul::test
