// The small kernels that hold a graph together. scalar.cuh and status.cuh come before this text.

// The driver supplies it when the module is loaded.
extern "C" __device__ void cudaGraphSetConditional(u64 flag, unsigned value);

extern "C" __global__ void begin_loop(u64 flag, int* counter) {
  *counter = 0;
  cudaGraphSetConditional(flag, 1);
}

// `condition` is null in a counted loop.
extern "C" __global__ void end_pass(u64 flag, int* counter, u64 passes, const bool* condition, Status* status, unsigned parts) {
  const unsigned done = *counter + 1u;
  const bool again = done < passes && (!condition || *condition);
  *counter = done;
  status->epoch += parts;
  cudaGraphSetConditional(flag, again);
}

extern "C" __global__ void count_replay(Status* status) { end_replay(status); }

// The two tables of pointers that a batched call reads, one after the other. Strides are in bytes.
extern "C" __global__ void fill_tables(u64* tables, u64 items, u64 a, u64 a_stride, u64 b, u64 b_stride) {
  const u64 item = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item < items) tables[item] = a + item * a_stride, tables[items + item] = b + item * b_stride;
}
