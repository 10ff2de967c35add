// A team of threads that owns one item, and how its members talk.
//
// A device function takes its team, its scratch in shared memory, then a function from indices to a value for each
// operand, and one from indices to a reference for each result (`Unused` if nothing reads it). Teams smaller than a
// warp share it, and every call below involves the whole warp: control flow around them must not depend on the item.

constexpr unsigned WHOLE_WARP = ~0u;

// Stands for a result that nothing reads.
struct Unused {};
template <class F> constexpr bool is_used = true;
template <> constexpr bool is_used<Unused> = false;

// One item's operand or result, from that of a grid, whose first index is the item.
template <class F> DEVICE auto of_item(F f, i64 item) {
  if constexpr (is_used<F>) return [=](auto... index) -> decltype(auto) { return f(item, index...); };
  else return Unused{};
}

// The value that lane `from` holds, within each aligned run of WIDTH lanes.
template <int WIDTH, class T> DEVICE T shuffle(T x, int from) {
  if constexpr (WIDTH == 1) return x;
  else if constexpr (is_complex<T>) return {shuffle<WIDTH>(x.re, from), shuffle<WIDTH>(x.im, from)};
  else return __shfl_sync(WHOLE_WARP, x, from, WIDTH);
}

// The value that the lane whose number differs by the bits of `gap` holds.
template <class T> DEVICE T exchange(T x, int gap) {
  if constexpr (is_complex<T>) return {exchange(x.re, gap), exchange(x.im, gap)};
  else return __shfl_xor_sync(WHOLE_WARP, x, gap);
}

// Combines x over each aligned run of WIDTH lanes. All of them get the same bits if `combine` is commutative.
template <int WIDTH, class T, class Combine> DEVICE T fold_lanes(T x, Combine combine) {
  UNROLL for (int gap = WIDTH / 2; gap; gap /= 2) x = combine(x, exchange(x, gap));
  return x;
}

template <int WIDTH, class T> DEVICE T sum_lanes(T x) { return fold_lanes<WIDTH>(x, [](T a, T b) { return a + b; }); }

template <int WIDTH> DEVICE unsigned max_lanes(unsigned x) {
  if constexpr (WIDTH == 32) return __reduce_max_sync(WHOLE_WARP, x);
  else return fold_lanes<WIDTH>(x, [](unsigned a, unsigned b) { return greatest(a, b); });
}

// SIZE is a power of two. A team larger than a warp is the whole block.
template <int SIZE> struct Team {
  static constexpr int size = SIZE;
  static constexpr int warp = SIZE < 32 ? SIZE : 32;  // how many of its threads share a warp
  int lane;

  // Which of the team's warps this is. The shuffle shows the compiler that a warp takes a branch on it together.
  DEVICE int warp_number() const { if constexpr (SIZE <= 32) return 0; else return shuffle<32>(lane / 32, 0); }

  // Orders memory accesses among the crew: the warp, or the block of a larger team.
  DEVICE void sync() const { if constexpr (SIZE <= 32) __syncwarp(); else __syncthreads(); }

  // Whether any thread of this team says so.
  DEVICE bool any(bool mine) const {
    if constexpr (SIZE == 1) return mine;
    else if constexpr (SIZE > 32) return __syncthreads_or(mine);
    else return __ballot_sync(WHOLE_WARP, mine) >> (threadIdx.x % 32 - lane) & (WHOLE_WARP >> (32 - SIZE));
  }

  // Whether any thread of the crew says so: the test for a loop that has a `sync` or a shuffle in it.
  DEVICE bool crew_any(bool mine) const { if constexpr (SIZE <= 32) return __any_sync(WHOLE_WARP, mine); else return __syncthreads_or(mine); }
};

// A thread's place among ROWS × COLUMNS that read a row's and a column's worth of shared memory. Of the two lowest
// bits of the lane, one goes to each: wide loads cost half as much when lanes one or two apart share an address.
template <int ROWS, int COLUMNS> struct Interleaved {
  int row, column;
  DEVICE Interleaved(unsigned lane) {
    if (ROWS > 2 && COLUMNS > 1) lane ^= ((lane / 2 ^ lane / ROWS) & 1) * (ROWS + 2);
    row = lane % ROWS, column = lane / ROWS;
  }
};

// An `info` as a number of which the greatest wins: 0, then large indices to small ones, then NOT_FINITE.
DEVICE unsigned severity(int info) { return info < 0 ? ~0u : info ? ~0u - info : 0u; }
DEVICE int info_of_severity(unsigned worst) { return worst == ~0u ? NOT_FINITE : worst ? int(~0u - worst) : 0; }

// The `info` of COUNT pivots, for every thread: NOT_FINITE if `classify(k)` ever gives it, else its least positive value.
// The pivots must be visible to the whole team.
template <int COUNT, class Team, class Classify> DEVICE int first_failure(Team team, Classify classify) {
  unsigned worst = 0;
  for (int first = 0; first < COUNT; first += Team::warp) {
    const int k = first + team.lane % Team::warp;
    if (COUNT % Team::warp == 0 || k < COUNT) worst = greatest(worst, severity(classify(k)));
  }
  return info_of_severity(max_lanes<Team::warp>(worst));
}

// What `first_failure` needs to know of pivot k, given its reciprocal.
template <class T> DEVICE int classify_pivot(int k, T pivot, T inverse) {
  return pivot == T{} ? k + 1 : is_finite(pivot) && is_finite(inverse) ? 0 : NOT_FINITE;
}
