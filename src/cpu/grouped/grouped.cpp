// Turns each expert's group of rows into a product. Dense products go to gemm.cpp. Sparse ones run
// on their experts' plans: large ones in turn on all threads, and the rest on one thread each.

#include "cpu/grouped/grouped.hpp"

#include <algorithm>
#include <exception>

#include "cpu/grouped/gemm.hpp"
#include "cpu/runtime/team.hpp"

namespace tilemul::cpu {
namespace {

struct SparseProduct {
  const Executor* executor;
  ProductCall call;
  double cycles;
};

// Rough cycles, only to rank products and size the team. A value takes about a cycle to fetch.
double estimate(const Pattern& pattern, Index blocks, Index size, const Target& target) {
  const double values = real(blocks * pattern.block().area());
  const double per_token = 2 * values + real(pattern.shape().rows + pattern.shape().cols) * 8;
  return values + real(size) * per_token / target.vector_bytes;
}

void run_all(const std::vector<SparseProduct>& products, const Target& target,
             const Context& context) {
  double cycles = 0;
  for (const SparseProduct& product : products) cycles += product.cycles;
  std::vector<const SparseProduct*> order;
  order.reserve(products.size());
  for (const SparseProduct& product : products) order.push_back(&product);
  std::ranges::stable_sort(order, std::greater{}, &SparseProduct::cycles);

  const Context shared{.parallel_for = context.parallel_for};
  const Team team(cycles, target, shared);
  // A product above a third of a thread's share runs on all threads, or the others would wait.
  std::span<const SparseProduct* const> rest(order);
  for (; !rest.empty() && rest[0]->cycles * 3 * team.size() > cycles; rest = rest.subspan(1))
    rest[0]->executor->run(rest[0]->call, shared);
  if (rest.empty()) return;

  WorkQueue::Cursor cursor{};
  const WorkQueue queue = WorkQueue::of(std::ssize(rest), reinterpret_cast<std::byte*>(&cursor), 1);
  std::vector<std::exception_ptr> errors(team.size());
  team.run([&](int worker) {
    const Team::Alone alone;
    try {
      queue.drain(0, [&](Index number) { rest[number]->executor->run(rest[number]->call, {}); });
    } catch (const std::bad_alloc&) {
      errors[worker] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

// One expert's bias, broadcast to any number of rows.
ConstMatrixRef bias_of(const GroupedCall& call, Index expert) {
  if (call.bias.data == nullptr) return {};
  return {call.bias.at(expert, 0).data, call.bias.dtype, 0, call.bias.col_stride};
}

// Adds one expert's product, in the canonical form that backend/operands.cpp gives dense_sparse.
void add_sparse(const GroupedCall& call, const Pattern& pattern, Index expert, const Target& target,
                std::vector<SparseProduct>& products) {
  const Range rows = call.rows_of(expert);
  const Range blocks = GroupedOperands::blocks_of(pattern, expert);
  const Index first_scale = expert * pattern.shape().rows;
  products.push_back(
      {&call.executor_for(expert, rows.size()),
       {.device = kHost,
        .batch = {},
        .size = rows.size(),
        .lhs = {call.weights.at(expert, blocks.begin), call.weights.block_stride, {}},
        .rhs = {call.x.at(rows.begin, 0).transposed(), 0, {}},
        .out = {call.out.at(rows.begin, 0).transposed(), 0, {}},
        .epilogue = {.bias = bias_of(call, expert).transposed()},
        .zero_fill = call.zero_fill,
        .scales = call.scales == nullptr ? nullptr : call.scales + first_scale},
       estimate(pattern, blocks.size(), rows.size(), target)});
}

}  // namespace

void run_grouped(const GroupedCall& call, const Target& target, const Context& context) {
  const auto [depth, cols] = call.sides;
  std::vector<Gemm> dense;
  std::vector<SparseProduct> sparse;
  for (Index expert = 0; expert < call.experts(); ++expert) {
    const Range rows = call.rows_of(expert);
    if (rows.size() == 0) continue;
    if (call.pattern) {
      add_sparse(call, *call.pattern, expert, target, sparse);
    } else {
      dense.push_back({call.x.at(rows.begin, 0), call.weights.at(expert),
                       call.out.at(rows.begin, 0), Shape{rows.size(), cols}, depth,
                       bias_of(call, expert)});
    }
  }
  // Rows after the last group are cleared, by a product of depth 0.
  if (const Index last = call.starts.back(); last < call.rows)
    dense.push_back({{}, {}, call.out.at(last, 0), {call.rows - last, cols}, 0});
  if (!dense.empty()) multiply_all(dense, call.x.dtype, target, context);
  if (!sparse.empty()) run_all(sparse, target, context);
}

void run_grouped_grad(const GroupedGradCall& call, const Target& target, const Context& context) {
  std::vector<Gemm> dense;
  std::vector<SparseProduct> sparse;
  for (Index expert = 0; expert < call.experts(); ++expert) {
    const Range rows = call.rows_of(expert);
    const ConstMatrixRef lhs = call.x.at(rows.begin, 0).transposed();
    const ConstMatrixRef rhs = call.dy.at(rows.begin, 0);
    if (!call.pattern) {
      dense.push_back({lhs, rhs, call.out.at(expert), call.sides, rows.size()});
      continue;
    }
    const Range blocks = GroupedOperands::blocks_of(*call.pattern, expert);
    if (blocks.size() == 0) continue;
    sparse.push_back({&call.executor_for(expert, rows.size()),
                      {.device = kHost,
                       .batch = {},
                       .size = rows.size(),
                       .lhs = {lhs, 0, {}},
                       .rhs = {rhs, 0, {}},
                       .out = {call.out.at(expert, blocks.begin), call.out.block_stride, {}},
                       .epilogue = {}},
                      estimate(*call.pattern, blocks.size(), rows.size(), target)});
  }
  if (!dense.empty()) multiply_all(dense, call.x.dtype, target, context);
  if (!sparse.empty()) run_all(sparse, target, context);
}

}  // namespace tilemul::cpu
