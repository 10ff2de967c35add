// The host's time for one step on bound device memory, as executor/examples/bound_step.rs measures it from Rust.
//
//   cargo build --release -p laplan-c
//   nvcc -O2 bench/step.c -Ibindings/c/include target/release/liblaplan.a -o target/step && target/step

#include <cuda_runtime.h>
#include <laplan.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { N = 8, BATCH = 64, BURST = 200, SAMPLES = 201 };

#define CHECK(call) \
  if (call) fprintf(stderr, "%s failed: %s\n", #call, laplan_message()), exit(1)

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int ascending(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(void) {
  static double identities[BATCH * N * N], times_us[SAMPLES];
  for (int at = 0; at < BATCH * N * N; ++at) identities[at] = at / N % N == at % N;
  void *a, *inverse;
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMalloc(&a, sizeof identities) || cudaMalloc(&inverse, sizeof identities));
  CHECK(cudaMemcpyAsync(a, identities, sizeof identities, cudaMemcpyHostToDevice, stream));

  laplan_plan* plan;
  laplan_run* run;
  CHECK(laplan_plan_load("plans/invdet.ron", &plan));
  CHECK(laplan_plan_set_size(plan, "n", N) || laplan_plan_set_size(plan, "batch", BATCH));
  CHECK(laplan_prepare(plan, "cuda", 0, &run));
  const laplan_binding bindings[] = {{"a", a}, {"inverse", inverse}};
  CHECK(laplan_bind(run, bindings, 2));
  for (int sample = 0; sample < SAMPLES; ++sample) {
    const double start = now_us();
    for (int step = 0; step < BURST; ++step) CHECK(laplan_replay_on(run, "main", stream));
    times_us[sample] = (now_us() - start) / BURST;
    CHECK(laplan_check(run));
  }
  qsort(times_us, SAMPLES, sizeof(double), ascending);
  printf("C: %.2f µs a step\n", times_us[SAMPLES / 2]);
  laplan_run_free(run);
  laplan_plan_free(plan);
}
