// The record of the first failure, and the clock that dates it. Both stay on the device.

struct Status {
  u64 ticks;       // finished replays in the high half; the low half counts the blocks of a replay's last kernel
  u64 when;        // replay << 32 | moment of the first failure, or all ones
  u64 what;        // step << 49 | item << 16 | info as an i16, or all ones; the least wins
  unsigned epoch;  // each pass of a loop adds the program's number of parts, so that epoch + part never repeats
};

DEVICE void report(Status* status, unsigned part, u64 step, u64 item, int info) {
  const u64 now = *(volatile u64*)&status->ticks >> 32 << 32 | unsigned(status->epoch + part);
  const u64 first = atomicCAS(&status->when, ~0ull, now);
  const u64 last_item = (1ull << 33) - 1;
  const u64 code = (unsigned short)(info < 32767 ? info : 32767);
  if (first == ~0ull || first == now) atomicMin(&status->what, step << 49 | (item < last_item ? item : last_item) << 16 | code);
}

// Every thread of a replay's last kernel calls this as it ends. The blocks' shares add up to one replay, so the
// count moves on only when no thread is left to report, and a single kernel needs no second node to keep time.
DEVICE void end_replay(Status* status) {
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&status->ticks, blockIdx.x ? 1ull : (1ull << 32) - (gridDim.x - 1));
}
