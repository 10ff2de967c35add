// A squad: BLOCKS blocks that work on one item after another, through a workspace of their own in global memory.
//
// Squads of several blocks need a cooperative launch, and their counters zeroed before it. The launch's scratch holds
// COUNTER_BYTES for each squad, and then WORK_BYTES for each.

template <int THREADS, int BLOCKS, i64 WORK_BYTES> struct Squad {
  static constexpr int threads = THREADS, blocks = BLOCKS, size = THREADS * BLOCKS, COUNTER_BYTES = 256;
  static constexpr int SHARED_BYTES = 2 * Folder<THREADS, 1>::HALF_BYTES;  // what it takes from the start of shared memory
  Folder<THREADS, 1> folder;
  char* scratch;
  unsigned barriers = 0, votes = 0, other_votes = 0;

  DEVICE int block() const { return blockIdx.x % BLOCKS; }
  DEVICE int lane() const { return block() * THREADS + threadIdx.x; }
  DEVICE int index() const { return blockIdx.x / BLOCKS; }
  DEVICE int count() const { return gridDim.x / BLOCKS; }

  template <class Work> DEVICE Work& work() const {
    static_assert(sizeof(Work) <= WORK_BYTES, "the planner gave too little workspace");
    return *(Work*)(scratch + count() * COUNTER_BYTES + index() * WORK_BYTES);
  }

  // A barrier for the squad, which also tells whether any of its threads says so.
  DEVICE bool any(bool mine) {
    bool result = __syncthreads_or(mine);
    if constexpr (BLOCKS > 1) {
      if (threadIdx.x == 0) {
        // Arrivals add up in the high half and votes in the low. Two counters take turns, so that no block can
        // add to one before every block has read what it last came to.
        u64* counter = (u64*)(scratch + index() * COUNTER_BYTES) + barriers % 2;
        const unsigned everyone = (barriers++ / 2 + 1) * BLOCKS, before = votes;
        __threadfence();
        const u64 arrival = 1ull << 32 | result;
        u64 seen = atomicAdd(counter, arrival) + arrival;
        for (; seen >> 32 != everyone; seen = *(volatile u64*)counter) let_others_run();
        __threadfence();
        result = unsigned(seen) != before;
        votes = other_votes, other_votes = seen;
      }
      result = __syncthreads_or(result);
    }
    return result;
  }
  DEVICE void sync() { any(false); }

  // Calls `body(i, j)` once for each entry of a matrix, with neighbouring threads along its rows.
  template <class Body> DEVICE void each_entry(int rows, int columns, Body body) const {
    ROLLED for (i64 at = lane(); at < i64(rows) * columns; at += size) body(int(at / columns), int(at % columns));
  }

  // Shares tasks among groups of LANES threads. All of a block's threads call `body(task, live, end)` together, where
  // `end` is past the block's tasks. A group without one gets the last again, not live.
  template <int LANES, class Body> DEVICE void each_task(int tasks, Body body) const {
    constexpr int GROUPS = THREADS / LANES;
    ROLLED for (int first = block() * GROUPS; first < tasks; first += BLOCKS * GROUPS) {
      const int task = first + threadIdx.x / LANES;
      body(least(task, tasks - 1), task < tasks, least(first + GROUPS, tasks));
    }
  }

  // Calls `body(item)` for each of this squad's items, with the workspace free.
  template <class Body> DEVICE void each_item(i64 items, Body body) {
    ROLLED for (i64 item = index(); item < items; item += count()) {
      body(item);
      if (item + count() < items) sync();
    }
  }
};
