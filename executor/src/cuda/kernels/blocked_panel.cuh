// Elimination with row pivoting in a panel of TILE columns, in place.
//
// Each of up to PARTS blocks takes DOWN rows for each thread. It brings a slice of WIDTH columns up to date on the
// tensor cores, and eliminates it in registers.

template <class T, int N, bool JORDAN, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS> struct Panel {
  static constexpr int SIDE = TILE<T>, STEPS = ceil_div(N, SIDE), WARPS = THREADS / 32, ROWS = DOWN * THREADS;
  static_assert(PARTS * ROWS >= N && PARTS <= 32 && N < (1 << 21) - SIDE);

  using Slices = Slice<T, JORDAN, EXACT, THREADS, DOWN, WIDTH>;
  using Offer = typename Slices::Offer;
  struct Bid { Offer offer; Claim<EXACT> claim; };
  static constexpr int OFFER_WORDS = sizeof(Offer) / 4, WORDS = OFFER_WORDS + Claim<EXACT>::WORDS;

  // What an item's panels leave. Rows are kept as distances from their index, so that zeros mean no swap.
  struct Record {
    T pivot[N];
    int swap[N];               // LAPACK's pivot of each step
    int source[STEPS * SIDE];  // where the row that a panel brings here was before it
    int target[STEPS * SIDE];  // where a panel takes the row that was here
    Progress slices[STEPS];
    // Each part's bid for even and odd steps. A word travels with the number of its step, so it needs no fence.
    volatile u64 mail[2][PARTS > 1 ? PARTS * WORDS : 1];
  };

  struct Shared {
    typename Slices::Offers offers;
    Bid bids[2][PARTS];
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
      Slices rows;
      T (&a)[DOWN][WIDTH] = rows.a;
      UNROLL for (int d = 0; d < DOWN; ++d) {
        UNROLL for (int c = 0; c < WIDTH; ++c) a[d][c] = staged(d)[c];
        if (!JORDAN && position[d] >= top && position[d] < left) {
          UNROLL for (int c = 0; c < WIDTH; ++c) a[d][c] = Tile<T>{shared.pivot_rows}.at(c, position[d] - top);
        }
      }
      UNROLL for (int k = 0; k < WIDTH; ++k) if (N % WIDTH == 0 || left + k < N) eliminate(rows, position, k, left + k);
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
      band.template substitute<true>(triangle, shared.pivot_rows, done);
      __syncwarp();
      band.store_transposed([&](int k, int j, Pair<T> pair) { if (j < WIDTH) solved.at(first + j, k) = pair.left, solved.at(first + j + 1, k) = pair.right; });
    }
    // No part may overwrite a pivot row's slice before all have read it: the first exchange of bids sees to that.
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
  DEVICE void eliminate(Slices& rows, int (&position)[DOWN], int k, int step) const {
    const Claim<EXACT> claim = rows.seek(shared.offers, position, k, step);
    int winner = claim.holder();
    const Offer* pivot = &shared.offers.of(winner % THREADS, k);  // a part may have no claim
    if (PARTS > 1 && parts() > 1) {
      exchange_bids(*pivot, claim.held_by(part), step);
      const Bid* const bids = shared.bids[k % 2];
      const int best = bids[least<int>(threadIdx.x % 32, parts() - 1)].claim.best_of_warp().holder();
      pivot = &bids[best].offer, winner = best == part ? winner : -1;
    }
    if (threadIdx.x == 0 && part == 0) record.pivot[step] = pivot->row[k], record.swap[step] = pivot->position;
    rows.eliminate(*pivot, winner, position, k, step);
  }

  // Sends this part's bid, and gathers those of all parts in shared memory.
  DEVICE void exchange_bids(const Offer& offer, Claim<EXACT> claim, int step) const {
    constexpr int ROUNDS = ceil_div(PARTS * WORDS, THREADS);
    static_assert(WORDS <= THREADS);
    volatile u64* const mail = record.mail[step % 2];
    unsigned word = ((const volatile unsigned*)&offer)[least<int>(threadIdx.x, OFFER_WORDS - 1)];
    UNROLL for (int at = 0; at < claim.WORDS; ++at) if (threadIdx.x == OFFER_WORDS + at) word = claim.words[at];
    if (threadIdx.x < WORDS) mail[part * WORDS + threadIdx.x] = u64(step + 1) << 32 | word;
    u64 letters[ROUNDS];
    auto index = [&](int round) { return round * THREADS + threadIdx.x; };
    for (;; let_others_run()) {
      bool waiting = false;
      UNROLL for (int round = 0; round < ROUNDS; ++round) letters[round] = mail[least<int>(index(round), parts() * WORDS - 1)], waiting |= letters[round] >> 32 != step + 1;
      if (!waiting) break;
    }
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
      if (index(round) < parts() * WORDS) ((volatile unsigned*)&shared.bids[step % 2][index(round) / WORDS])[index(round) % WORDS] = letters[round];
    }
    __syncthreads();
  }
};
