#include "bindings.hpp"

namespace tilemul::python {
namespace {

template <class T>
auto lend(std::span<T> values) {
  return nb::ndarray<nb::numpy, T, nb::ndim<1>>(values.data(), {values.size()})
      .cast(nb::rv_policy::reference);
}

// Calls an exchange engine that is written in Python. It gets NumPy views of the core's buffers.
class PythonExchange final : public Exchange {
 public:
  explicit PythonExchange(nb::object engine)
      : engine_(std::move(engine)),
        rank_(nb::cast<int>(engine_.attr("rank"))),
        ranks_(nb::cast<int>(engine_.attr("ranks"))) {}

  ~PythonExchange() override {
    const nb::gil_scoped_acquire acquired;
    engine_.reset();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int ranks() const override { return ranks_; }

  void maximum(std::span<Index> values) override {
    const nb::gil_scoped_acquire acquired;
    reply(engine_.attr("maximum")(copy_of(values)), values);
  }

  void all_to_all(std::span<const Index> sent, std::span<Index> received) override {
    const nb::gil_scoped_acquire acquired;
    reply(engine_.attr("all_to_all")(copy_of(sent)), received);
  }

  void start(std::span<const Message> sends, std::span<const Message> receives) override {
    const nb::gil_scoped_acquire acquired;
    engine_.attr("start")(to_list(sends), to_list(receives));
  }

  void wait() override {
    const nb::gil_scoped_acquire acquired;
    engine_.attr("wait")();
  }

 private:
  // The core's array may lie on the stack, and an interrupted engine may still write to it later.
  static nb::object copy_of(std::span<const Index> values) {
    return owned_list(std::vector(values.begin(), values.end())).cast();
  }

  static void reply(nb::handle answer, std::span<Index> values) {
    std::copy_n(nb::cast<List<Index>>(answer).data(), values.size(), values.begin());
  }

  static nb::list to_list(std::span<const Message> messages) {
    nb::list list;
    for (const auto& [rank, bytes] : messages) {
      list.append(nb::make_tuple(
          rank, lend(std::span(reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()))));
    }
    return list;
  }

  nb::object engine_;
  int rank_;
  int ranks_;
};

struct Link {
  std::shared_ptr<Exchange> exchange;
};

[[noreturn]] void throw_named(std::string_view type, const std::string& message) {
  if (type == "ShapeError") throw ShapeError(message);
  if (type == "DTypeError") throw DTypeError(message);
  if (type == "PatternError") throw PatternError(message);
  if (type == "ArgumentError") throw ArgumentError(message);
  if (type == "FileError") throw FileError(message);
  throw Error(message);
}

nb::tuple flat_report(const DistributedReport& report) {
  nb::list ranks;
  for (const auto& [rows, columns, blocks, work, neighbours, sent, received] : report.per_rank) {
    ranks.append(nb::make_tuple(rows, columns, blocks, work, neighbours, sent, received));
  }
  return nb::make_tuple(report.size, report.imbalance, report.exchange_bytes, ranks);
}

std::optional<std::vector<Index>> optional_vector(const std::optional<List<Index>>& list) {
  return list ? std::optional(to_vector(*list)) : std::nullopt;
}

void bind_link(nb::module_& module) {
  nb::class_<Link>(module, "Exchange")
      .def("__init__",
           [](Link* self, nb::object engine) {
             new (self) Link{std::make_shared<PythonExchange>(std::move(engine))};
           })
      .def(
          "agree", [](const Link& self, std::string_view action) { agree(*self.exchange, action); },
          WithoutGil())
      .def(
          "fail",
          [](const Link& self, std::string_view type, const std::string& message) {
            agree(*self.exchange, "", [&] { throw_named(type, message); });
          },
          WithoutGil());
}

void bind_setup(nb::class_<DistributedMatrix>& matrix) {
  matrix
      .def_static(
          "scatter",
          [](const std::optional<Matrix>& whole, const Link& link, int root,
             const Partitioner& partitioner, double tolerance, std::uint64_t seed,
             std::optional<int> threads) {
            return DistributedMatrix::scatter(whole ? std::optional(whole->matrix) : std::nullopt,
                                              link.exchange,
                                              {root, partitioner, tolerance, seed, threads});
          },
          WithoutGil())
      .def_static(
          "from_local",
          [](const Matrix& local, const Link& link, const std::optional<List<Index>>& block_rows,
             const std::optional<List<Index>>& block_cols, int root, std::optional<int> threads) {
            return DistributedMatrix::from_local(
                local.matrix, link.exchange,
                {optional_vector(block_rows), optional_vector(block_cols), {}, root, threads});
          },
          WithoutGil())
      .def(
          "with_values",
          [](const DistributedMatrix& self, const std::optional<Input>& values) {
            return self.with_values(optional_view(values));
          },
          WithoutGil())
      .def("own_values",
           [](const DistributedMatrix& self) {
             return to_numpy(self.values(), std::make_shared<DistributedMatrix>(self));
           })
      .def("transposed", &DistributedMatrix::transposed);
}

void bind_properties(nb::class_<DistributedMatrix>& matrix) {
  using Self = const DistributedMatrix&;
  matrix.def_prop_ro("shape", &DistributedMatrix::shape)
      .def_prop_ro("local_shape", &DistributedMatrix::local_shape)
      .def_prop_ro("is_transposed", &DistributedMatrix::is_transposed)
      .def_prop_ro("root", &DistributedMatrix::root)
      .def_prop_ro("bytes_sent", &DistributedMatrix::bytes_sent)
      .def("rows", [](Self self) { return owned_list(self.rows()); })
      .def("coordinates",
           [](Self self) {
             std::vector<Index> flat;
             for (const auto& place : self.coordinates()) {
               flat.insert(flat.end(), place.begin(), place.end());
             }
             return owned_list(std::move(flat));
           })
      .def("report", [](Self self, const Input& values, Index size) {
        return flat_report(self.with_local_values(view_of(values)).report(size));
      });
}

void bind_operations(nb::class_<DistributedMatrix>& matrix) {
  using Self = const DistributedMatrix&;
  matrix
      .def(
          "matmul",
          [](Self self, const Input& values, const Input& operand, const Output& out,
             const HeldEpilogue& held) {
            self.with_local_values(view_of(values))
                .matmul(view_of(operand), view_of(out), held.epilogue);
          },
          WithoutGil())
      .def(
          "sample",
          [](Self self, const Input& lhs, const Input& rhs, const Output& out) {
            self.sample(view_of(lhs), view_of(rhs), view_of(out));
          },
          WithoutGil())
      .def("collect_values",
           [](Self self, const Input& local) {
             return to_numpy(without_gil([&] { return self.collect_values(view_of(local)); }));
           })
      .def("scatter_operand",
           [](Self self, const std::optional<Input>& whole) {
             return to_numpy(
                 without_gil([&] { return self.scatter_operand(optional_view(whole)); }));
           })
      .def("gather_result", [](Self self, const Input& local) {
        const auto whole = without_gil([&] { return self.gather_result(view_of(local)); });
        return whole ? std::optional(to_numpy(*whole)) : std::nullopt;
      });
}

}  // namespace

void bind_distributed(nb::module_& module) {
  bind_link(module);
  nb::class_<DistributedMatrix> matrix(module, "DistributedMatrix");
  bind_setup(matrix);
  bind_properties(matrix);
  bind_operations(matrix);
  module.def("predict_distribution",
             [](const Pattern& pattern, int ranks, Index size, std::string_view dtype,
                const Partitioner& partitioner, double tolerance, std::uint64_t seed) {
               return flat_report(without_gil([&] {
                 return predict_distribution(pattern, ranks, size, parse_dtype(dtype),
                                             {0, partitioner, tolerance, seed});
               }));
             });
}

}  // namespace tilemul::python
