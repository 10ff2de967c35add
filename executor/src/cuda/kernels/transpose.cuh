// A copy that goes through shared memory, so that it can read in one order and write in another.

// `read(e)` and `stored_as_read(e)` take the box's elements in the first order; the other two take them in the second.
template <class T, unsigned ELEMENTS, int THREADS, class Read, class StoredAsRead, class StoredAsWritten, class Write>
DEVICE void transpose(Read read, StoredAsRead stored_as_read, StoredAsWritten stored_as_written, Write write) {
  constexpr int rounds = ceil_div(ELEMENTS, THREADS);
  T* const box = (T*)dynamic_shared();
  auto element = [](int round) { return round * THREADS + threadIdx.x % THREADS; };
  T values[rounds];
  UNROLL for (int k = 0; k < rounds; ++k) if (element(k) < ELEMENTS) values[k] = read(element(k));
  UNROLL for (int k = 0; k < rounds; ++k) if (element(k) < ELEMENTS) box[stored_as_read(element(k))] = values[k];
  __syncthreads();
  UNROLL for (int k = 0; k < rounds; ++k) if (element(k) < ELEMENTS) write(element(k), box[stored_as_written(element(k))]);
}
