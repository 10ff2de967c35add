// LU and Gauss-Jordan elimination by strips of TILE columns, in the result's own memory.
//
// A step eliminates one strip as a panel, and a stage is GROUP steps. A strip is updated by several steps at once:
// by those of its own stage just before it becomes a panel, and by each other stage as a whole. An update first swaps
// rows and solves the pivot rows by substitution (its head), and then subtracts their product with the multipliers,
// in CHUNKS runs of rows. Gauss-Jordan also updates a stage's own strips, as if they were columns of the identity, which
// turns them into columns of the inverse, with rows not yet scaled.
//
// A task takes one chunk of the next panel, which is in a hurry, and BUNDLE chunks of any other strip.

template <class T, int N, bool JORDAN, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS, int GROUP, int CHUNKS, int BUNDLE, int SHARED_BYTES, i64 RECORD_BYTES>
struct Sweep {
  using Panels = Panel<T, N, JORDAN, EXACT, THREADS, DOWN, WIDTH, PARTS>;
  static constexpr int SIDE = TILE<T>, STEPS = Panels::STEPS, STAGES = ceil_div(STEPS, GROUP), WARPS = THREADS / 32;
  static constexpr int FREE_BYTES = SHARED_BYTES - Tasks::SHARED_BYTES;
  static_assert(sizeof(typename Panels::Shared) <= FREE_BYTES && GROUP * Tile<T>::BYTES + SIDE * sizeof(StagedRow<T>) <= FREE_BYTES, "the planner gave too little shared memory");

  struct Record : Panels::Record {
    int order[STEPS * SIDE];  // the first place of the row that is now here, as a distance
    unsigned worst;           // the severity of the item's failure
    Progress panels, heads[STEPS], chunks_of_strip[STEPS], chunks_of_stage[STAGES];
  };

  // What steps `from` to `to`, which are of one stage, do to a strip.
  struct Update {
    int strip, from, to;
    DEVICE int steps() const { return GROUP == 1 ? 1 : to - from; }
    DEVICE int stage() const { return from / GROUP; }
    DEVICE bool is_own() const { return JORDAN && strip == from; }
    DEVICE bool is_whole() const { return strip / GROUP != stage() || is_own(); }
    // How many updates the strip has had before it.
    DEVICE int earlier() const { return stage() + (strip < to && strip % GROUP); }
  };

  char* shared;
  Record& record;
  Square<T, N> matrix;
  T* spare_rows;  // a stage's worth, if Gauss-Jordan has several chunks

  template <class Result> DEVICE Sweep(i64 items, char* shared, char* scratch, Result result, i64 item)
      : shared(shared + Tasks::SHARED_BYTES), record(record_of<Record, RECORD_BYTES>(scratch, item)), matrix{&result(item, 0, 0)},
        spare_rows((T*)&record_of<Record, RECORD_BYTES>(scratch, items) + item * least(GROUP * SIDE, N) * N) {}

