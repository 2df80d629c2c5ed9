#include "tilemul/plan.hpp"

#include <chrono>

#include "api/devices.hpp"
#include "api/operands.hpp"
#include "api/trials.hpp"
#include "cpu/machine.hpp"
#include "cpu/product.hpp"
#include "cpu/sampled.hpp"
#include "cuda/backend.hpp"
#include "io/plan_file.hpp"
#include "io/storage.hpp"
#include "plan/planner.hpp"
#include "plan/space.hpp"

namespace tilemul {

struct Plan::Data {
  template <class Make>
  Data(const Problem& given, const Target& machine, const Make& make)
      : problem(resolved(given)), target(machine), host(cpu::host_of(machine)) {
    const auto start = std::chrono::steady_clock::now();
    check_runnable(target);
    planned = make(problem);
    const Schedule& schedule = planned.schedule;
    validate(schedule, problem);
    if (target.gpu) {
      gpu = cuda::make_executor(problem, *target.gpu, schedule);
    } else if (problem.op == Op::sampled) {
      sampled.emplace(problem, host, schedule,
                      choose_sampled_tiling(frame_of(problem), host, problem.size));
    } else {
      product.emplace(problem, host, schedule, tiling_of(problem, host, planned));
    }
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  // For a schedule that the planner has not fitted to the target.
  static Plan adopt(const Problem& problem, const Target& target, Planned planned) {
    auto data = std::make_shared<const Data>(
        problem, target, [&](const Problem& /*checked*/) { return std::move(planned); });
    check_fit(data->problem, target, data->planned.schedule);
    return Plan(std::move(data));
  }

  void expect(Op op) const {
    if (op != problem.op) {
      fail<ArgumentError>("the operands are those of ", name(op), ", but the plan is for ",
                          name(problem.op));
    }
  }

  // Transposed once or twice? Unless the matrix is square, the dense operand's shape tells.
  void check_one_meaning(const BlockMatrix& sparse) const {
    if (sparse.is_transposed() && sparse.shape().rows == sparse.shape().cols) {
      fail<ArgumentError>(
          "the plan transposes its sparse operand, and this square one is transposed already; pass "
          "the original for its transpose, or use a plan without transpose for the original");
    }
  }

  void run_product(const ConstView& values, bool packed, const ConstView& dense, const View& out,
                   const Epilogue& epilogue, const Context& context) const {
    const ProductCall call = product_call(problem, values, packed, dense, out, epilogue);
    check_planned_device(target, out.device);
    if (out.shape.product() == 0) return;
    const auto run = [&](const ProductCall& chosen) {
      return gpu ? gpu->run(chosen, out.device, context) : product->run(chosen, context);
    };
    if (call.batch.size() > 0) {
      const ProductCall folded = with_batch_folded(call);
      if (context.workspace.empty() || workspace_bytes(folded.size) <= context.workspace.size()) {
        return run(folded);
      }
    }
    run(call);
  }

  [[nodiscard]] std::size_t workspace_bytes(Index size) const {
    if (gpu) return gpu->workspace_bytes(size);
    return product ? product->workspace_bytes(size) : sampled->workspace_bytes(size);
  }

  [[nodiscard]] std::size_t executor_bytes() const {
    if (gpu) return gpu->memory_bytes();
    return product ? product->memory_bytes() : sampled->memory_bytes();
  }

  // A GPU's kernels read blocks in their stored order, so there a packed copy is a compact one.
  [[nodiscard]] Array copy_on_gpu(const ConstView& values, const Context& context) const {
    const int device = values.device == kHost ? target.gpu->device : values.device;
    Array copy = Array::uninitialized_on_cuda(values.dtype, values.shape, device);
    if (values.device == kHost) {
      transfer(BlockMatrix(problem.pattern, values).astype(values.dtype).values(), copy.view(),
               context);
    } else {
      cuda::copy_values(problem.pattern, values, copy.view(), context);
      synchronize(device, context);
    }
    return copy;
  }

  Problem problem;
  Target target;
  Target host;
  Planned planned;
  std::optional<cpu::ProductExecutor> product;
  std::optional<cpu::SampledExecutor> sampled;
  std::unique_ptr<cuda::Executor> gpu;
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
                      data_->planned, own.gpu.has_value()});
}

const Problem& Plan::problem() const { return data_->problem; }
const Target& Plan::target() const { return data_->target; }
const Schedule& Plan::schedule() const { return data_->planned.schedule; }
double Plan::planning_seconds() const { return data_->seconds; }
const std::string& Plan::method() const { return data_->planned.method; }

Report Plan::report() const {
  Report report = report_on(problem(), target(), schedule());
  report.method = method();
  report.details = data_->planned.details;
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
  const Schedule& work = schedule();
  std::size_t details = 0;
  for (const auto& [key, value] : data_->planned.details) {
    if (const auto* list = std::get_if<std::vector<Index>>(&value)) details += bytes_of(*list);
  }
  return sizeof(Data) + details + bytes_of(work.homes) + bytes_of(pattern.indptr()) +
         bytes_of(pattern.indices()) + bytes_of(work.order) + bytes_of(work.boundaries) +
         bytes_of(work.tasks) + bytes_of(work.reductions) + bytes_of(work.sources) +
         data_->executor_bytes();
}

std::size_t Plan::workspace_bytes(Index size) const {
  check_size(size);
  return data_->workspace_bytes(size);
}

Dims Plan::result_shape(const BlockMatrix& sparse, const Dims& dense) const {
  if (problem().op == Op::sampled) fail<ArgumentError>("a sampled plan has no sparse operand");
  check_sparse(problem(), sparse);
  data_->check_one_meaning(sparse);
  return product_shape(sparse_side(problem(), sparse.values()), dense);
}

void Plan::run(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sparse_dense);
  check_sparse(problem(), lhs);
  data_->check_one_meaning(lhs);
  data_->run_product(lhs.values(), false, rhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::dense_sparse);
  check_sparse(problem(), rhs);
  data_->check_one_meaning(rhs);
  data_->run_product(rhs.values(), false, lhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sampled);
  const SampledCall call = sampled_call(problem(), lhs, rhs, out, epilogue);
  check_planned_device(target(), out.device);
  if (out.shape.product() == 0) return;
  if (data_->gpu) return data_->gpu->run(call, out.device, context);
  data_->sampled->run(call, context);
}

BoundProduct Plan::bind(const BlockMatrix& sparse, const Context& context) const {
  if (problem().op == Op::sampled)
    fail<ArgumentError>("a sampled plan has no sparse operand to bind");
  check_sparse(problem(), sparse);
  data_->check_one_meaning(sparse);
  if (data_->gpu) return {*this, data_->copy_on_gpu(sparse.values(), context)};
  check_planned_device(target(), sparse.values().device);
  const Dims batch = sparse.values().shape.without_last(3);
  return {*this, data_->product->pack(blocks_of(sparse.values(), batch), batch)};
}

Dims BoundProduct::result_shape(const Dims& dense) const {
  return product_shape(sparse_side(plan_.problem(), packed_.view()), dense);
}

BlockMatrix BoundProduct::matrix() const {
  const Problem& problem = plan_.problem();
  const Plan::Data& data = *plan_.data_;
  const BlockMatrix stored(problem.pattern, data.gpu ? packed_ : data.product->unpack(packed_));
  return problem.transpose ? stored.transposed() : stored;
}

void BoundProduct::run(const ConstView& dense, const View& out, const Epilogue& epilogue,
                       const Context& context) const {
  plan_.data_->run_product(packed_.view(), true, dense, out, epilogue, context);
}

}  // namespace tilemul
