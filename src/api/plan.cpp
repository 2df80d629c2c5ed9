#include "tilemul/plan.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "api/devices.hpp"
#include "backend/operands.hpp"
#include "cpu/model/machine.hpp"
#include "io/plan_file.hpp"
#include "io/storage.hpp"
#include "plan/planner.hpp"
#include "schedule/runs.hpp"
#include "schedule/space.hpp"
#include "tune/tournament.hpp"

namespace tilemul {

struct Plan::Data {
  template <class Make>
  Data(const Problem& given, const Target& machine, const Make& make)
      : problem(resolved(given)), target(machine), host(cpu::host_of(machine)) {
    const auto start = std::chrono::steady_clock::now();
    if (problem.dtype == DType::int8 && target.gpu) check_int8_device(target.gpu->device);
    if (is_complex(problem.dtype) && target.gpu)
      fail<DeviceError>("products of ", problem.dtype, " run on the CPU alone");
    const Backend& backend = backend_for(target, target.gpu ? target.gpu->device : kHost);
    planned = make(problem);
    validate(planned.schedule, problem);
    executor = backend.make_executor(problem, host, planned);
    // A sorted order is just 0, 1, 2, …, and this executor never reads it again, so it is freed.
    drops_order =
        !target.gpu && problem.op != Op::sampled && std::ranges::is_sorted(planned.schedule.order);
    if (drops_order) planned.schedule.order = std::vector<Index>();
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  // Makes a plan from a schedule that the planner has not checked against the target's memory.
  static Plan adopt(const Problem& problem, const Target& target, Planned planned) {
    auto data = std::make_shared<const Data>(
        problem, target, [&](const Problem& /*checked*/) { return std::move(planned); });
    if (target.chip) check_fit(data->problem, target, data->whole().schedule);
    return Plan(std::move(data));
  }

  // A copy of `planned` with any dropped order restored. The order is dropped because it would
  // often be most of a plan's memory.
  [[nodiscard]] Planned whole() const {
    Planned copy = planned;
    if (drops_order) copy.schedule.order = identity_order(problem.pattern.num_blocks());
    return copy;
  }

  void expect(Op op) const {
    if (op != problem.op) {
      fail<ArgumentError>("the operands are those of ", name(op), ", but the plan is for ",
                          name(problem.op));
    }
  }

  // A plan with `transpose` also accepts a matrix that is already flagged as transposed, and
  // transposes it only once. That is refused for a square matrix, where the dense operand's shape
  // cannot show what the caller meant.
  template <class Sparse>
  void check(const Sparse& sparse) const {
    check_sparse(problem, sparse);
    if (sparse.is_transposed() && sparse.shape().rows == sparse.shape().cols) {
      fail<ArgumentError>(
          "the plan transposes its sparse operand, and this square one is transposed already; pass "
          "the original for its transpose, or use a plan without transpose for the original");
    }
  }

  void run(const ProductCall& call, const View& out, const Context& context) const {
    check_planned_device(target, call.device);
    if (out.shape.product() == 0) return;
    if (problem.op != Op::sampled && call.batch.size() > 0) {
      const ProductCall folded = with_batch_folded(call);
      if (context.workspace.empty() ||
          executor->workspace_bytes(folded.size) <= context.workspace.size())
        return executor->run(folded, context);
    }
    executor->run(call, context);
  }

  void multiply(const BlockMatrix& sparse, const ConstView& dense, const View& out,
                const Epilogue& epilogue, const Context& context) const {
    check(sparse);
    ProductCall call = product_call(problem, sparse.values(), false, dense, out, epilogue);
    call.zero_fill = sparse.has_zero_fill();
    run(call, out, context);
  }

  void multiply(const QuantizedMatrix& sparse, const ConstView& dense, const View& out,
                const Epilogue& epilogue, const Context& context) const {
    check(sparse);
    ProductCall call = product_call(problem, values_of(sparse), false, dense, out, epilogue);
    call.scales = sparse.scales().data();
    run(call, out, context);
  }

  Problem problem;
  Target target;
  Target host;
  Planned planned;
  bool drops_order = false;
  // The schedule with its order restored, made when a caller first asks for it.
  mutable std::once_flag restoring;
  mutable Schedule restored;
  std::unique_ptr<Executor> executor;
  double seconds = 0;
};

Plan::Plan(const Problem& problem, const Target& target, const PlanOptions& options)
    : data_(std::make_shared<Data>(problem, target, [&](const Problem& checked) {
        Planned planned = make_schedule(checked, target, options);
        if (options.effort == Effort::estimate) return planned;
        return measured(checked, target, options, std::move(planned));
      })) {}

Plan Plan::from_schedule(const Problem& problem, const Target& target, Schedule schedule) {
  return Data::adopt(problem, target, {std::move(schedule), "custom"});
}

Plan Plan::triangle(Keep keep) const {
  Problem cut = problem();
  cut.pattern = cut.pattern.triangle(keep);
  return cut == problem() ? *this : Data::adopt(cut, target(), data_->whole());
}

Plan Plan::load(const std::filesystem::path& path) {
  return from_bytes(contents_of(path), path.string());
}

Plan Plan::from_bytes(std::string_view bytes, std::string_view source) {
  try {
    SavedPlan saved = decode_plan(bytes);
    Target target = saved.for_cuda ? Target::cuda() : Target::cpu(saved.tiles, saved.isa);
    target.chip = std::move(saved.chip);
    return Data::adopt(saved.problem, target, std::move(saved.planned));
  } catch (const DeviceError& error) {
    fail<DeviceError>(source, " is a plan for CUDA, but ", error.what());
  } catch (const Error& error) {
    fail<FileError>(source, ": ", error.what());
  }
}

void Plan::save(const std::filesystem::path& path) const {
  replace_file(path, [&](std::ostream& file) { file << to_bytes(); });
}

std::string Plan::to_bytes() const {
  const Target& own = target();
  return encode_plan({problem(), own.tiles,
                      own.insists_on_isa ? std::optional(own.isa) : std::nullopt, own.chip,
                      data_->whole(), own.gpu.has_value()});
}

const Problem& Plan::problem() const { return data_->problem; }
const Target& Plan::target() const { return data_->target; }
double Plan::planning_seconds() const { return data_->seconds; }
const std::string& Plan::method() const { return data_->planned.method; }

const Schedule& Plan::schedule() const {
  if (!data_->drops_order) return data_->planned.schedule;
  std::call_once(data_->restoring, [&] { data_->restored = data_->whole().schedule; });
  return data_->restored;
}

Report Plan::report() const {
  Report report = report_on(problem(), target(), data_->whole().schedule);
  report.method = method();
  report.kernel = data_->executor->kernel();
  report.details = all_details(data_->planned);
  report.planning_seconds = planning_seconds();
  return report;
}

std::vector<int> Plan::homes(Operand operand) const {
  const std::vector<int> all = homes_of(problem(), schedule());
  const std::array<Index, 4> starts = operand_starts(problem(), schedule().num_pieces());
  const auto number = static_cast<std::size_t>(operand);
  return {all.begin() + starts.at(number), all.begin() + starts.at(number + 1)};
}

std::size_t Plan::memory_bytes() const {
  const Pattern& pattern = problem().pattern;
  const Schedule& work = data_->planned.schedule;
  std::size_t details = 0;
  for (const auto& [key, value] : data_->planned.details) {
    if (const auto* list = std::get_if<std::vector<Index>>(&value)) details += bytes_of(*list);
  }
  return sizeof(Data) + details + bytes_of(work.homes) + bytes_of(pattern.indptr()) +
         bytes_of(pattern.indices()) + bytes_of(pattern.masks()) + bytes_of(work.order) +
         bytes_of(work.boundaries) + bytes_of(work.tasks) + bytes_of(work.reductions) +
         bytes_of(work.sources) + data_->executor->memory_bytes();
}

std::size_t Plan::workspace_bytes(Index size) const {
  check_size(size);
  return data_->executor->workspace_bytes(size);
}

Dims Plan::result_shape(const BlockMatrix& sparse, const Dims& dense) const {
  if (problem().op == Op::sampled) fail<ArgumentError>("a sampled plan has no sparse operand");
  data_->check(sparse);
  return product_shape(problem(), sparse.values(), dense);
}

void Plan::run(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sparse_dense);
  data_->multiply(lhs, rhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::dense_sparse);
  data_->multiply(rhs, lhs, out, epilogue, context);
}

Dims Plan::result_shape(const QuantizedMatrix& sparse, const Dims& dense) const {
  data_->check(sparse);
  return product_shape(problem(), values_of(sparse), dense);
}

void Plan::run(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sparse_dense);
  data_->multiply(lhs, rhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::dense_sparse);
  data_->multiply(rhs, lhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sampled);
  data_->run(sampled_call(problem(), lhs, rhs, out, epilogue), out, context);
}