  // Describes every task. Each panel is followed by a share of the last stage's updates, which overlap it.
  template <class A, class Result> static DEVICE void run(Tasks& tasks, i64 items, char* shared, char* scratch, A a, Result result) {
    auto of = [&](unsigned item) { return Sweep(items, shared, scratch, result, item); };
    enum { NEXT, OTHERS, OWN };
    ROLLED for (int step = 0; step < (STAGES + 1) * GROUP; ++step) ROLLED for (int kind = NEXT; kind <= (JORDAN ? OWN : OTHERS); ++kind) {
      // The last stage has the steps `start` to `end`. Its other strips are counted from `after`, and wrap around.
      const int turn = step % GROUP, start = step - turn - GROUP, end = least(step - turn, STEPS), after = least(end + 1, STEPS);
      const int others = start < 0 ? 0 : STEPS - after + (JORDAN ? start : 0), share = end == STEPS ? others : ceil_div(others, GROUP);
      const int next = step > 0 && step < STEPS, own = start >= 0 && turn == GROUP - 1;
      auto shares = [&](int count) { return least(count * share, others); };
      auto update = [&](int at) {
        if (kind == NEXT) return Update{step, (step - 1) / GROUP * GROUP, step};
        return kind == OTHERS && at < others ? Update{(after + at) % STEPS, start, end} : Update{start + at - others, start + at - others, end};
      };

      // A task takes all of a stage's own strips, in order, since each overwrites multipliers of those before it.
      const int first = kind == OWN ? others : shares(turn), strips = kind == NEXT ? next : kind == OWN ? own : shares(turn + 1) - first;
      auto each_strip = [&](unsigned task, auto body) {
        ROLLED for (int at = 0; at < (kind == OWN && GROUP > 1 ? end - start : 1); ++at) body(update(first + task % strips + at));
      };
      if constexpr (CHUNKS == 1) {
        tasks.each(items * strips, [&](unsigned task) { each_strip(task, [&](Update update) { of(task / strips).head(of_item(a, task / strips), update); }); });
      } else {
        // Heads run a turn before their chunks.
        auto listed = [&](int turns) { return turns == 0 || start < 0 ? 0 : turns + 1 < GROUP ? shares(turns + 1) : others + (JORDAN ? end - start : 0); };
        const int heads = kind == NEXT ? next : kind == OWN ? 0 : listed(turn + 1) - listed(turn);
        tasks.each(items * heads, [&](unsigned task) { of(task / heads).head(of_item(a, task / heads), update(listed(turn) + task % heads)); });
        const int bundle = kind == OTHERS ? BUNDLE : 1, bundles = ceil_div(CHUNKS, bundle);
        tasks.each(items * strips * bundles, [&](unsigned task) {
          const int chunk = task / strips % bundles * bundle;
          each_strip(task, [&](Update update) { of(task / strips / bundles).chunks(update, chunk, least(chunk + bundle, CHUNKS)); });
        });
      }
      tasks.each(kind == NEXT && step < STEPS ? items * PARTS : 0, [&](unsigned task) { of(task / PARTS).panel(of_item(a, task / PARTS), step, task % PARTS); });
    }
  }

  DEVICE Tile<T> tile(int at) const { return {(T*)(shared + at * Tile<T>::BYTES)}; }
  DEVICE int info() const { return info_of_severity(record.worst); }

  // Brings rows `first` to `end` of a strip in from the operand.
  template <class A> DEVICE void copy(A a, int first, int end, int left) const {
    ROLLED for (int row = first + threadIdx.x / 32 * 16; row < end; row += WARPS * 16) {
      PlainBand<T> band;
      band.load(by_pairs([&](int i, int j) -> T { return matrix.has(row + i, left + j) ? a(row + i, left + j) : T{}; }));
      band.store([&](int i, int j, Pair<T> pair) { matrix.put(row + i, left + j, pair); });
    }
  }

  template <class A> DEVICE void panel(A a, int step, int part) const {
    const int top = step * SIDE, k = top + threadIdx.x;
    const Panels panel{*(typename Panels::Shared*)shared, record, matrix, top, part};
    if (part >= panel.parts()) return;
    if (step == 0) copy(a, panel.first_row(), least(panel.first_row() + panel.ROWS, N), 0);
    record.chunks_of_strip[step].await((step / GROUP + (step % GROUP > 0)) * CHUNKS);
    panel.run();

    const bool has_step = part == 0 && threadIdx.x < SIDE && k < N;
    int source = 0, target = 0, incoming = 0, outgoing = 0;
    if (has_step) {
      source = k + record.source[k], target = k + record.target[k];
      incoming = source + record.order[source], outgoing = k + record.order[k];
      if (const int code = classify_pivot(k, record.pivot[k], reciprocal(record.pivot[k]))) atomicMax(&record.worst, severity(code));
    }
    ROLLED for (int strip = step - part; strip >= step / GROUP * GROUP; strip -= panel.parts()) swap_rows(top, strip * SIDE);
    __syncthreads();
    if (has_step) record.order[k] = incoming - k;
    if (has_step && target >= top + SIDE) record.order[target] = outgoing - target;
    if (panel.is_last_to_end()) record.panels.raise();
  }

