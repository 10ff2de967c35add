// LU and Gauss-Jordan elimination looking left, for a matrix of which a block's registers hold SIDE whole columns.
//
// A task reads its strip once, applies the multipliers of each earlier slice of 8 columns as they appear, and then
// eliminates its own slices. No row moves until all that is done. The multipliers of up to AHEAD slices are on their
// way to shared memory at a time.

template <class T, int N, bool JORDAN, bool EXACT, int THREADS, int DOWN, int SIDE, int AHEAD, int SHARED_BYTES, i64 RECORD_BYTES, i64 WORK_BYTES>
struct Strip {
  using E = Double<T>;
  using Slices = Slice<T, JORDAN, EXACT, THREADS, DOWN, 8>;
  static constexpr int ROWS = DOWN * THREADS, SLICES = ceil_div(N, 8), STRIPS = ceil_div(N, SIDE), BLOCKS = SIDE / 8, RUN = Run<T>::LENGTH;
  static_assert(ROWS >= N && SIDE % 8 == 0 && SIDE <= THREADS);

  // A slice, as the pairs that each thread multiplies by.
  struct Multipliers {
    Run<T> runs[8 * DOWN / RUN][THREADS];
    DEVICE T& at(int r, int e, int thread) { return runs[(2 * r + e) / RUN][thread].entries[(2 * r + e) % RUN]; }
  };
  struct Record {
    int position[ROWS];  // as a distance from the row, so that zeros mean no swap
    Progress slices, strips;
  };
  struct Work {
    alignas(128) T triangles[SLICES][8][8];  // the multipliers of each slice's pivot rows
    T pivot[N];
    int swap[N];
  };
  struct Shared {
    typename Slices::Offers offers;
    int ready, rows[8];
    alignas(16) T chosen[8][SIDE + 2], triangles[AHEAD + 1][8][8];
    alignas(16) E solved[SIDE][10];  // transposed and negated
    union { Multipliers arriving[AHEAD]; T staged[ROWS][8 + RUN], lines[8 * AHEAD][ROWS]; };
  };
  static_assert(Tasks::SHARED_BYTES + sizeof(Shared) <= SHARED_BYTES, "the planner gave too little shared memory");
  static_assert(sizeof(Work) + JORDAN * SLICES * SLICES * 64 * sizeof(T) <= WORK_BYTES, "the planner gave too little scratch");

  Shared& shared;
  Record& record;
  Work& work;
  Square<T, N, ROWS == N && N % SIDE == 0> matrix;

  // A thread eliminates the rows `own_row(d)`. For products, each four lanes pool their rows as two bands, and a lane
  // has a pair from each 8 columns of the rows `row(r)`.
  const int thread = opaque(int(threadIdx.x)) & 511, column = thread % 4 * 2;
  int position[DOWN];
  E x[2 * DOWN][BLOCKS][4];

  template <class Result> DEVICE Strip(i64 items, char* shared, char* scratch, Result result, i64 item)
      : shared(*(Shared*)(shared + Tasks::SHARED_BYTES)), record(record_of<Record, RECORD_BYTES>(scratch, item)),
        work(*(Work*)((char*)&record_of<Record, RECORD_BYTES>(scratch, items) + item * WORK_BYTES)), matrix{&result(item, 0, 0)} {}

