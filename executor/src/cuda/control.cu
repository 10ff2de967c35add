// The small kernels that hold a graph together. scalar.cuh and status.cuh come before this text.

// The driver supplies it when the module is loaded.
extern "C" __device__ void cudaGraphSetConditional(u64 flag, unsigned value);

// These two have a thread for each pass of a turn, and so for each counter.
extern "C" __global__ void begin_loop(u64 flag, unsigned* counters, unsigned first) {
  counters[threadIdx.x] = first + threadIdx.x;
  if (threadIdx.x == 0) cudaGraphSetConditional(flag, 1);
}

// `condition` is null in a counted loop.
extern "C" __global__ void end_turn(u64 flag, unsigned* counters, unsigned passes, const bool* condition, Status* status, unsigned parts) {
  const bool goes_on = !condition || *condition;
  const unsigned next = counters[threadIdx.x] += blockDim.x;
  if (threadIdx.x) return;
  atomicAdd(&status->epoch, parts);
  cudaGraphSetConditional(flag, goes_on && next < passes);
}

extern "C" __global__ void count_replay(Status* status) { end_replay(status); }

// The two tables of pointers that a batched call reads, one after the other. Strides are in bytes.
extern "C" __global__ void fill_tables(u64* tables, u64 items, u64 a, u64 a_stride, u64 b, u64 b_stride) {
  const u64 item = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (item < items) tables[item] = a + item * a_stride, tables[items + item] = b + item * b_stride;
}

// Each thread zeroes 16 bytes of a scratch, or what is left of it.
extern "C" __global__ void zero_scratch(char* scratch, u64 bytes) {
  const u64 first = 16 * (u64(blockIdx.x) * blockDim.x + threadIdx.x);
  if (first + 16 <= bytes) *(uint4*)(scratch + first) = {};
  else for (u64 at = first; at < bytes; ++at) scratch[at] = 0;
}
