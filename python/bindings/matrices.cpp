#include <sstream>

#include "bindings.hpp"
#include "io/storage.hpp"
#include "plan/block_choice.hpp"
#include "support/pages.hpp"
#include "tilemul/algebra.hpp"

namespace tilemul::python {
namespace {

template <class T>
bool holds(const List<T>& list, std::span<const T> values) {
  return std::equal(values.begin(), values.end(), list.data(), list.data() + list.size());
}

template <class T>
std::vector<T> in_huge_pages(const List<T>& list) {
  std::vector<T> copy;
  reserve_in_huge_pages(copy, static_cast<Index>(list.size()));
  copy.assign(list.data(), list.data() + list.size());
  return copy;
}

void bind_pattern(nb::module_& module) {
  nb::enum_<Cover>(module, "Cover").value("whole", Cover::whole).value("exact", Cover::exact);
  nb::class_<Pattern>(module, "Pattern", nb::is_weak_referenceable())
      .def(nb::init<const Pattern&>())
      .def_static(
          "from_bsr",
          [](const List<Index>& indptr, const List<std::int32_t>& indices, Shape block, Shape shape,
             std::optional<Index> groups) {
            return Pattern::from_bsr(in_huge_pages(indptr), in_huge_pages(indices), block, shape,
                                     groups);
          },
          WithoutGil())
      .def_static("from_mask",
                  [](const List<std::uint8_t>& mask, const nb::tuple& mask_shape, Shape block,
                     std::optional<Shape> shape) {
                    const Dims dims = to_dims(mask_shape);
                    const nb::gil_scoped_release released;
                    return Pattern::from_mask({mask.data(), mask.size()}, dims, block, shape);
                  })
      .def_static(
          "from_flags",
          [](const HostFlags& flags, Shape block) {
            return Pattern::from_elements(flags_of(flags), block);
          },
          WithoutGil())
      .def_static("from_entries", nb::overload_cast<const Entries&, Shape>(&Pattern::from_elements),
                  WithoutGil())
      .def_static("random", &Pattern::random, WithoutGil())
      .def_prop_ro("shape", &Pattern::shape)
      .def_prop_ro("block", &Pattern::block)
      .def_prop_ro("grid", &Pattern::grid)
      .def_prop_ro("groups", &Pattern::groups)
      .def_prop_ro("num_blocks", &Pattern::num_blocks)
      .def_prop_ro("density", &Pattern::density)
      .def_prop_ro("hash", &Pattern::hash)
      .def_prop_ro("indptr", [](const Pattern& self) { return borrowed_list(self.indptr()); })
      .def_prop_ro("indices", [](const Pattern& self) { return borrowed_list(self.indices()); })
      .def("to_mask", [](const Pattern& self) { return owned_list(self.to_mask()); })
      .def("to_elements", [](const Pattern& self) { return owned_list(self.to_elements()); })
      .def_prop_ro("nnz", &Pattern::nnz)
      .def_prop_ro("masks", [](const Pattern& self) { return borrowed_list(self.masks()); })
      .def(
          "with_masks",
          [](const Pattern& self, const List<std::uint64_t>& words) {
            return self.with_masks({words.data(), words.size()});
          },
          WithoutGil())
      .def(
          "choose_block",
          [](const Pattern& self, std::string_view dtype, std::optional<Index> size) {
            return chosen_block(self, {parse_dtype(dtype), size});
          },
          WithoutGil())
      .def("reblocked", reblocked, WithoutGil())
      .def("filled", &Pattern::filled, WithoutGil())
      .def(
          "triangle",
          [](const Pattern& self, std::string_view keep) {
            return self.triangle(parse_keep(keep));
          },
          WithoutGil())
      .def("has_indices",
           [](const Pattern& self, const List<Index>& indptr, const List<std::int32_t>& indices,
              const List<std::uint64_t>& masks) {
             return holds(indptr, self.indptr()) && holds(indices, self.indices()) &&
                    holds(masks, self.masks());
           })
      .def("equals", [](const Pattern& a, const Pattern& b) { return a == b; })
      .def(
          "union", [](const Pattern& a, const Pattern& b) { return a | b; }, WithoutGil())
      .def(
          "intersection", [](const Pattern& a, const Pattern& b) { return a & b; }, WithoutGil());
}

void bind_entries(nb::module_& module) {
  nb::class_<Entries>(module, "Entries")
      .def("__init__",
           [](Entries* self, Shape shape, const List<std::int32_t>& rows,
              const List<std::int32_t>& cols, const List<double>& values, bool exact_sums,
              const std::optional<List<double>>& imaginary) {
             new (self)
                 Entries{shape, to_vector(rows), to_vector(cols), to_vector(values), exact_sums};
             if (imaginary) self->imaginary = to_vector(*imaginary);
           })
      .def_ro("shape", &Entries::shape)
      .def_prop_ro("rows", [](const Entries& self) { return borrowed_list(self.rows); })
      .def_prop_ro("cols", [](const Entries& self) { return borrowed_list(self.cols); })
      .def_prop_ro("values", [](const Entries& self) { return borrowed_list(self.values); })
      .def_prop_ro("imaginary",
                   [](const Entries& self) {
                     return self.imaginary ? std::optional(borrowed_list(*self.imaginary))
                                           : std::nullopt;
                   })
      .def(
          "choose_block",
          [](const Entries& self, std::string_view dtype, std::optional<Index> size) {
            return choose_block(self, {parse_dtype(dtype), size});
          },
          WithoutGil())
      .def(
          "block_candidates",
          [](const Entries& self, std::string_view dtype, std::optional<Index> size) {
            std::vector<std::tuple<Shape, Index, double, double>> rows;
            for (const BlockCandidate& c : block_candidates(self, {parse_dtype(dtype), size})) {
              rows.emplace_back(c.block, c.num_blocks, c.fill, c.estimated_time);
            }
            return rows;
          },
          WithoutGil());
}

void bind_matrix(nb::module_& module) {
  const auto make = [](Matrix* self, const Pattern& pattern, const Input& values, bool transposed,
                       bool zero_fill) {
    BlockMatrix stored(pattern, view_of(values));
    if (zero_fill) stored = stored.assume_zero_fill();
    new (self) Matrix{transposed ? stored.transposed() : stored, values};
  };
  nb::class_<Matrix>(module, "Matrix")
      .def("__init__", make)
      .def("__init__", [make](Matrix* self, const Pattern& pattern, const Input& values,
                              bool transposed) { make(self, pattern, values, transposed, false); })
      .def_static(
          "from_dense",
          [](const Input& dense, Shape block) {
            return Matrix{BlockMatrix::from_dense(view_of(dense), block)};
          },
          WithoutGil())
      .def_static(
          "from_entries",
          [](const Entries& entries, Shape block, std::string_view dtype, Cover cover) {
            return Matrix{BlockMatrix::from_entries(entries, block, parse_dtype(dtype), cover)};
          },
          WithoutGil())
      .def_static(
          "ones",
          [](const Pattern& pattern, std::string_view dtype) {
            return Matrix{BlockMatrix::ones(pattern, parse_dtype(dtype))};
          },
          WithoutGil())
      .def_prop_ro("pattern", [](const Matrix& self) { return self.matrix.pattern(); })
      .def_prop_ro("transposed", [](const Matrix& self) { return self.matrix.is_transposed(); })
      // Valid only for a matrix that C++ made, which owns its values.
      .def("own_values",
           [](const Matrix& self) {
             const ConstView& values = self.matrix.values();
             const auto owner = std::make_shared<BlockMatrix>(self.matrix);
             return values.device == kHost ? python::to_numpy(values, owner)
                                           : to_dlpack(values, owner);
           })
      .def(
          "astype",
          [](const Matrix& self, std::string_view dtype) {
            return Matrix{self.matrix.astype(parse_dtype(dtype))};
          },
          WithoutGil())
      .def(
          "with_pattern",
          [](const Matrix& self, const Pattern& pattern) {
            return Matrix{self.matrix.with_pattern(pattern)};
          },
          WithoutGil())
      .def(
          "to_entries", [](const Matrix& self) { return self.matrix.to_entries(); }, WithoutGil())
      .def("to_dense", [](const Matrix& self) {
        return to_numpy(without_gil([&] { return self.matrix.to_dense(); }));
      });
}

// Lets istream::read read from a buffered binary file of Python's.
class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(nb::handle file) : file_(file) {}