  DEVICE int own_row(int d) const { return d * THREADS + thread; }
  DEVICE int row(int r) const { return r / 4 * THREADS + (thread & ~3) + r % 4; }
  // Calls `body(r, position)` for each. The shuffles go first, where no branch holds them up.
  template <class Body> DEVICE void each_row(Body body) const {
    int pooled[4 * DOWN];
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) pooled[r] = shuffle<4>(position[r / 4], r % 4);
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) body(r, pooled[r]);
  }
  DEVICE Pair<T> get(int r, int q) const { return {cast<T>(x[r / 2][q][r % 2 * 2]), cast<T>(x[r / 2][q][r % 2 * 2 + 1])}; }
  DEVICE void set(int r, int q, Pair<T> pair) { x[r / 2][q][r % 2 * 2] = cast<E>(pair.left), x[r / 2][q][r % 2 * 2 + 1] = cast<E>(pair.right); }
  DEVICE Pair<T>& staged(int r) const { return (Pair<T>&)shared.staged[row(r)][column]; }
  DEVICE auto& triangle(int slice) const { return shared.triangles[unsigned(slice) % (AHEAD + 1)]; }
  // Calls `body(at, run)` for this thread's runs of a slice's multipliers, where Gauss-Jordan keeps them. Those of LU
  // are in the result. Rows that are only padding may hold anything.
  template <class Body> DEVICE void each_kept(int slice, Body body) const {
    Run<T>* const runs = (Run<T>*)(&work + 1) + slice * SLICES * (64 / RUN) + thread;
    UNROLL for (int d = 0; d < DOWN; ++d) {
      const int threads = least(THREADS, 8 * SLICES - d * THREADS);
      if (threads == THREADS || thread < threads) UNROLL for (int at = 0; at < 8 / RUN; ++at) body(d * 8 / RUN + at, runs[d * 8 / RUN * THREADS + at * threads]);
    }
  }

  // Waits for a number of slices, and returns how many there are. Positions before those slices' end are final.
  DEVICE int await(int slices) {
    const int ready = record.slices.await(slices, shared.ready);
    UNROLL for (int d = 0; d < DOWN; ++d) position[d] = ROWS == N || own_row(d) < N ? own_row(d) + *(volatile int*)&record.position[own_row(d)] : -1;
    return ready;
  }

  // Applies the slices from `slice` to `end`, to the strip that starts in column `left`.
  DEVICE void catch_up(int slice, int end, int left) {
    ROLLED while (slice < end) {
      const int ready = least(await(slice + 1), end);
      ROLLED for (int next = slice; slice < ready; ++next) {
        if (next < ready) fetch(next);
        close_copies();
        if (next < slice + AHEAD - 1) continue;
        gather<BLOCKS>(slice);
        finish_closed_copies<AHEAD - 1>();
        __syncthreads();
        solve(slice, left, SIDE);
        Multipliers& arrived = shared.arriving[unsigned(slice++) % AHEAD];
        subtract<BLOCKS>([&](int r, int e) { return arrived.at(r, e, thread); });
      }
    }
    __syncthreads();
  }

  DEVICE void fetch(int slice) const {
    if (thread < least(8, N - 8 * slice) * 8 / RUN) start_copy<false>(((Run<T>*)triangle(slice))[thread], ((Run<T>*)work.triangles[slice])[thread]);
    Multipliers& to = shared.arriving[unsigned(slice) % AHEAD];
    if constexpr (JORDAN) {
      each_kept(slice, [&](int at, const Run<T>& run) { start_copy<false>(to.runs[at][thread], run); });
    } else {
      // LU is done with a row once it is chosen, so it may hold anything.
      T* const start = &matrix.at(row(0), 8 * slice + column);
      each_row([&](int r, int position) {
        const T* const from = start + (r / 4 * THREADS + r % 4) * N;
        if (position < 8 * slice + 8) return;
        if constexpr (N % 2 == 0 && RUN > 1) start_copy<false>((Pair<T>&)to.at(r, 0, thread), *(const Pair<T>*)from);
        else UNROLL for (int e = 0; e < 2; ++e) start_copy<false>(to.at(r, e, thread), from[e]);
      });
    }
  }

  // Copies out a slice's pivot rows.
  template <int COUNT> DEVICE void gather(int slice) const {
    each_row([&](int r, int position) {
      if (const unsigned k = position - 8 * slice; k < 8) UNROLL for (int q = 0; q < COUNT; ++q) (Pair<T>&)shared.chosen[k][8 * q + column] = get(r, q);
    });
    UNROLL for (int d = 0; d < DOWN; ++d) if (const unsigned k = position[d] - 8 * slice; !JORDAN && k < 8) shared.rows[k] = own_row(d);
  }

  // Makes them as each was when it was chosen, which is U, in `columns` columns from `left`. The first warp may be
  // busy with a fence, so the last threads do it.
  DEVICE void solve(int slice, int left, int columns) const {
    if (const int j = THREADS - 1 - thread; j < columns) {
      T u[8];
      UNROLL for (int k = 0; k < 8; ++k) u[k] = -shared.chosen[k][j];
      divide_by_corner<true, 8>(u, triangle(slice)[0]);
      E solved[8];
      UNROLL for (int k = 0; k < 8; ++k) solved[k] = k < N % 8 || N % 8 == 0 || slice < SLICES - 1 ? cast<E>(u[k]) : E{};
      store_runs(shared.solved[j], solved);
      if (!JORDAN && matrix.has(0, left + j)) UNROLL for (int k = 0; k < 8; ++k) matrix.at(shared.rows[k], left + j) = -u[k];
    }
    __syncthreads();
  }

  template <int COUNT, class Multiplier> DEVICE void subtract(Multiplier multiplier) {
    Pair<E> solved[COUNT];
    UNROLL for (int q = 0; q < COUNT; ++q) solved[q] = (Pair<E>&)shared.solved[8 * q + thread % 32 / 4][column];
    UNROLL for (int band = 0; band < 2 * DOWN; ++band) {
      E factor[4];
      UNROLL for (int e = 0; e < 4; ++e) factor[e] = cast<E>(multiplier(2 * band + e / 2, e % 2));
      UNROLL for (int q = 0; q < COUNT; ++q) add_block(x[band][q], factor, solved[q].left, solved[q].right);
    }
  }

  template <class A> DEVICE void load(A a, int left) {
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) UNROLL for (int q = 0; q < BLOCKS; ++q) {
      auto entry = [&](int j) -> T { return matrix.has(row(r), j) ? a(row(r), j) : T{}; };
      set(r, q, {entry(left + 8 * q + column), entry(left + 8 * q + column + 1)});
    }
    UNROLL for (int d = 0; d < DOWN; ++d) position[d] = own_row(d) < N ? own_row(d) : -1;
  }

  // Eliminates a strip that has caught up.
  DEVICE void factor(int left) {
    const int end = least(left + SIDE, N);
    ROLLED for (int slice = left / 8;; ++slice) {
      const int next = 8 * slice + 8;
      eliminate(slice);
      if (next < end) gather<BLOCKS - 1>(slice);
      record.slices.raise();
      if (BLOCKS == 1 || next >= end) break;
      solve(slice, next, end - next);
      subtract<greatest(BLOCKS - 1, 1)>([&](int r, int e) { return e ? staged(r).right : staged(r).left; });
    }
  }

  // Eliminates the strip's first 8 columns, which it leaves staged, and moves the rest up.
  DEVICE void eliminate(int slice) {
    const int top = 8 * slice;
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) {
      staged(r) = get(r, 0);
      UNROLL for (int q = 0; q < BLOCKS; ++q) UNROLL for (int e = r % 2 * 2; e < r % 2 * 2 + 2; ++e) x[r / 2][q][e] = q + 1 < BLOCKS ? x[r / 2][q + 1][e] : E{};
    }
    __syncwarp();
    Slices rows;
    UNROLL for (int d = 0; d < DOWN; ++d) load_runs(rows.a[d], shared.staged[own_row(d)]);
    UNROLL for (int k = 0; k < 8; ++k) {
      if (k > 0 && k == N % 8 && slice == SLICES - 1) break;
      const int holder = rows.seek(shared.offers, position, k, top + k).holder();
      const auto& pivot = shared.offers.of(holder, k);
      if (thread == 0) work.pivot[top + k] = pivot.row[k], work.swap[top + k] = pivot.position;
      rows.eliminate(pivot, holder, position, k, top + k);
    }
    UNROLL for (int d = 0; d < DOWN; ++d) {
      if (N % 8 && slice == SLICES - 1) UNROLL for (int c = N % 8; c < 8; ++c) rows.a[d][c] = {};
      store_runs(shared.staged[own_row(d)], rows.a[d]);
      if (position[d] >= top) record.position[own_row(d)] = position[d] - own_row(d);
      if (const unsigned k = position[d] - top; k < 8) {
        store_runs(triangle(slice)[k], rows.a[d]);
        UNROLL for (int c = 0; c < 8; c += 2) store_pair(work.triangles[slice][k][c], {rows.a[d][c], rows.a[d][c + 1]});
      }
    }
    __syncwarp();
    Pair<T> pairs[4 * DOWN];
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) pairs[r] = staged(r);
    if constexpr (JORDAN) {
      each_kept(slice, [&](int at, Run<T>& place) {
        Run<T> run;
        UNROLL for (int e = at * RUN; e < at * RUN + RUN; ++e) run.entries[e % RUN] = e % 2 ? pairs[e / 2].right : pairs[e / 2].left;
        store_run(place, run);
      });
    } else {
      each_row([&](int r, int position) { if (position >= top) matrix.put(row(r), top + column, pairs[r]); });
    }
  }

  // After the last slice, gives each row's reciprocal pivot, and returns the item's `info`. The `first` strip also
  // stores what goes with that.
  template <class Diagonal, class Info> DEVICE int finish(bool first, T (&scale)[DOWN], Diagonal diagonal, Info info) const {
    auto classify = [&](int k) { return classify_pivot(k, work.pivot[k], reciprocal(work.pivot[k])); };
    bool failed = false;
    UNROLL for (int d = 0; d < DOWN; ++d) scale[d] = reciprocal(work.pivot[greatest(position[d], 0)]), failed |= !is_finite(scale[d]);
    const int code = __syncthreads_or(failed) ? first_failure<N>(Team<32>{thread % 32}, classify) : 0;
    if constexpr (is_used<Diagonal>) ROLLED for (int k = thread; first && k < N; k += THREADS) {
      diagonal(k) = code < 0 ? not_a_number<T>() : work.swap[k] == k ? work.pivot[k] : -work.pivot[k];
    }
    if constexpr (is_used<Info>) if (first && thread == 0) info() = code;
    return code;
  }

  // Stores the strip with each row in its position, and each entry of row r changed by the function `finished(r)`.
  template <class Finished> DEVICE void store(int left, Finished finished) const {
    each_row([&](int r, int to) {
      const auto change = finished(r);
      if (ROWS == N || to >= 0) UNROLL for (int q = 0; q < BLOCKS; ++q) matrix.put(to, left + 8 * q + column, {change(get(r, q).left), change(get(r, q).right)});
    });
  }

  // In SIDE rows from `top`, gives each column what is in its position.
  DEVICE void unswap_columns(int top) const {
    constexpr int LINES = 8 * AHEAD;
    ROLLED for (int first = top; first < least(top + SIDE, N); first += LINES) {
      const int lines = least(least(top + SIDE, N) - first, LINES);
      auto each_entry = [&](auto body) {
#pragma unroll 4
        for (int i = 0; i < lines; ++i) UNROLL for (int d = 0; d < DOWN; ++d) if (matrix.has(0, own_row(d))) body(i, d, matrix.at(first + i, own_row(d)));
      };
      each_entry([&](int i, int d, T& entry) { start_copy(shared.lines[i][own_row(d)], entry); });
      finish_copies();
      __syncthreads();
      each_entry([&](int i, int d, T& entry) { entry = shared.lines[i][position[d]]; });
      __syncthreads();
    }
  }
};

