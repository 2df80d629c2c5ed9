// Conjugate gradients over MPI. Each rank assembles its own slab of a clamped elastic cube, or
// rank 0 reads a symmetric positive definite matrix and scatters it.
//
//   make example-mpi [FILE=a.mtx] [RANKS=2]

#include <array>
#include <cmath>
#include <iostream>
#include <numeric>
#include <tilemul/mpi.hpp>
#include <tilemul/tilemul.hpp>
#include <vector>

namespace {

using tilemul::DistributedMatrix;
using tilemul::Index;
using Vector = std::vector<double>;
using Engine = std::shared_ptr<tilemul::Exchange>;
using Point = std::array<Index, 3>;

// Free nodes along an edge of the cube.
constexpr Index kNodes = 24;

// The integral of ∂ₐφ ∂ᵦψ over unit trilinear elements, where ψ's node lies `step` from φ's.
double integral(const Point& step, int a, int b) {
  double product = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const auto along = static_cast<double>(step[axis]);
    if (axis == a && axis == b) {
      product *= along == 0 ? 2 : -1;
    } else if (axis == a || axis == b) {
      product *= (axis == a ? -along : along) / 2;
    } else {
      product *= along == 0 ? 2.0 / 3 : 1.0 / 6;
    }
  }
  return product;
}

// Appends the 3×3 block that couples two nodes. Both Lamé constants are 1.
void append_stiffness(Vector& values, const Point& step) {
  const double laplacian = integral(step, 0, 0) + integral(step, 1, 1) + integral(step, 2, 2);
  for (int a = 0; a < 3; ++a) {
    for (int b = 0; b < 3; ++b) {
      values.push_back(integral(step, a, b) + integral(step, b, a) + (a == b ? laplacian : 0));
    }
  }
}

DistributedMatrix assemble_cube(const Engine& engine) {
  const Index count = kNodes * kNodes * kNodes;
  const Index first = count * engine->rank() / engine->ranks();
  const Index end = count * (engine->rank() + 1) / engine->ranks();
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  Vector values;
  for (Index node = first; node < end; ++node) {
    const Point here{node / kNodes / kNodes, node / kNodes % kNodes, node % kNodes};
    for (Index neighbour = 0; neighbour < 27; ++neighbour) {
      const Point step{neighbour / 9 - 1, neighbour / 3 % 3 - 1, neighbour % 3 - 1};
      const auto is_free = [&](int axis) {
        return here[axis] + step[axis] >= 0 && here[axis] + step[axis] < kNodes;
      };
      if (!is_free(0) || !is_free(1) || !is_free(2)) continue;
      indices.push_back(
          static_cast<std::int32_t>(node + (step[0] * kNodes + step[1]) * kNodes + step[2]));
      append_stiffness(values, step);
    }
    indptr.push_back(std::ssize(indices));
  }
  const auto pattern =
      tilemul::Pattern::from_bsr(indptr, indices, {3, 3}, {3 * (end - first), 3 * count});
  return DistributedMatrix::from_local({pattern, {values.data(), {pattern.num_blocks(), 3, 3}}},
                                       engine);
}

DistributedMatrix read_and_scatter(const Engine& engine, const char* path) {
  std::optional<tilemul::BlockMatrix> whole;
  tilemul::agree(*engine, "a file", [&] {
    if (engine->rank() != 0) return;
    whole = tilemul::read(path, {.size = 1});
    if (whole->shape().rows != whole->shape().cols)
      throw tilemul::ShapeError("the matrix is not square");
  });
  return DistributedMatrix::scatter(whole, engine);
}

double dot(const Vector& a, const Vector& b) {
  double sum = std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

void multiply(const DistributedMatrix& a, const Vector& x, Vector& out,
              const tilemul::Epilogue& epilogue = {}) {
  a.matmul({x.data(), {std::ssize(x)}}, {out.data(), {std::ssize(out)}}, epilogue);
}

// Returns the number of steps. All vectors are split alike over the ranks, so only the product
// exchanges rows.
Index solve(const DistributedMatrix& a, const Vector& b, Vector& x, double tolerance) {
  Vector residual = b;
  Vector direction = b;
  Vector image(b.size());
  double squared = dot(b, b);
  const double goal = squared * tolerance * tolerance;
  Index steps = 0;
  for (; squared > goal && steps < 20 * a.shape().rows; ++steps) {
    multiply(a, direction, image);
    const double length = squared / dot(direction, image);
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] += length * direction[i];
      residual[i] -= length * image[i];
    }
    const double previous = squared;
    squared = dot(residual, residual);
    for (std::size_t i = 0; i < x.size(); ++i) {
      direction[i] = residual[i] + squared / previous * direction[i];
    }
  }
  return steps;
}

bool run(const Engine& engine, const char* path) {
  const DistributedMatrix a = path ? read_and_scatter(engine, path) : assemble_cube(engine);
  const Index rows = a.local_shape().rows;
  Vector b(rows);
  multiply(a, Vector(rows, 1), b);
  Vector x(rows);
  const Index steps = solve(a, b, x, 1e-9);

  Vector left = b;
  multiply(a, x, left, {.alpha = -1, .beta = 1});
  const double residual = std::sqrt(dot(left, left) / dot(b, b));
  const bool converged = residual < 1e-8;
  if (engine->rank() == 0) {
    std::cout << a.shape().rows << " unknowns on " << engine->ranks() << " ranks, "
              << a.report().exchange_bytes << " bytes a product: residual " << residual << " after "
              << steps << " steps" << (converged ? "" : "; is the matrix positive definite?")
              << '\n';
  }
  return converged;
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  bool solved = false;
  try {
    solved = run(tilemul::mpi_exchange(MPI_COMM_WORLD), argc > 1 ? argv[1] : nullptr);
  } catch (const tilemul::Error& error) {
    if (rank == 0) std::cerr << error.what() << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return solved ? 0 : 1;
}
