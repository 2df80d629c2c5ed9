#include "tilemul/algebra.hpp"

#include <nanobind/stl/complex.h>

#include "bindings.hpp"

namespace tilemul::python {
namespace {

auto on_two(BlockMatrix (*function)(const BlockMatrix&, const BlockMatrix&)) {
  return
      [function](const Matrix& a, const Matrix& b) { return Matrix{function(a.matrix, b.matrix)}; };
}

void bind_product(nb::module_& module) {
  nb::class_<SparseProduct>(module, "SparseProduct")
      .def("__init__",
           [](SparseProduct* self, const Pattern& a, const Pattern& b, bool transpose_a,
              bool transpose_b, std::optional<Index> max_bytes, std::string_view dtype) {
             const nb::gil_scoped_release released;
             new (self)
                 SparseProduct(a, b, {transpose_a, transpose_b, max_bytes, parse_dtype(dtype)});
           })
      .def_prop_ro("pattern", [](const SparseProduct& self) { return self.pattern(); })
      .def(
          "run",
          [](const SparseProduct& self, const Matrix& a, const Matrix& b) {
            return Matrix{self.run(a.matrix, b.matrix)};
          },
          WithoutGil());
  module.def("sparse_matmul", on_two(matmul), WithoutGil());
}

}  // namespace

void bind_algebra(nb::module_& module) {
  bind_product(module);
  module.def("add", on_two(add), WithoutGil());
  module.def("subtract", on_two(subtract), WithoutGil());
  module.def("multiply_elements", on_two(multiply_elements), WithoutGil());
  module.def(
      "scale",
      [](const Matrix& self, std::complex<double> factor, std::string_view dtype) {
        return Matrix{scale(self.matrix, factor, parse_dtype(dtype))};
      },
      WithoutGil());
  module.def(
      "scale_elements",
      [](const Matrix& self, const Input& factors) {
        return Matrix{scale(self.matrix, view_of(factors))};
      },
      WithoutGil());
  module.def(
      "absolute", [](const Matrix& self) { return Matrix{absolute(self.matrix)}; }, WithoutGil());
  module.def(
      "conjugate", [](const Matrix& self) { return Matrix{conjugate(self.matrix)}; }, WithoutGil());
  // The elements of `self` on another matrix's pattern, in that matrix's storage order.
  module.def(
      "laid_out",
      [](const Matrix& self, const Pattern& pattern, bool is_transposed) {
        const BlockMatrix stored = is_transposed ? self.matrix.transposed() : self.matrix;
        const BlockMatrix moved = on_pattern(untransposed(stored), pattern);
        return Matrix{is_transposed ? moved.transposed() : moved};
      },
      WithoutGil());
  module.def("row_sums", [](const Matrix& self) {
    return to_numpy(without_gil([&] { return row_sums(self.matrix); }));
  });
  module.def("diagonal", [](const Matrix& self, Index offset) {
    return to_numpy(without_gil([&] { return diagonal(self.matrix, offset); }));
  });
  module.def("compressed_rows", [](const Matrix& self, Index begin, Index end) {
    CompressedRows rows = without_gil([&] { return compressed_rows(self.matrix, {begin, end}); });
    return std::tuple(to_numpy(rows.values), owned_list(std::move(rows.indices)),
                      owned_list(std::move(rows.indptr)));
  });
}

}  // namespace tilemul::python
