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
        fence();
        const u64 arrival = 1ull << 32 | result;
        u64 seen = atomicAdd(counter, arrival) + arrival;
        for (; seen >> 32 != everyone; seen = *(volatile u64*)counter) let_others_run();
        fence();
        result = unsigned(seen) != before;
        votes = other_votes, other_votes = seen;
      }
      result = __syncthreads_or(result);
    }
    return result;
  }
  DEVICE void sync() { any(false); }

  // The greatest of all its threads' values, by way of a word for each block in the workspace. It is also a barrier.
  DEVICE unsigned most(unsigned x, unsigned (&words)[BLOCKS]) {
    x = folder.template most<1, THREADS>(x);
    if (threadIdx.x == 0) words[block()] = x;
    sync();
    for (int other = threadIdx.x % 32; other < BLOCKS; other += 32) x = greatest(x, words[other]);
    return max_lanes<32>(x);
  }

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

// COUNT lines of LENGTH entries that belong to one block. As many of the first as fit lie in BYTES of its shared
// memory, and the rest spill into the workspace.
template <class T, int LENGTH, int COUNT, int BYTES> struct Stash {
  static_assert(BYTES >= 0, "the planner gave too little shared memory");
  static constexpr int RESIDENT = least<i64>(COUNT, BYTES / (LENGTH * sizeof(T)));
  static constexpr int BYTES_LEFT = BYTES - RESIDENT * (LENGTH * sizeof(T));
  struct alignas(16) Spill { T entries[greatest<i64>(1, i64(COUNT - RESIDENT) * LENGTH)]; };
  T* shared;
  Spill& spill;

  DEVICE T* resident(int line) const { return shared + line * LENGTH; }
  DEVICE T* spilled(int line) const { return spill.entries + i64(line - RESIDENT) * LENGTH; }
  DEVICE T* operator[](int line) const { return RESIDENT == COUNT || line < RESIDENT ? resident(line) : spilled(line); }

  // Calls `body(line, entries)` for every STRIDE-th line from `line` to `end`. There is a loop for each kind of memory,
  // since accesses are slower if the compiler cannot tell.
  template <int STRIDE, class Body> DEVICE void each(int line, int end, Body body) const {
    ROLLED for (; line < least(end, +RESIDENT); line += STRIDE) body(line, resident(line));
    if constexpr (RESIDENT < COUNT) ROLLED for (; line < end; line += STRIDE) body(line, spilled(line));
  }
};
