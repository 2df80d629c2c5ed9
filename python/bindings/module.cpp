#include <chrono>

#include "bindings.hpp"

namespace tilemul::python {
namespace {

constexpr const char* kNoMemory = "there is not enough memory";

template <class ErrorType>
nb::object add_error(nb::module_& module, const char* name, nb::handle base, const char* doc) {
  nb::object type = nb::exception<ErrorType>(module, name, base);
  type.attr("__doc__") = doc;
  return type;
}

void bind_errors(nb::module_& module) {
  const nb::object base =
      add_error<Error>(module, "Error", PyExc_ValueError, "The base of tilemul's errors.");
  add_error<ShapeError>(module, "ShapeError", base, "Shapes that do not fit, or pass a limit.");
  add_error<DTypeError>(module, "DTypeError", base, "An element type that cannot be used here.");
  add_error<PatternError>(module, "PatternError", base, "Bad indices, or the wrong pattern.");
  add_error<ArgumentError>(module, "ArgumentError", base, "A bad option, or unusable buffers.");
  add_error<ScheduleError>(module, "ScheduleError", base, "A schedule that is not valid.");
  add_error<DeviceError>(module, "DeviceError", base, "CUDA is missing, or a call of it failed.");
  add_error<FileError>(module, "FileError", base, "A file that cannot be read or written.");
  const nb::object capacity = add_error<CapacityError>(
      module, "CapacityError", base, "A plan that needs `needed_bytes` on a tile, and has less.");
  capacity.attr("needed_bytes") = 0;
  nb::register_exception_translator(
      [](const std::exception_ptr& error, void* capacity_type) {
        try {
          std::rethrow_exception(error);
        } catch (const std::length_error&) {
          PyErr_SetString(PyExc_MemoryError, kNoMemory);
        } catch (const std::bad_alloc&) {
          PyErr_SetString(PyExc_MemoryError, kNoMemory);
        } catch (const CapacityError& refusal) {
          const nb::handle type = static_cast<PyObject*>(capacity_type);
          const nb::object raised = type(refusal.what());
          raised.attr("needed_bytes") = refusal.needed_bytes();
          PyErr_SetObject(type.ptr(), raised.ptr());
        }
      },
      capacity.ptr());
}

// Exports the core's defaults, so that Python's signatures need not repeat them.
void bind_defaults(nb::module_& module) {
  module.attr("default_size") = Problem{.pattern = Pattern::random({1, 1}, {1, 1}, 0)}.size;
  module.attr("default_tolerance") = PartitionOptions{}.tolerance;
  module.attr("default_random_blocks") = BigBirdOptions{}.random_blocks;
  module.attr("max_block_side") = kMaxBlockSide;
}

// Lets a signal interrupt a long call. Python handles signals only on its main thread. Taking the
// GIL may cost 5 ms, so the check pauses between turns.
void stop_at_signals() {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPause{100};
  static const auto main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  set_interrupt_check([] {
    static Clock::time_point next;
    if (PyThread_get_thread_ident() != main_thread || Clock::now() < next) return;
    next = Clock::now() + kPause;
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace
}  // namespace tilemul::python

NB_MODULE(_core, module) {
  // Daemon threads and reference cycles may rightly keep objects alive at exit, so do not warn.
  nanobind::set_leak_warnings(false);
  module.attr("version") = tilemul::version();
  module.def("opaque", [](nanobind::handle function) {
    return nanobind::steal(PyInstanceMethod_New(function.ptr()));
  });
  tilemul::python::stop_at_signals();
  tilemul::python::bind_errors(module);
  tilemul::python::bind_defaults(module);
  tilemul::python::bind_arrays(module);
  tilemul::python::bind_cuda(module);
  tilemul::python::bind_matrices(module);
  tilemul::python::bind_algebra(module);
  tilemul::python::bind_attention(module);
  tilemul::python::bind_options(module);
  tilemul::python::bind_quantized(module);
  tilemul::python::bind_plans(module);
  tilemul::python::bind_small_calls(module);
  tilemul::python::bind_grouped(module);
  tilemul::python::bind_distributed(module);
}
