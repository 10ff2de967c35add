// Elimination with row pivoting in a panel of TILE columns, in place.
//
// Each of up to PARTS blocks takes DOWN rows for each thread. It brings a slice of WIDTH columns up to date on the
// tensor cores, and eliminates it in registers. Rows stay where they are, and only their positions are swapped.

// A candidate pivot, ordered as LAPACK does: by size, and then by lower position. The least is "none".
// Unless EXACT, only the leading word of the size counts.
template <bool EXACT> struct alignas(16) Claim {
  unsigned tag, high, low;

  template <class T> static DEVICE Claim of(T x, int position, int part, bool eligible) {
    const unsigned mask = eligible ? ~0u : 0, tag = ~(unsigned(position) << 10 | part << 5 | threadIdx.x / 32);
    Real<T> size = real_part(x);
    if constexpr (is_complex<T>) size = pivot_size(x);
    return {tag & mask, high_bits(size) & mask >> 1, EXACT && sizeof(size) == 8 ? unsigned(to_bits(size)) & mask : 0};
  }
  DEVICE int position() const { return ~tag >> 10; }
  DEVICE int part() const { return ~tag >> 5 & 31; }
  DEVICE int warp() const { return ~tag & 31; }

  DEVICE Claim better(Claim other) const {
    const u64 mine = u64(high) << 32 | (EXACT ? low : tag), others = u64(other.high) << 32 | (EXACT ? other.low : other.tag);
    const bool wins = (mine > others) | (EXACT & (mine == others) & (tag > other.tag));
    return {wins ? tag : other.tag, greatest(high, other.high), !EXACT ? 0 : wins ? low : other.low};
  }
  DEVICE Claim best_of_warp() const {
    const unsigned highest = max_lanes<32>(high), lowest = EXACT ? max_lanes<32>(high == highest ? low : 0) : 0;
    return {max_lanes<32>(high == highest && (!EXACT || low == lowest) ? tag : 0), highest, lowest};
  }
};

