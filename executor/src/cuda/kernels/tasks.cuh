// A kernel as a list of tasks, which its blocks take in order. A task waits on counters that earlier tasks raise.
// Those have all been taken by blocks that are running, so the wait ends however few blocks are resident.

struct Tasks {
  // What it takes from the start of shared memory, and from the start of the scratch, which must be zeroed.
  static constexpr int SHARED_BYTES = 16, SCRATCH_BYTES = 256;
  unsigned *taken, *handed;
  unsigned ahead;  // how many tasks lie between the part of the list that is being described and this block's next one

  DEVICE Tasks(char* shared, char* scratch) : taken((unsigned*)scratch), handed((unsigned*)shared) { handed[1] = 0, ahead = take(); }

  // Describes the next `count` tasks of the list. The block runs `body(task)` for those that it gets.
  template <class Body> DEVICE void each(unsigned count, Body body) {
    ROLLED for (; ahead < count; ahead += take()) body(ahead);
    ahead -= count;
  }

  // Describes COUNT tasks of every item, for `body(item, task)`. Items go in groups of LAG, and a task is listed
  // `turn(task)` groups late: late enough to wait little, and soon enough to find its data in the cache.
  template <unsigned COUNT, unsigned LAG, class Turn, class Body> DEVICE void staggered(unsigned items, Turn turn, Body body) {
    const unsigned waves = items <= LAG ? 1 : ceil_div(items, LAG) + turn(COUNT - 1);
    each(waves * COUNT * LAG, [&](unsigned at) {
      const unsigned task = at / LAG % COUNT, item = (waves > 1 ? at / LAG / COUNT - turn(task) : 0) * LAG + at % LAG;
      if (item < items) body(item, task);
    });
  }

  // How far the next free task is beyond the block's last.
  DEVICE unsigned take() {
    __syncthreads();
    if (threadIdx.x == 0) {
      const unsigned next = atomicAdd(taken, 1u);
      handed[0] = next - handed[1], handed[1] = next;
    }
    __syncthreads();
    return handed[0];
  }
};

// A count that only grows. All of a block's threads call these together.
struct Progress {
  unsigned count;

  // Adds to it, after everything that the block has written. Its first thread gets the count before, and the rest 0.
  DEVICE unsigned raise(unsigned amount = 1) {
    __syncthreads();
    if (threadIdx.x > 0) return 0;
    fence();
    return atomicAdd(&count, amount);
  }

  // Waits for both counts. `seen`, which starts as 0, saves asking again for what is already known of the lesser.
  DEVICE void await(unsigned wanted, const Progress& other, unsigned others_wanted, unsigned& seen) const {
    if (threadIdx.x == 0 && seen < greatest(wanted, others_wanted)) {
      unsigned mine, others;
      while (mine = load_acquire(count), others = &other == this ? mine : load_acquire(other.count), mine < wanted || others < others_wanted) let_others_run();
      seen = least(mine, others);
    }
    __syncthreads();
  }
  DEVICE void await(unsigned wanted, const Progress& other, unsigned others_wanted) const {
    unsigned seen = 0;
    await(wanted, other, others_wanted, seen);
  }
  DEVICE void await(unsigned wanted) const { await(wanted, *this, wanted); }
  // Also returns the count, which passes through `shared`. A barrier must come between two calls.
  DEVICE int await(unsigned wanted, int& shared) const {
    if (threadIdx.x == 0) {
      unsigned now;
      while ((now = load_acquire(count)) < wanted) let_others_run();
      shared = now;
    }
    __syncthreads();
    return shared;
  }
};

// The zeroed record of each item, which follows the list's own part of the scratch.
template <class Record, i64 BYTES> DEVICE Record& record_of(char* scratch, i64 item) {
  static_assert(sizeof(Record) <= BYTES, "the planner gave too little scratch");
  return *(Record*)(scratch + Tasks::SCRATCH_BYTES + item * BYTES);
}