  // A warp takes the rows that a panel has chosen from 16 columns, and moves those that they displace.
  template <class Rows> DEVICE void take_rows(Rows& chosen, int top, int left) const {
    chosen.load_transposed([&](int k, int j) { return matrix.get(top + k + record.source[top + k], left + j); });
    ROLLED for (int first = top; first < top + SIDE; first += SIDE / 2) {
      PlainBand<T, SIDE / 2> displaced;
      int target[SIDE / 8];
      UNROLL for (int at = 0; at < SIDE / 8; ++at) {
        const int row = first + at / 2 * 8 + chosen.column + at % 2;
        target[at] = row + record.target[row];
      }
      displaced.load_transposed([&](int k, int j) { return matrix.get(first + k, left + j); });
      __syncwarp();
      int at = 0;
      displaced.store_transposed([&](int, int j, Pair<T> pair) { if (const int row = target[at++]; row >= top + SIDE) matrix.put(row, left + j, pair); });
    }
  }

  template <class Rows> static DEVICE void put_rows(Square<T, N> to, const Rows& rows, int top, int left) {
    rows.store_transposed([&](int k, int j, Pair<T> pair) { to.put(top + k, left + j, pair); });
  }

  DEVICE void swap_rows(int top, int left) const {
    const int first = threadIdx.x / 32 * 16;
    if (first >= SIDE) return;
    PlainBand<T> chosen;
    take_rows(chosen, top, left + first), put_rows(matrix, chosen, top, left + first);
    __syncwarp();
  }

  // Where an update keeps its solved pivot rows, by their own numbers. Those of LU are rows of U.
  DEVICE Square<T, N> solved(Update update) const { return JORDAN ? Square<T, N>{spare_rows - i64(update.stage()) * GROUP * SIDE * N} : matrix; }

  // Which of a tile's rows holds row j of a transposed band, whose first column is `first`.
  static DEVICE int untangled(int first, int j) { return first + j % 8 * 2 + j / 8; }

  // A warp has 16 columns. Each step's pivot rows end in a tile of their own, transposed.
  template <class A> DEVICE void head(A a, Update update) const {
    const int first = threadIdx.x / 32 * 16, left = update.strip * SIDE + first;
    const bool own = update.is_own(), solves = first < SIDE;
    if (update.earlier() == 0 && !own) copy(a, 0, N, update.strip * SIDE);
    unsigned seen = 0;
    record.chunks_of_strip[update.strip].await(update.earlier() * CHUNKS, record.panels, own ? update.to : update.from + 1);
    ROLLED for (int at = 0; at < update.steps(); ++at) {
      const int top = (update.from + at) * SIDE;
      if (at > 0) record.panels.await(update.from + at + 1, record.panels, 0, seen);
      auto fill_from = [&](int earlier) { fill(tile(at), [&](int i, int j) { return matrix.get(top + i, (update.from + earlier) * SIDE + j); }); };
      fill_from(0);
      Band<T> rows;
      if (own) {
        rows.load_transposed(by_pairs([&](int k, int j) { return from_real<T>(top + k == left + j); }));
      } else if (solves) {
        take_rows(rows, top, left);
        if (JORDAN) put_rows(matrix, rows, top, left);
      }
      __syncthreads();
      ROLLED for (int earlier = 0; earlier < at; ++earlier) {
        PlainBand<T> known;
        if (solves) known.load([&](int j, int k) { return tile(earlier).pair(untangled(first, j), k); }), rows.subtract(known, tile(at));
        __syncthreads();
        fill_from(earlier + 1);
        __syncthreads();
      }
      if (solves) rows.template substitute<true>(tile(at), (StagedRow<T>*)tile(GROUP).origin + first);
      if (solves && (!JORDAN || CHUNKS > 1)) put_rows(solved(update), rows, top, left);
      __syncthreads();
      if (solves) rows.store([&](int j, int k, Pair<T> pair) { tile(at).pair(untangled(first, j), k) = pair; });
    }
    if constexpr (CHUNKS == 1) subtract(update, 0, 1); else record.heads[update.strip].raise();
  }

