#include "tilemul/attention.hpp"

#include "api/attention_call.hpp"
#include "api/attention_mask.hpp"
#include "api/devices.hpp"
#include "backend/buffers.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

template <class Void>
Results<ByteOf<Void>> results_of(const AttentionResults<BasicView<Void>>& results) {
  return {heads_of(results.out),
          results.lse ? std::optional(heads_of(*results.lse)) : std::nullopt};
}

const ConstView* terms_of(const AttentionOptions& options) {
  return options.mask ? std::get_if<ConstView>(&*options.mask) : nullptr;
}

Dims bias_gradient_shape(const AttentionOptions& options, const AttentionCall& call) {
  if (options.bias) return options.bias->values().shape;
  const ConstView* terms = terms_of(options);
  if (terms == nullptr) fail<ArgumentError>("there is no bias to take the gradient of");
  Dims shape = terms->shape.without_last(2);
  shape.push_back(call.queries);
  shape.push_back(call.keys);
  return shape;
}

// Collects the buffers of one call, and checks that no output overlaps any other buffer.
class Buffers {
 public:
  Buffers(const AttentionInputs& inputs, const AttentionOptions& options)
      : all_{{inputs.q, "q"}, {inputs.k, "k"}, {inputs.v, "v"}} {
    if (options.bias) all_.emplace_back(options.bias->values(), "bias");
    if (const ConstView* terms = terms_of(options)) all_.emplace_back(*terms, "mask");
    if (options.blocks) all_.emplace_back(as_words(options.blocks->lists), "blocks");
    if (options.sequences) all_.emplace_back(as_words(*options.sequences), "sequences");
  }

  // Add all inputs before any output, which is checked only against earlier buffers.
  void add_input(const std::optional<ConstView>& view, const Dims& shape, std::string_view name) {
    if (!view) return;
    check_shaped(*view, shape, name);
    all_.emplace_back(*view, name);
  }

  void add_output(const std::optional<View>& view, const Dims& shape, std::string_view name) {
    if (!view) return;
    check_writable(*view, shape, name);
    for (const auto& [other, other_name] : all_) check_apart(*view, name, other, other_name);
    all_.emplace_back(*view, name);
  }

 private:
  std::vector<std::pair<ConstView, std::string_view>> all_;
};

}  // namespace

void attention(const AttentionInputs& inputs, const AttentionResults<View>& results,
               const AttentionOptions& options, const Target& target, const Context& context) {
  AttentionCall call = attention_call(inputs, options);
  const Dims shape = attention_shape(inputs.q.shape, inputs.k.shape, inputs.v.shape);
  Buffers buffers(inputs, options);
  buffers.add_output(results.out, shape, "out");
  buffers.add_output(results.lse, shape.without_last(1), "lse");
  const Backend& backend = backend_for(target, call.device);
  const Target host = cpu::host_of(target);
  if (options.mask) apply_mask(call, *options.mask, false, host, context);
  backend.attention(call, results_of(results), host, context);
}

void attention_grad(const AttentionInputs& inputs, const AttentionResults<ConstView>& results,
                    const AttentionResults<ConstView>& incoming,
                    const AttentionGradients& gradients, const AttentionOptions& options,
                    const Target& target, const Context& context) {
  AttentionCall call = attention_call(inputs, options);
  if (!results.lse) fail<ArgumentError>("the gradient of attention needs its lse");
  const Dims shape = attention_shape(inputs.q.shape, inputs.k.shape, inputs.v.shape);
  Buffers buffers(inputs, options);
  buffers.add_input(results.out, shape, "out");
  buffers.add_input(results.lse, shape.without_last(1), "lse");
  buffers.add_input(incoming.out, shape, "the gradient of out");
  buffers.add_input(incoming.lse, shape.without_last(1), "the gradient of lse");
  buffers.add_output(gradients.q, inputs.q.shape, "the gradient of q");
  buffers.add_output(gradients.k, inputs.k.shape, "the gradient of k");
  buffers.add_output(gradients.v, inputs.v.shape, "the gradient of v");
  const BackwardCall backward{heads_of(results.out), heads_of(*results.lse), results_of(incoming),
                              heads_of(gradients.q), heads_of(gradients.k),  heads_of(gradients.v),
                              gradients.bias};
  if (gradients.bias)
    buffers.add_output(gradients.bias, bias_gradient_shape(options, call), "the gradient of bias");
  const Backend& backend = backend_for(target, call.device);
  const Target host = cpu::host_of(target);
  if (options.mask) apply_mask(call, *options.mask, gradients.bias.has_value(), host, context);
  backend.attention_backward(call, backward, host, context);
}

}  // namespace tilemul