// Each pass over an item's strips is listed GAP turns after the one before.
template <int STRIPS, int GAP> DEVICE int turn_of_strip(int task) { return least(task, STRIPS) + task / STRIPS * GAP; }

// The second pass moves rows to their positions.
template <class T, int M, int N, bool EXACT, int THREADS, int DOWN, int SIDE, int AHEAD, int LAG, int GAP, int SHARED_BYTES, i64 WORK_BYTES, i64 RECORD_BYTES,
          class A, class Factors, class Pivots, class Order, class Diagonal, class Info>
DEVICE void getrf_strips(i64 items, char* shared, char* scratch, A a, Factors factors, Pivots pivots, Order order, Diagonal diagonal, Info info) {
  static_assert(M == N);
  using Lu = Strip<T, N, false, EXACT, THREADS, DOWN, SIDE, AHEAD, SHARED_BYTES, RECORD_BYTES, WORK_BYTES>;
  constexpr int STRIPS = Lu::STRIPS;
  Tasks(shared, scratch).staggered<2 * STRIPS, LAG>(items, [](int task) { return turn_of_strip<STRIPS, GAP>(task); }, [&](i64 item, int task) {
    Lu lu(items, shared, scratch, factors, item);
    const int left = task % STRIPS * SIDE;
    if (task < STRIPS) return lu.load(of_item(a, item), left), lu.catch_up(0, left / 8, left), lu.factor(left);

    lu.await(Lu::SLICES);
    UNROLL for (int r = 0; r < 4 * DOWN; ++r) UNROLL for (int q = 0; q < Lu::BLOCKS; ++q) lu.set(r, q, lu.matrix.get(lu.row(r), left + 8 * q + lu.column));
    T scale[DOWN];
    const int code = lu.finish(left == 0, scale, of_item(diagonal, item), of_item(info, item));
    UNROLL for (int d = 0; d < DOWN; ++d) {
      if (left > 0 || lu.own_row(d) >= N) continue;
      if constexpr (is_used<Pivots>) pivots(item, lu.own_row(d)) = lu.work.swap[lu.own_row(d)] + 1;
      if constexpr (is_used<Order>) order(item, lu.position[d]) = lu.own_row(d);
    }
    lu.store(left, [&](int) { return [=](T entry) { return code < 0 ? not_a_number<T>() : entry; }; });
  });
}

