// Inverts every walker's Slater matrix and takes its log-determinant. One replay of a prebuilt plan stands in for
//
//   cublasDgetrfBatched(handle, n, psi_table, ld, pivots, infos, walkers);
//   log_det_kernel<<<walkers, 128, 0, stream>>>(n, psi_table, ld, pivots, log_dets);
//   cublasDgetriBatched(handle, n, psi_table, ld, pivots, inverse_table, ld, infos, walkers);
//
// on the same tables of pointers. It needs no pivots or infos from the caller, and leaves psi as it was.

#include <laplan.h>

#include <cmath>
#include <complex>
#include <cstring>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

#ifdef WITH_CUDA
#include <cuda_runtime.h>

constexpr auto backend = "cuda";
void check(cudaError_t error) {
  if (error) throw std::runtime_error(cudaGetErrorString(error));
}
void copy(void* to, const void* from, size_t bytes) { check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault)); }
std::shared_ptr<void> allocate(size_t bytes) {
  void* memory;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}
laplan_status replay(laplan_run* run) { return laplan_replay_on(run, "main", cudaStreamLegacy); }
#else
constexpr auto backend = "cpu";
void copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
std::shared_ptr<void> allocate(size_t bytes) { return {::operator new(bytes), [](void* p) { ::operator delete(p); }}; }
laplan_status replay(laplan_run* run) { return laplan_replay(run, "main"); }
#endif

void check(laplan_status status) {
  if (status != LAPLAN_STATUS_OK) throw std::runtime_error(laplan_message());
}

constexpr size_t walkers = 100, n = 24, ld = n + 8, matrix_bytes = ld * n * sizeof(double);

// A matrix in an allocation of its own for each walker, and a table of them.
struct Matrices {
  std::vector<std::shared_ptr<void>> items;
  std::shared_ptr<void> table = allocate(walkers * sizeof(void*));

  Matrices() {
    std::vector<void*> pointers;
    while (items.size() < walkers) pointers.push_back(items.emplace_back(allocate(matrix_bytes)).get());
    copy(table.get(), pointers.data(), walkers * sizeof(void*));
  }
};

// Each matrix is I + u vᵀ, so its determinant is 1 + vᵀu and its inverse is I - u vᵀ / (1 + vᵀu).
double u(size_t walker, size_t step, size_t i) { return std::sin(1.0 + walker + 7 * step + i) / n; }
double v(size_t j) { return std::cos(2.0 * j) / 2; }

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: slater slater.laplan");
  Matrices psi, inverse;
  laplan_plan* plan;
  laplan_run* prepared;
  check(laplan_plan_load(argv[1], &plan));
  const laplan_status status = laplan_prepare(plan, backend, 0, &prepared);
  laplan_plan_free(plan);
  check(status);
  const std::unique_ptr<laplan_run, decltype(&laplan_run_free)> run(prepared, laplan_run_free);
  if (const char* note = laplan_note(run.get())) std::cerr << note << '\n';

  const laplan_binding tables[] = {{"psi", psi.table.get()}, {"inverse", inverse.table.get()}};
  check(laplan_bind(run.get(), tables, 2));

  std::vector<double> matrix(ld * n);
  std::vector<std::complex<double>> log_dets(walkers);
  for (size_t step = 0; step < 3; ++step) {
    for (size_t walker = 0; walker < walkers; ++walker) {
      for (size_t j = 0; j < n; ++j)
        for (size_t i = 0; i < n; ++i) matrix[i + j * ld] = (i == j) + u(walker, step, i) * v(j);
      copy(psi.items[walker].get(), matrix.data(), matrix_bytes);
    }

    check(replay(run.get()));
    check(laplan_read(run.get(), "log_det", log_dets.data(), walkers * sizeof(log_dets[0])));

    for (size_t walker = 0; walker < walkers; ++walker) {
      copy(matrix.data(), inverse.items[walker].get(), matrix_bytes);
      double det = 1;
      for (size_t i = 0; i < n; ++i) det += v(i) * u(walker, step, i);
      double error = std::abs(std::exp(log_dets[walker]) - det);
      for (size_t j = 0; j < n; ++j)
        for (size_t i = 0; i < n; ++i) error += std::abs(matrix[i + j * ld] - (i == j) + u(walker, step, i) * v(j) / det);
      if (!(error < 1e-12)) throw std::runtime_error("wrong answer for walker " + std::to_string(walker));
    }
  }
  std::cout << "inverted " << walkers << " matrices on " << backend << ", three times\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
