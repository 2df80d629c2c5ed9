#include "bindings.hpp"

namespace tilemul::python {
namespace {

using Positions = std::vector<Index>;

// The options, and the arrays that they borrow from.
struct Attention {
  AttentionOptions options;
  std::optional<Matrix> bias;
  std::optional<HostFlags> flags;
  std::optional<Input> terms;
  std::optional<Input> lists{};
  std::optional<Input> boundaries{};
};

// Python passes int32 arrays as float32 views of the same memory.
Integers integers_of(const Input& words) {
  const ConstView view = view_of(words);
  if (view.dtype != DType::float32) throw DTypeError("the integers are not of 32 bits");
  return {static_cast<const std::int32_t*>(view.data), view.shape, view.strides, view.device};
}

void bind_selection(nb::module_& module) {
  nb::class_<SelectionOptions>(module, "Selection")
      .def(
          "__init__",
          [](SelectionOptions* self, Shape block, std::variant<Index, double> keep,
             double threshold, Index probes, std::string_view causal, std::optional<double> scale,
             const Positions& q_offset, const Positions& key_starts, const Positions& key_lengths) {
            new (self)
                SelectionOptions{block, {},       threshold,  probes,     parse_causal(causal),
                                 scale, q_offset, key_starts, key_lengths};
            std::visit([&](auto amount) { self->keep = amount; }, keep);
          })
      .def("shape",
           [](const SelectionOptions& self, const nb::tuple& q, const nb::tuple& k) {
             return to_tuple(selection_shape(to_dims(q), to_dims(k), self));
           })
      .def(
          "run",
          [](const SelectionOptions& self, const Input& q, const Input& k, const Output& words) {
            const View lists = view_of(words);
            select_blocks(view_of(q), view_of(k),
                          {static_cast<std::int32_t*>(lists.data),
                           static_cast<std::size_t>(lists.shape.product())},
                          self, Target::cpu(), context_of(words));
          },
          WithoutGil());
}

void bind_softmax(nb::module_& module) {
  module.def(
      "softmax",
      [](const Matrix& scores, const Output& out, std::string_view keep) {
        softmax(scores.matrix, view_of(out), parse_keep(keep), Target::cpu(), context_of(out));
      },
      WithoutGil());
  module.def(
      "softmax_grad",
      [](const Matrix& y, const Matrix& dy, const Output& out) {
        softmax_grad(y.matrix, dy.matrix, view_of(out), Target::cpu(), context_of(out));
      },
      WithoutGil());
}

void bind_norm(nb::module_& module) {
  module.def(
      "normalize",
      [](const Input& x, const Input& weight, const std::optional<Input>& bias, const Output& out,
         double epsilon, bool centres, const std::optional<std::pair<Input, Output>>& residual) {
        NormOptions options{epsilon, centres, optional_view(bias)};
        if (residual) options.residual = {view_of(residual->first), view_of(residual->second)};
        normalize(view_of(x), view_of(weight), view_of(out), options);
      },
      WithoutGil());
}

void bind_patterns(nb::module_& module) {
  module.attr("unlimited") = Window::kUnlimited;
  module.def("window_pattern", patterns::window, WithoutGil());
  module.def("global_pattern", patterns::global_tokens, WithoutGil());
  module.def("strided_pattern", patterns::strided, WithoutGil());
  module.def(
      "bigbird_pattern",
      [](Index length, Shape block, std::optional<Index> window, std::optional<Index> global_tokens,
         Index random_blocks, std::uint64_t seed, Cover cover) {
        return patterns::bigbird(length, block,
                                 {window, global_tokens, random_blocks, seed, cover});
      },
      WithoutGil());
}

}  // namespace

void bind_attention(nb::module_& module) {
  bind_softmax(module);
  bind_norm(module);
  bind_patterns(module);
  bind_selection(module);
  module.def("attention_shape", [](const nb::tuple& q, const nb::tuple& k, const nb::tuple& v) {
    return to_tuple(attention_shape(to_dims(q), to_dims(k), to_dims(v)));
  });
  nb::class_<Attention>(module, "Attention")
      .def("__init__",
           [](Attention* self, const std::optional<Pattern>& pattern, std::string_view causal,
              Window window, std::optional<double> scale, const std::optional<Matrix>& bias,
              const Positions& q_offset, const Positions& key_starts, const Positions& key_lengths,
              const std::optional<HostFlags>& flags, const std::optional<Input>& terms,
              bool by_sequence) {
             new (self) Attention{{pattern, parse_causal(causal), window, scale,
                                   bias ? std::optional(bias->matrix) : std::nullopt, q_offset,
                                   key_starts, key_lengths, std::nullopt, by_sequence},
                                  bias,
                                  flags,
                                  terms};
             if (flags) self->options.mask = flags_of(*flags);
             if (terms) self->options.mask = view_of(*terms);
           })
      .def("follow",
           [](Attention& self, const Input& lists, Shape block) {
             self.options.blocks = {integers_of(self.lists.emplace(lists)), block};
           })
      .def("pack",
           [](Attention& self, const Input& boundaries) {
             self.options.sequences = integers_of(self.boundaries.emplace(boundaries));
           })
      .def("cap", [](Attention& self, double softcap) { self.options.softcap = softcap; })
      .def("drop",
           [](Attention& self, double dropout, std::uint64_t seed) {
             self.options.dropout = dropout;
             self.options.seed = seed;
           })
      .def(
          "forward",
          [](const Attention& self, const Input& q, const Input& k, const Input& v,
             const Output& out, const std::optional<Output>& lse) {
            attention({view_of(q), view_of(k), view_of(v)}, {view_of(out), optional_view(lse)},
                      self.options, Target::cpu(), context_of(out));
          },
          WithoutGil())
      .def(
          "backward",
          [](const Attention& self, const Input& q, const Input& k, const Input& v,
             const Input& out, const Input& lse, const Input& dout, const Input& dlse,
             const Output& dq, const Output& dk, const Output& dv,
             const std::optional<Output>& dbias) {
            attention_grad({view_of(q), view_of(k), view_of(v)}, {view_of(out), view_of(lse)},
                           {view_of(dout), view_of(dlse)},
                           {view_of(dq), view_of(dk), view_of(dv), optional_view(dbias)},
                           self.options, Target::cpu(), context_of(dq));
          },
          WithoutGil());
}

}  // namespace tilemul::python