 protected:
  std::streamsize xsgetn(char* target, std::streamsize count) override {
    const nb::gil_scoped_acquire acquired;
    const nb::object view = nb::steal(PyMemoryView_FromMemory(target, count, PyBUF_WRITE));
    if (!view.is_valid()) throw nb::python_error();
    return nb::cast<std::streamsize>(file_.attr("readinto")(view));
  }

 private:
  nb::handle file_;
};

template <class Result>
using TextReader = Result (*)(std::istream&, TextFormat, std::string_view, const ReadOptions&);

template <class Result, class Wrapped = Result>
auto from_file(TextReader<Result> reader) {
  return [reader](nb::handle file, TextFormat format, std::string_view source,
                  std::optional<Shape> block, Name dtype, std::optional<Index> size) {
    FileBuffer buffer(file);
    std::istream stream(&buffer);
    stream.exceptions(std::ios::badbit);
    const nb::gil_scoped_release released;
    return Wrapped{reader(stream, format, source, {block, to_dtype(dtype), size})};
  };
}

// Errors leave out the path, which need not be valid text. Python puts it back in front.
void write_file(const nb::bytes& name, const std::vector<List<std::uint8_t>>& chunks) {
  const std::string path(name.c_str(), name.size());
  try {
    const nb::gil_scoped_release released;
    replace_file(path, [&](std::ostream& file) {
      for (const auto& chunk : chunks)
        file.write(reinterpret_cast<const char*>(chunk.data()), static_cast<Index>(chunk.size()));
    });
  } catch (const FileError& error) {
    throw FileError(std::string(error.what()).substr((path + ": ").size()));
  }
}

void bind_files(nb::module_& module) {
  module.def("write_file", write_file);
  nb::enum_<TextFormat>(module, "TextFormat")
      .value("matrix_market", TextFormat::matrix_market)
      .value("smtx", TextFormat::smtx)
      .value("mask", TextFormat::mask);
  module.def("read_text", from_file<BlockMatrix, Matrix>(read));
  module.def("read_entries", from_file<Entries>(read_entries));
  module.def("check_block_rows", check_block_rows);
  module.def("to_text", [](const Matrix& matrix, TextFormat format) {
    const std::string text = without_gil([&] {
      std::ostringstream stream;
      stream.exceptions(std::ios::badbit);
      write(stream, matrix.matrix, format);
      return std::move(stream).str();
    });
    return nb::bytes(text.data(), text.size());
  });
}

}  // namespace

void bind_matrices(nb::module_& module) {
  bind_entries(module);
  bind_pattern(module);
  bind_matrix(module);
  bind_files(module);
}

}  // namespace tilemul::python
