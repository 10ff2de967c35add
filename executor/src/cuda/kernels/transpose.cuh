// A copy that goes through shared memory, so that it can read in one order and write in another.
//
// Each function takes an element of the box as `start + lane`. The box's lengths are powers of two, so the two parts
// never carry into each other, and every address is one of the thread's own plus a constant.

template <class T, unsigned ELEMENTS, unsigned THREADS, class Read, class StoredAsRead, class StoredAsWritten, class Write>
DEVICE void transpose(Read read, StoredAsRead stored_as_read, StoredAsWritten stored_as_written, Write write) {
  constexpr int rounds = ceil_div(ELEMENTS, THREADS);
  T* const box = (T*)dynamic_shared();
  const unsigned lane = threadIdx.x % THREADS;
  const bool busy = lane < ELEMENTS;
  T values[rounds];
  UNROLL for (int k = 0; k < rounds; ++k) if (busy) values[k] = read(k * THREADS, lane);
  UNROLL for (int k = 0; k < rounds; ++k) if (busy) box[stored_as_read(k * THREADS, lane)] = values[k];
  __syncthreads();
  UNROLL for (int k = 0; k < rounds; ++k) if (busy) write(k * THREADS, lane, box[stored_as_written(k * THREADS, lane)]);
}