// The second pass applies the same multipliers to the identity, whose column for a step is untouched before that step.
// That makes the inverse's columns in the order of their steps, and the third pass puts them in their own.
template <class T, int N, int THREADS, int DOWN, int SIDE, int AHEAD, int LAG, int GAP, int SHARED_BYTES, i64 WORK_BYTES, i64 RECORD_BYTES,
          class A, class Inverse, class Diagonal, class Info>
DEVICE void invert_strips(i64 items, char* shared, char* scratch, A a, Inverse inverse, Diagonal diagonal, Info info) {
  using Jordan = Strip<T, N, true, false, THREADS, DOWN, SIDE, AHEAD, SHARED_BYTES, RECORD_BYTES, WORK_BYTES>;
  constexpr int STRIPS = Jordan::STRIPS, SLICES = Jordan::SLICES;
  Tasks(shared, scratch).staggered<3 * STRIPS, LAG>(items, [](int task) { return turn_of_strip<STRIPS, GAP>(task); }, [&](i64 item, int task) {
    Jordan sweep(items, shared, scratch, inverse, item);
    const int pass = task / STRIPS, left = task % STRIPS * SIDE;
    if (pass == 0) {
      sweep.load(of_item(a, item), left);
    } else {
      if (pass == 2) sweep.record.strips.await(STRIPS);
      sweep.await(pass == 2 ? SLICES : least((left + SIDE) / 8, SLICES));
      if (pass == 2) return sweep.unswap_columns(left);
      sweep.each_row([&](int r, int position) {
        const int one = position - left - sweep.column;
        UNROLL for (int q = 0; q < Jordan::BLOCKS; ++q) sweep.set(r, q, {from_real<T>(one == 8 * q), from_real<T>(one == 8 * q + 1)});
      });
    }
    sweep.catch_up(pass ? left / 8 : 0, pass ? SLICES : left / 8, left);
    if (pass == 0) return sweep.factor(left);

    T scale[DOWN];
    const int code = sweep.finish(left == 0, scale, of_item(diagonal, item), of_item(info, item));
    sweep.store(left, [&](int r) { return [by = shuffle<4>(code ? not_a_number<T>() : scale[r / 4], r % 4)](T entry) { return entry * by; }; });
    sweep.record.strips.raise();
  });
}