// With JORDAN, rows above the pivots are eliminated too, and the panel ends as multipliers with zeros for the pivots.
// Without, it ends as L and U.
template <class T, int N, bool JORDAN, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS> struct Panel {
  static constexpr int SIDE = TILE<T>, STEPS = ceil_div(N, SIDE), WARPS = THREADS / 32, ROWS = DOWN * THREADS;
  static_assert(PARTS * ROWS >= N && PARTS <= 32 && N < (1 << 22) - SIDE);

  struct Offer { Claim<EXACT> claim; T row[WIDTH]; };
  static constexpr int WORDS = sizeof(Offer) / 4;

  // What an item's panels leave. Rows are kept as distances from their index, so that zeros mean no swap.
  struct Record {
    T pivot[N];
    int swap[N];               // LAPACK's pivot of each step
    int source[STEPS * SIDE];  // where the row that a panel brings here was before it
    int target[STEPS * SIDE];  // where a panel takes the row that was here
    Progress slices[STEPS];
    // Each part's offer for even and odd steps. A word travels with the number of its step, so it needs no fence.
    volatile u64 mail[2][PARTS > 1 ? PARTS * WORDS : 1];
  };

  struct Shared {
    Offer of_warps[2][WARPS], of_parts[2][PARTS];
    alignas(16) T pivot_rows[WIDTH * Tile<T>::PITCH];  // transposed
    union alignas(16) { T triangle[SIDE * Tile<T>::PITCH], slice[ROWS][WIDTH + 1]; };
  };

  Shared& shared;
  Record& record;
  Square<T, N> matrix;
  int top, part;

  DEVICE int first_row() const { return (JORDAN ? 0 : top) + part * ROWS; }
  DEVICE int parts() const { return JORDAN || PARTS == 1 ? PARTS : ceil_div(N - top, ROWS); }

  // Calls `body(first)` for the bands of this warp's rows, counted from the part's first.
  template <int UNROLLED, class Body> DEVICE void each_band(Body body) const {
#pragma unroll UNROLLED
    for (int band = 0; band < 2 * DOWN; ++band) {
      const int first = band / 2 * THREADS + threadIdx.x / 32 * 32 + band % 2 * 16;
      if (first_row() + first < N) body(first);
    }
  }

  DEVICE void run() const {
    int position[DOWN];
    UNROLL for (int d = 0; d < DOWN; ++d) position[d] = row_at(d) < N ? row_at(d) : -1;
    ROLLED for (int done = 0; done < SIDE && top + done < N; done += WIDTH) {
      const int left = top + done;
      if (done) solve_pivot_rows(done);
      stage_slice(done);
      T a[DOWN][WIDTH];
      UNROLL for (int d = 0; d < DOWN; ++d) {
        UNROLL for (int c = 0; c < WIDTH; ++c) a[d][c] = staged(d)[c];
        if (!JORDAN && position[d] >= top && position[d] < left) {
          UNROLL for (int c = 0; c < WIDTH; ++c) a[d][c] = Tile<T>{shared.pivot_rows}.at(c, position[d] - top);
        }
      }
      UNROLL for (int k = 0; k < WIDTH; ++k) if (N % WIDTH == 0 || left + k < N) eliminate(a, position, k, left + k);
      UNROLL for (int d = 0; d < DOWN; ++d) {
        UNROLL for (int c = 0; c < WIDTH; ++c) staged(d)[c] = a[d][c];
        if (position[d] >= left && position[d] < left + WIDTH) record.source[position[d]] = row_at(d) - position[d];
        if (row_at(d) >= top && row_at(d) < least(top + SIDE, N)) record.target[row_at(d)] = position[d] - row_at(d);
      }
      __syncwarp();
      each_band<2>([&](int first) {
        PlainBand<T, WIDTH> band;
        band.load(by_pairs([&](int i, int j) { return shared.slice[first + i][j]; }));
        band.store([&](int i, int j, Pair<T> pair) { matrix.put(first_row() + first + i, left + j, pair); });
      });
      if constexpr (PARTS > 1) record.slices[top / SIDE].raise(), record.slices[top / SIDE].await((done / WIDTH + 1) * parts());
      else __syncthreads();
    }
  }

  // Once a part has written all that it will: whether every other has too.
  DEVICE bool is_last_to_end() const {
    if constexpr (PARTS == 1) return true;
    const unsigned others = (ceil_div(least(SIDE, N - top), WIDTH) + 1) * parts() - 1;
    return __syncthreads_or(record.slices[top / SIDE].raise() == others);
  }

  DEVICE int row_at(int d) const { return first_row() + d * THREADS + threadIdx.x; }
  DEVICE T* staged(int d) const { return shared.slice[d * THREADS + threadIdx.x]; }
  DEVICE int pivot_row(int k) const { return top + k + record.source[top + k]; }

  // The next slice of the `done` pivot rows, as each was when it was chosen.
  DEVICE void solve_pivot_rows(int done) const {
    const Tile<T> triangle{shared.triangle}, solved{shared.pivot_rows};
    const int first = (WARPS - 1 - threadIdx.x / 32) * 16;
    const bool solves = first < WIDTH;
    fill(triangle, [&](int i, int j) { return matrix.get(pivot_row(i), top + j); }, done);
    Band<T, SIDE - WIDTH> band;
    if (solves) band.load_transposed([&](int k, int j) { return j < WIDTH ? matrix.get(pivot_row(k), top + done + first + j) : Pair<T>{}; }, done);
    __syncthreads();
    if (solves) {
      band.template substitute<true>(triangle, done);
      band.store_transposed([&](int k, int j, Pair<T> pair) { if (j < WIDTH) solved.at(first + j, k) = pair.left, solved.at(first + j + 1, k) = pair.right; });
    }
    // No part may overwrite a pivot row's slice before all have read it: the first exchange of offers sees to that.
    __syncthreads();
  }

  DEVICE void stage_slice(int done) const {
    each_band<1>([&](int first) {
      const int row = first_row() + first;
      Band<T, WIDTH> band;
      PlainBand<T, SIDE - WIDTH> multipliers;
      band.load([&](int i, int j) { return matrix.get(row + i, top + done + j); });
      multipliers.load([&](int i, int j) { return matrix.get(row + i, top + j); }, done);
      band.subtract(multipliers, Tile<T>{shared.pivot_rows}, done);
      band.store([&](int i, int j, Pair<T> pair) { shared.slice[first + i][j] = pair.left, shared.slice[first + i][j + 1] = pair.right; });
    });
    __syncwarp();
  }

  // One step, on column k of the slice.
  DEVICE void eliminate(T (&a)[DOWN][WIDTH], int (&position)[DOWN], int k, int step) const {
    auto of_row = [&](int d) { return Claim<EXACT>::of(a[d][k], position[d], part, position[d] >= step); };
    Claim<EXACT> claim = of_row(0);
    UNROLL for (int d = 1; d < DOWN; ++d) claim = claim.better(of_row(d));
    claim = claim.best_of_warp();
    Offer* const offers = shared.of_warps[k % 2];
    Offer& own = offers[threadIdx.x / 32];
    own.claim = claim;
    UNROLL for (int d = 0; d < DOWN; ++d) {
      if (position[d] == claim.position()) UNROLL for (int c = k / 2 * 2; c < WIDTH; c += 2) (Pair<T>&)own.row[c] = {a[d][c], a[d][c + 1]};
    }
    __syncthreads();
    claim = best<WARPS>(offers, WARPS);
    const Offer* winner = offers + (PARTS > 1 ? least(claim.warp(), WARPS - 1) : claim.warp());  // a part may have no claim
    if (PARTS > 1 && parts() > 1) {
      exchange_offers(*winner, step);
      claim = best<PARTS>(shared.of_parts[k % 2], parts());
      winner = shared.of_parts[k % 2] + claim.part();
    }

    // A zero pivot eliminates nothing.
    const T pivot = winner->row[k], scale = pivot == T{} ? T{} : reciprocal(pivot);
    const int from = claim.position();
    if (threadIdx.x == 0 && part == 0) record.pivot[step] = pivot, record.swap[step] = from;
    T multiplier[DOWN];
    UNROLL for (int d = 0; d < DOWN; ++d) {
      position[d] = position[d] == from ? step : position[d] == step ? from : position[d];
      const bool idle = JORDAN ? position[d] == step : position[d] <= step;
      multiplier[d] = idle ? T{} : a[d][k] * scale;
      if (JORDAN || !idle) a[d][k] = multiplier[d];
    }
    UNROLL for (int c = k + 1; c < WIDTH; ++c) UNROLL for (int d = 0; d < DOWN; ++d) a[d][c] = minus_product(a[d][c], multiplier[d], winner->row[c]);
  }

  template <int MOST> static DEVICE Claim<EXACT> best(const Offer* offers, int count) {
    if constexpr (MOST > 4) return offers[least<int>(threadIdx.x % 32, count - 1)].claim.best_of_warp();
    Claim<EXACT> claim = offers[0].claim;
    UNROLL for (int at = 1; at < MOST; ++at) claim = claim.better(offers[least(at, count - 1)].claim);
    return claim;
  }

  // Sends this part's offer, and gathers those of all parts in shared memory.
  DEVICE void exchange_offers(const Offer& offer, int step) const {
    constexpr int ROUNDS = ceil_div(PARTS * WORDS, THREADS);
    static_assert(WORDS <= THREADS);
    volatile u64* const mail = record.mail[step % 2];
    if (threadIdx.x < WORDS) mail[part * WORDS + threadIdx.x] = u64(step + 1) << 32 | ((const volatile unsigned*)&offer)[threadIdx.x];
    u64 letters[ROUNDS];
    auto index = [&](int round) { return least<int>(round * THREADS + threadIdx.x, parts() * WORDS - 1); };
    for (;; let_others_run()) {
      bool waiting = false;
      UNROLL for (int round = 0; round < ROUNDS; ++round) letters[round] = mail[index(round)], waiting |= letters[round] >> 32 != step + 1;
      if (!waiting) break;
    }
    UNROLL for (int round = 0; round < ROUNDS; ++round) ((volatile unsigned*)shared.of_parts[step % 2])[index(round)] = letters[round];
    __syncthreads();
  }
};
