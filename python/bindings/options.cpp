#include <nanobind/stl/function.h>

#include "bindings.hpp"

namespace tilemul::python {
namespace {

using ChipFields =
    std::tuple<std::string, std::optional<Index>, double, double, double, double, int>;
using GraphFields = std::tuple<List<Index>, List<Index>, List<Index>, List<std::int32_t>>;
using Graph = nb::typed<nb::tuple, nb::any, nb::any, nb::any, nb::any>;
using Callback =
    std::function<List<int>(Graph graph, int parts, double tolerance, std::uint64_t seed)>;

Target make_target(std::optional<int> tiles, Name isa, const std::optional<ChipFields>& chip) {
  if (!chip) return Target::cpu(tiles, isa ? std::optional(parse_isa(*isa)) : std::nullopt);
  const Target model = Target::model(
      tiles.value_or(0), std::apply([](const auto&... fields) { return Chip{fields...}; }, *chip));
  Target target = make_target(tiles, isa, std::nullopt);
  target.chip = model.chip;
  return target;
}

std::optional<ChipFields> chip_of(const Target& target) {
  if (!target.chip) return std::nullopt;
  const auto& [name, bytes, clock, float32, half, exchange, bus] = *target.chip;
  return ChipFields{name, bytes, clock, float32, half, exchange, bus};
}

Hypergraph to_graph(const GraphFields& fields) {
  return std::apply([](const auto&... lists) { return Hypergraph{to_vector(lists)...}; }, fields);
}

// A Python error without its traceback, since other ranks get only the start of an error's text.
class BriefError : public nb::python_error {
 public:
  explicit BriefError(const python_error& error)
      : python_error(error), text_(nb::repr(error.value()).c_str()) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;
};

Partitioner from_callback(std::string name, Callback callback, nb::handle identity) {
  const auto call = [callback = std::move(callback)](const Hypergraph& graph,
                                                     const PartitionOptions& options) {
    const nb::gil_scoped_acquire acquired;
    try {
      return to_vector(
          callback(nb::make_tuple(owned_list(graph.vertex_weights), owned_list(graph.net_weights),
                                  owned_list(graph.net_starts), owned_list(graph.pins)),
                   options.parts, options.tolerance, options.seed));
    } catch (const nb::python_error& error) {
      throw BriefError(error);
    }
  };
  return {std::move(name), call, identity.ptr()};
}

void bind_target(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def("__init__",
           [](Target* self, std::optional<int> tiles, Name isa,
              const std::optional<ChipFields>& chip) {
             new (self) Target(make_target(tiles, isa, chip));
           })
      .def_static("cuda", &Target::cuda)
      .def_static("ipu_mk1", &Target::ipu_mk1)
      .def_static("ipu_mk2", &Target::ipu_mk2)
      .def_ro("tiles", &Target::tiles)
      .def_ro("insists_on_isa", &Target::insists_on_isa)
      .def_prop_ro("device",
                   [](const Target& self) {
                     return self.gpu ? std::optional(self.gpu->device) : std::nullopt;
                   })
      .def_prop_ro("chip", &chip_of)
      .def_prop_ro("isa", [](const Target& self) { return name(self.isa); });
  module.def("available_isas", [] {
    std::vector<std::string_view> names;
    for (const Isa isa : available_isas()) names.push_back(name(isa));
    return names;
  });
  module.def(
      "measure_peak_gflops",
      [](std::string_view dtype, const Target& target, std::optional<double> seconds) {
        return seconds ? measure_peak_gflops(parse_dtype(dtype), target, *seconds)
                       : measure_peak_gflops(parse_dtype(dtype), target);
      },
      WithoutGil());
}

void bind_partitioners(nb::module_& module) {
  nb::class_<Partitioner>(module, "Partitioner")
      .def_static("named", &Partitioner::named)
      .def_static("from_callback", &from_callback);
  module.def("partition_rows", [](const Pattern& pattern, int parts, double tolerance,
                                  std::uint64_t seed, const Partitioner& partitioner) {
    return owned_list(without_gil([&] {
      return partition_rows(pattern, {parts, tolerance, seed}, partitioner);
    }));
  });
  module.def("volume", [](const GraphFields& graph, const List<int>& part_of) {
    return volume(to_graph(graph), to_vector(part_of));
  });
  module.def("rebalance",
             [](const GraphFields& graph, int parts, double tolerance, const List<int>& start) {
               std::vector<int> part_of = to_vector(start);
               without_gil([&] { rebalance(to_graph(graph), {parts, tolerance}, part_of); });
               return owned_list(std::move(part_of));
             });
}

}  // namespace

void bind_options(nb::module_& module) {
  bind_target(module);
  bind_partitioners(module);
  module.def("method_names", &method_names);
  nb::class_<PlanOptions>(module, "PlanOptions")
      .def(nb::init<>())
      .def_rw("method", &PlanOptions::method)
      .def_rw("grain", &PlanOptions::grain)
      .def_rw("tasks_per_tile", &PlanOptions::tasks_per_tile)
      .def_rw("passes", &PlanOptions::passes)
      .def_rw("partitioner", &PlanOptions::partitioner)
      .def_rw("seed", &PlanOptions::seed)
      .def_rw("memory_cycle_ratio", &PlanOptions::memory_cycle_ratio)
      .def_rw("memory_share", &PlanOptions::memory_share)
      .def_rw("bands", &PlanOptions::bands)
      .def_rw("size_split", &PlanOptions::size_split)
      .def_prop_rw(
          "effort", [](const PlanOptions& self) { return name(self.effort); },
          [](PlanOptions& self, std::string_view text) { self.effort = parse_effort(text); })
      .def_rw("permute", &PlanOptions::permute);
}

}  // namespace tilemul::python