  // Takes over from a head that another block has solved.
  DEVICE void chunks(Update update, int first, int end) const {
    record.heads[update.strip].await(update.earlier() + 1);
    ROLLED for (int piece = threadIdx.x / 32 * 16; piece < update.steps() * SIDE; piece += WARPS * 16) {
      const int at = piece / SIDE, column = piece % SIDE;
      PlainBand<T> rows;
      rows.load_transposed([&](int k, int j) { return solved(update).get((update.from + at) * SIDE + k, update.strip * SIDE + column + j); });
      rows.store([&](int j, int k, Pair<T> pair) { tile(at).pair(untangled(column, j), k) = pair; });
    }
    subtract(update, first, end);
  }

  // Subtracts the multipliers times the tiles from chunks `first` to `end` of the strip.
  DEVICE void subtract(Update update, int first, int end) const {
    const int left = update.strip * SIDE, start = JORDAN ? 0 : update.to * SIDE;
    const int height = ceil_div(N - start, CHUNKS * WARPS * 16) * WARPS * 16, bottom = least(start + end * height, N);
    // The inverse's columns overwrite multipliers, so they wait for every other strip.
    if (update.is_own() && update.strip % GROUP == 0) record.chunks_of_stage[update.stage()].await((STEPS - update.steps()) * CHUNKS);
    else __syncthreads();
    ROLLED for (int row = start + first * height + threadIdx.x / 32 * 16; row < bottom; row += WARPS * 16) {
      Band<T> band;
      if (update.is_own()) band.load(by_pairs([&](int i, int j) { return from_real<T>(row + i == left + j); }));
      else band.load([&](int i, int j) { return matrix.get(row + i, left + j); });
      // Half a tile of multipliers is on its way while the other half is used. The barrier keeps the compiler
      // from putting the loads off.
      PlainBand<T, SIDE / 2> halves[2];
      auto fetch = [&](int at, int half) { halves[half].load([&](int i, int j) { return matrix.get(row + i, (update.from + at) * SIDE + half * SIDE / 2 + j); }), __syncwarp(); };
      fetch(0, 0);
      ROLLED for (int at = 0; at < update.steps(); ++at) {
        fetch(at, 1);
        band.subtract(halves[0], tile(at));
        if (at + 1 < update.steps()) fetch(at + 1, 0);
        band.subtract(halves[1], Tile<T>{&tile(at).at(0, SIDE / 2)});
      }
      band.store([&](int i, int j, Pair<T> pair) { matrix.put(row + i, left + j, pair); });
    }
    record.chunks_of_strip[update.strip].raise(end - first);
    if (JORDAN && update.is_whole() && threadIdx.x == 0) atomicAdd(&record.chunks_of_stage[update.stage()].count, unsigned(end - first));
  }

  template <class Diagonal, class Info> DEVICE void store_diagonal(int k, Diagonal diagonal, Info result) const {
    if constexpr (is_used<Diagonal>) diagonal(k) = info() < 0 ? not_a_number<T>() : record.swap[k] == k ? record.pivot[k] : -record.pivot[k];
    if constexpr (is_used<Info>) if (k == 0) result() = info();
  }
};

template <class T, int M, int N, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS, int GROUP, int CHUNKS, int BUNDLE, int SHARED_BYTES, i64 RECORD_BYTES,
          class A, class Factors, class Pivots, class Order, class Diagonal, class Info>
