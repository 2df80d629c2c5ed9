#include "bindings.hpp"

namespace tilemul::python {

void bind_quantized(nb::module_& module) {
  nb::class_<QuantizedMatrix>(module, "Quantized")
      .def("__init__",
           [](QuantizedMatrix* self, const Pattern& pattern, const List<std::int8_t>& values,
              const List<float>& scales) {
             new (self) QuantizedMatrix(pattern, to_vector(values), to_vector(scales));
           })
      .def_static(
          "of", [](const Matrix& matrix) { return QuantizedMatrix::from(matrix.matrix); },
          WithoutGil())
      .def_static(
          "concatenate",
          [](const std::vector<QuantizedMatrix>& parts) {
            return QuantizedMatrix::concatenate(parts);
          },
          WithoutGil())
      .def_prop_ro("pattern", [](const QuantizedMatrix& self) { return self.pattern(); })
      .def_prop_ro("values",
                   [](const QuantizedMatrix& self) { return borrowed_list(self.values()); })
      .def_prop_ro("scales",
                   [](const QuantizedMatrix& self) { return borrowed_list(self.scales()); })
      .def_prop_ro("is_transposed", &QuantizedMatrix::is_transposed)
      .def("transposed", &QuantizedMatrix::transposed)
      .def(
          "dequantize",
          [](const QuantizedMatrix& self, std::string_view dtype) {
            return Matrix{self.dequantize(parse_dtype(dtype))};
          },
          WithoutGil());
}

}  // namespace tilemul::python
