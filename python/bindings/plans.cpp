#include "bindings.hpp"

namespace tilemul::python {
namespace {

void bind_problem(nb::module_& module) {
  nb::class_<Problem>(module, "Problem")
      .def("__init__",
           [](Problem* self, std::string_view op, const Pattern& pattern, Index size,
              std::string_view dtype, bool transpose, Name out_dtype, Name partial_dtype,
              std::string_view keep) {
             new (self) Problem{parse_op(op),
                                pattern,
                                size,
                                parse_dtype(dtype),
                                transpose,
                                to_dtype(out_dtype),
                                to_dtype(partial_dtype),
                                parse_keep(keep)};
           })
      .def_prop_ro("op", [](const Problem& self) { return name(self.op); })
      .def_prop_ro("pattern", [](const Problem& self) { return self.pattern; })
      .def_ro("size", &Problem::size)
      .def_prop_ro("dtype", [](const Problem& self) { return name(self.dtype); })
      .def_ro("transpose", &Problem::transpose)
      .def_prop_ro("out_dtype",
                   [](const Problem& self) { return name(self.out_dtype.value_or(self.dtype)); })
      .def_prop_ro("keep", [](const Problem& self) { return name(self.keep); });
  nb::class_<HeldEpilogue>(module, "Epilogue")
      .def("__init__", [](HeldEpilogue* self, double alpha, double beta,
                          const std::optional<Input>& bias, std::string_view activation,
                          bool sum_batch, Name out_dtype) {
        new (self) HeldEpilogue{{alpha, beta, bias ? std::optional(view_of(*bias)) : std::nullopt,
                                 parse_activation(activation), sum_batch, to_dtype(out_dtype)},
                                bias};
      });
}

void bind_plan(nb::module_& module) {
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const Problem&, const Target&, const PlanOptions&>(), WithoutGil())
      .def_prop_ro(
          "identity",
          [](const Plan& self) { return reinterpret_cast<std::uintptr_t>(&self.problem()); })
      .def_prop_ro("planning_seconds", &Plan::planning_seconds)
      .def(
          "triangle",
          [](const Plan& self, std::string_view keep) { return self.triangle(parse_keep(keep)); },
          WithoutGil())
      .def("workspace_bytes", &Plan::workspace_bytes)
      .def_prop_ro("method", &Plan::method)
      .def_prop_ro("target", [](const Plan& self) { return self.target(); })
      .def_prop_ro("problem", [](const Plan& self) { return self.problem(); })
      .def("schedule", [](const Plan& self) { return flat_schedule(self.schedule()); })
      .def("report",
           [](const Plan& self) { return flat_report(without_gil([&] { return self.report(); })); })
      .def("homes",
           [](const Plan& self, std::string_view operand) {
             return owned_list(without_gil([&] { return self.homes(parse_operand(operand)); }));
           })
      .def("to_bytes",
           [](const Plan& self) {
             const std::string bytes = without_gil([&] { return self.to_bytes(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_static("from_bytes",
                  [](const nb::bytes& saved, std::string_view source) {
                    const std::string_view bytes(saved.c_str(), saved.size());
                    return without_gil([&] { return Plan::from_bytes(bytes, source); });
                  })
      .def(
          "bind",
          [](const Plan& self, const Matrix& sparse) {
            const auto* on_gpu = std::get_if<CudaView>(&sparse.borrowed);
            return self.bind(sparse.matrix, on_gpu == nullptr ? Context{} : on_gpu->context);
          },
          WithoutGil())
      .def("bind", nb::overload_cast<const QuantizedMatrix&>(&Plan::bind, nb::const_),
           WithoutGil());

  nb::class_<BoundProduct>(module, "BoundProduct")
      .def("result_shape",
           [](const BoundProduct& self, const nb::tuple& dense) {
             return to_tuple(self.result_shape(to_dims(dense)));
           })
      .def("quantized", &BoundProduct::quantized, WithoutGil())
      .def(
          "matrix", [](const BoundProduct& self) { return Matrix{self.matrix()}; }, WithoutGil())
      .def(
          "run",
          [](const BoundProduct& self, const Input& dense, const Output& out,
             const HeldEpilogue& held) {
            self.run(view_of(dense), view_of(out), held.epilogue, context_of(out));
          },
          WithoutGil());

  nb::class_<PlanCache>(module, "PlanCache")
      .def(nb::init<std::size_t>())
      .def("get", &PlanCache::get, WithoutGil())
      .def("clear", &PlanCache::clear, WithoutGil())
      .def_prop_ro("capacity", &PlanCache::capacity)
      .def_prop_ro("plans", [](const PlanCache& self) { return self.statistics().plans; })
      .def_prop_ro("hits", [](const PlanCache& self) { return self.statistics().hits; })
      .def_prop_ro("misses", [](const PlanCache& self) { return self.statistics().misses; });
}

// Without a plan, a product takes one from the shared cache.
using MaybePlan = const std::optional<Plan>&;

const BlockMatrix* matrix_of(const Matrix* given) { return &given->matrix; }
const QuantizedMatrix* matrix_of(const QuantizedMatrix* given) { return given; }

template <class Sparse>
void bind_matmul(nb::module_& module) {
  module.def("matmul_shape",
             [](MaybePlan plan, const Sparse& given, const nb::tuple& dense, bool sparse_first) {
               const auto& sparse = *matrix_of(&given);
               if (plan) return to_tuple(plan->result_shape(sparse, to_dims(dense)));
               return to_tuple(sparse_first ? matmul_shape(sparse, to_dims(dense))
                                            : matmul_shape(to_dims(dense), sparse));
             });
  module.def(
      "matmul",
      [](MaybePlan plan, const Sparse& given, const Input& dense, bool sparse_first,
         const Output& out, const HeldEpilogue& held) {
        const auto run = [&](const auto& a, const auto& b) {
          if (plan) return plan->run(a, b, view_of(out), held.epilogue, context_of(out));
          return matmul(a, b, view_of(out), held.epilogue, context_of(out));
        };
        const auto& sparse = *matrix_of(&given);
        sparse_first ? run(sparse, view_of(dense)) : run(view_of(dense), sparse);
      },
      WithoutGil());
}

void bind_products(nb::module_& module) {
  bind_matmul<Matrix>(module);
  bind_matmul<QuantizedMatrix>(module);
  // Binds the plan that `matmul` uses for `w.T @ y` if the matrix is transposed, or else for `y @
  // w`. Returns `kept` if that is already bound to the same plan.
  module.def(
      "bind_for_columns",
      [](const Matrix& given, std::optional<BoundProduct> kept) {
        const BlockMatrix& sparse = given.matrix;
        const bool is_first = sparse.is_transposed();
        const Plan plan =
            PlanCache::shared().get({.op = is_first ? Op::sparse_dense : Op::dense_sparse,
                                     .pattern = sparse.pattern(),
                                     .size = 1,
                                     .dtype = sparse.dtype(),
                                     .transpose = is_first,
                                     .out_dtype = sparse.dtype()});
        if (kept && &kept->plan().schedule() == &plan.schedule()) return *std::move(kept);
        return plan.bind(is_first ? sparse.transposed() : sparse);
      },
      WithoutGil());
  module.def("sampled_matmul_shape", [](const nb::tuple& lhs, const nb::tuple& rhs,
                                        const Pattern& pattern, bool sum_batch) {
    return to_tuple(sampled_matmul_shape(to_dims(lhs), to_dims(rhs), pattern, sum_batch));
  });
  module.def(
      "sampled_matmul",
      [](MaybePlan plan, const Input& lhs, const Input& rhs, const Pattern& pattern,
         std::string_view keep, const Output& out, const HeldEpilogue& held) {
        if (plan)
          return plan->run(view_of(lhs), view_of(rhs), view_of(out), held.epilogue,
                           context_of(out));
        sampled_matmul(view_of(lhs), view_of(rhs), pattern, view_of(out), parse_keep(keep),
                       held.epilogue, context_of(out));
      },
      WithoutGil());
}

}  // namespace

void bind_plans(nb::module_& module) {
  bind_problem(module);
  bind_plan(module);
  bind_products(module);
}

}  // namespace tilemul::python