DEVICE void getrf_blocked(i64 items, char* shared, char* scratch, A a, Factors factors, Pivots pivots, Order order, Diagonal diagonal, Info info) {
  static_assert(M == N);
  using Lu = Sweep<T, N, false, EXACT, THREADS, DOWN, WIDTH, PARTS, GROUP, CHUNKS, BUNDLE, SHARED_BYTES, RECORD_BYTES>;
  constexpr int SIDE = Lu::SIDE, STEPS = Lu::STEPS;
  Tasks tasks(shared, scratch);
  Lu::run(tasks, items, shared, scratch, a, factors);

  // Each strip of L gets the swaps of later stages once nothing reads it.
  tasks.each(items * STEPS, [&](i64 task) {
    const i64 item = task % items;
    const int left = task / items * SIDE, k = left + threadIdx.x % SIDE;
    const Lu lu(items, shared, scratch, factors, item);
    lu.record.panels.await(STEPS);
    if (threadIdx.x < SIDE && k < N) {
      if constexpr (is_used<Pivots>) pivots(item, k) = lu.record.swap[k] + 1;
      if constexpr (is_used<Order>) order(item, k) = k + lu.record.order[k];
      lu.store_diagonal(k, of_item(diagonal, item), of_item(info, item));
    }
    if (lu.info() < 0) ROLLED for (int i = threadIdx.x / SIDE; i < N && k < N; i += THREADS / SIDE) lu.matrix.at(i, k) = not_a_number<T>();
    else ROLLED for (int top = (left / SIDE / GROUP + 1) * GROUP * SIDE; top < N; top += SIDE) lu.swap_rows(top, left);
  });
}

template <class T, int N, int THREADS, int DOWN, int WIDTH, int PARTS, int GROUP, int CHUNKS, int BUNDLE, int SHARED_BYTES, i64 RECORD_BYTES, class A, class Inverse, class Diagonal, class Info>
DEVICE void invert_blocked(i64 items, char* shared, char* scratch, A a, Inverse inverse, Diagonal diagonal, Info info) {
  using Jordan = Sweep<T, N, true, false, THREADS, DOWN, WIDTH, PARTS, GROUP, CHUNKS, BUNDLE, SHARED_BYTES, RECORD_BYTES>;
  Tasks tasks(shared, scratch);
  Jordan::run(tasks, items, shared, scratch, a, inverse);

  // Rows go through shared memory, to be scaled and to have the swaps undone on their columns.
  constexpr int ROWS = least<int>(Jordan::FREE_BYTES / ((N + 1) * sizeof(T)), 32), GROUPS = ceil_div(N, ROWS), AHEAD = 128 / sizeof(T);
  tasks.each(items * GROUPS, [&](i64 task) {
    const i64 item = task / GROUPS;
    const int first = task % GROUPS * ROWS, rows = least(ROWS, N - first), k = first + threadIdx.x;
    const Jordan sweep(items, shared, scratch, inverse, item);
    T *const scales = (T*)sweep.shared, *const ordered = scales + ROWS, *const entries = &sweep.matrix.at(first, 0);
    sweep.record.chunks_of_stage[Jordan::STAGES - 1].await(Jordan::STEPS * CHUNKS);
    if (threadIdx.x < rows) {
      scales[threadIdx.x] = sweep.info() ? not_a_number<T>() : reciprocal(sweep.record.pivot[k]);
      sweep.store_diagonal(k, of_item(diagonal, item), of_item(info, item));
    }
    ROLLED for (int start = threadIdx.x; start < rows * N; start += AHEAD * THREADS) {
      T values[AHEAD];
      int places[AHEAD];
      UNROLL for (int turn = 0; turn < AHEAD; ++turn) {
        const unsigned at = least(start + turn * THREADS, rows * N - 1);
        values[turn] = entries[at], places[turn] = at + sweep.record.order[at % N];
      }
      UNROLL for (int turn = 0; turn < AHEAD; ++turn) ordered[places[turn]] = values[turn];
    }
    __syncthreads();
#pragma unroll 4
    for (unsigned at = threadIdx.x; at < rows * N; at += THREADS) entries[at] = ordered[at] * scales[at / N];
  });
}