BoundProduct Plan::bind(const BlockMatrix& sparse, const Context& context) const {
  if (problem().op == Op::sampled)
    fail<ArgumentError>("a sampled plan has no sparse operand to bind");
  data_->check(sparse);
  // A GPU uploads values that are on the host.
  if (!target().gpu) check_planned_device(target(), sparse.values().device);
  return {*this, data_->executor->pack(sparse.values(), context)};
}

BoundProduct Plan::bind(const QuantizedMatrix& sparse) const {
  data_->check(sparse);
  return {*this, data_->executor->pack(values_of(sparse), {}), sparse.scales()};
}

Dims BoundProduct::result_shape(const Dims& dense) const {
  return product_shape(plan_.problem(), packed_.view(), dense);
}

BlockMatrix BoundProduct::matrix() const {
  const Problem& problem = plan_.problem();
  if (problem.dtype == DType::int8) return quantized().dequantize();
  const BlockMatrix stored(problem.pattern, plan_.data_->executor->unpack(packed_));
  return problem.transpose ? stored.transposed() : stored;
}

QuantizedMatrix BoundProduct::quantized() const {
  const Problem& problem = plan_.problem();
  if (problem.dtype != DType::int8)
    fail<DTypeError>("the bound matrix has dtype ", problem.dtype, ", not int8");
  const QuantizedMatrix stored(problem.pattern, plan_.data_->executor->unpack_int8(packed_),
                               scales_);
  return problem.transpose ? stored.transposed() : stored;
}

void BoundProduct::run(const ConstView& dense, const View& out, const Epilogue& epilogue,
                       const Context& context) const {
  ProductCall call = product_call(plan_.problem(), packed_.view(), true, dense, out, epilogue);
  call.scales = scales_.data();
  plan_.data_->run(call, out, context);
}

}  // namespace tilemul
