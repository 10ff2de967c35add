// LU and Gauss-Jordan elimination by strips of TILE columns, looking right, in the result's own memory.
//
// A step eliminates one strip as a panel. Each other strip then has its rows swapped and its pivot rows solved by
// substitution (its head), and loses their product with the multipliers, in CHUNKS tasks. The strip that becomes the
// next panel goes first, so that panels overlap products. Gauss-Jordan ends a step by treating the panel's own strip
// as columns of the identity, which turns it into columns of the inverse, with rows not yet scaled.

template <class T, int N, bool JORDAN, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS, int CHUNKS, int SHARED_BYTES, i64 RECORD_BYTES>
struct Sweep {
  using Panels = Panel<T, N, JORDAN, EXACT, THREADS, DOWN, WIDTH, PARTS>;
  static constexpr int SIDE = TILE<T>, STEPS = Panels::STEPS, WARPS = THREADS / 32, FREE_BYTES = SHARED_BYTES - Tasks::SHARED_BYTES;
  static_assert(sizeof(typename Panels::Shared) <= FREE_BYTES, "the planner gave too little shared memory");

  struct Record : Panels::Record {
    int order[STEPS * SIDE];  // the first place of the row that is now here, as a distance
    unsigned worst;           // the severity of the item's failure
    Progress panels, heads[STEPS], chunks_of_strip[STEPS], chunks_of_step[STEPS];
  };

  char* shared;
  Record& record;
  Square<T, N> matrix;
  T* heads;  // where each strip's solved pivot rows wait for its chunks, if it has several

  template <class Result> DEVICE Sweep(i64 items, char* shared, char* scratch, Result result, i64 item)
      : shared(shared + Tasks::SHARED_BYTES), record(record_of<Record, RECORD_BYTES>(scratch, item)), matrix{&result(item, 0, 0)},
        heads((T*)&record_of<Record, RECORD_BYTES>(scratch, items) + item * STEPS * SIDE * SIDE) {}

  // Describes the tasks of every step.
  template <class A, class Result> static DEVICE void run(Tasks& tasks, i64 items, char* shared, char* scratch, A a, Result result) {
    auto of = [&](i64 item) { return Sweep(items, shared, scratch, result, item); };
    enum { NEXT, OTHERS, OWN };
    ROLLED for (int step = -1; step < STEPS; ++step) ROLLED for (int group = NEXT; group <= (JORDAN ? OWN : OTHERS); ++group) {
      const int next = step + 1 < STEPS, others = (JORDAN ? STEPS - 1 : STEPS - 1 - step) - next;
      const int strips = step < 0 ? 0 : group == NEXT ? next : group == OTHERS ? others : 1;
      auto strip_at = [&](i64 task) { return (step + (group == OWN ? 0 : group == NEXT ? 1 : 1 + next) + int(task % strips)) % STEPS; };
      tasks.each(items * strips, [&](i64 task) { of(task / strips).head(of_item(a, task / strips), step, strip_at(task)); });
      if constexpr (CHUNKS > 1) {
        tasks.each(items * strips * CHUNKS, [&](i64 task) { of(task / strips / CHUNKS).chunk(step, strip_at(task), task / strips % CHUNKS); });
      }
      tasks.each(group == NEXT && next ? items * PARTS : 0, [&](i64 task) { of(task / PARTS).panel(of_item(a, task / PARTS), step + 1, task % PARTS); });
    }
  }

  DEVICE Tile<T> tile() const { return {(T*)shared}; }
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
    record.chunks_of_strip[step].await(step * CHUNKS);
    panel.run();
    if (part > 0) return;

    const bool has_step = threadIdx.x < SIDE && k < N;
    int source, target, incoming, outgoing;
    if (has_step) {
      source = k + record.source[k], target = k + record.target[k];
      incoming = source + record.order[source], outgoing = k + record.order[k];
      if (const int code = classify_pivot(k, record.pivot[k], reciprocal(record.pivot[k]))) atomicMax(&record.worst, severity(code));
    }
    swap_rows(top, top);
    __syncthreads();
    if (has_step) record.order[k] = incoming - k;
    if (has_step && target >= top + SIDE) record.order[target] = outgoing - target;
    record.panels.raise();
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

  template <class Rows> DEVICE void put_rows(const Rows& rows, int top, int left) const {
    rows.store_transposed([&](int k, int j, Pair<T> pair) { matrix.put(top + k, left + j, pair); });
  }

  DEVICE void swap_rows(int top, int left) const {
    const int first = threadIdx.x / 32 * 16;
    if (first >= SIDE) return;
    PlainBand<T> chosen;
    take_rows(chosen, top, left + first), put_rows(chosen, top, left + first);
    __syncwarp();
  }

  template <class A> DEVICE void head(A a, int step, int strip) const {
    const int top = step * SIDE, left = strip * SIDE, first = threadIdx.x / 32 * 16;
    const bool own = JORDAN && strip == step, solves = THREADS <= 2 * SIDE || first < SIDE;
    if (step == 0 && !own) copy(a, 0, N, left);
    // The inverse's columns overwrite the multipliers, so they wait for every other strip.
    record.panels.await(step + 1, own ? record.chunks_of_step[step] : record.chunks_of_strip[strip], (own ? STEPS - 1 : step) * CHUNKS);
    fill(tile(), [&](int i, int j) { return matrix.get(top + i, top + j); });
    Band<T> rows;
    if (own) {
      rows.load_transposed(by_pairs([&](int k, int j) { return from_real<T>(k == first + j); }));
    } else if (solves) {
      take_rows(rows, top, left + first);
      if (JORDAN) put_rows(rows, top, left + first);
    }
    __syncthreads();
    if (solves) {
      rows.template substitute<true>(tile());
      if (!JORDAN) put_rows(rows, top, left + first);
    }
    if constexpr (CHUNKS == 1) __syncthreads();
    if (solves) rows.store([&](int j, int k, Pair<T> pair) {
      const int column = first + j % 8 * 2 + j / 8;
      if constexpr (CHUNKS == 1) tile().pair(column, k) = pair; else store_pair(heads[(left + column) * SIDE + k], pair);
    });
    if constexpr (CHUNKS == 1) chunk(step, strip, 0); else record.heads[strip].raise();
  }

  DEVICE void chunk(int step, int strip, int chunk) const {
    const int top = step * SIDE, left = strip * SIDE, start = JORDAN ? 0 : top + SIDE;
    const int height = ceil_div(N - start, CHUNKS * WARPS * 16) * WARPS * 16, end = least(start + (chunk + 1) * height, N);
    if constexpr (CHUNKS > 1) {
      record.heads[strip].await(step + 1);
      fill(tile(), [&](int j, int k) { return (const Pair<T>&)heads[(left + j) * SIDE + k]; });
    }
    __syncthreads();
    ROLLED for (int row = start + chunk * height + threadIdx.x / 32 * 16; row < end; row += WARPS * 16) {
      Band<T> band;
      PlainBand<T> multipliers;
      if (JORDAN && strip == step) band.load(by_pairs([&](int i, int j) { return from_real<T>(row + i == left + j); }));
      else band.load([&](int i, int j) { return matrix.get(row + i, left + j); });
      multipliers.load([&](int i, int j) { return matrix.get(row + i, top + j); });
      band.subtract(multipliers, tile());
      band.store([&](int i, int j, Pair<T> pair) { matrix.put(row + i, left + j, pair); });
    }
    record.chunks_of_strip[strip].raise();
    if (JORDAN && threadIdx.x == 0) atomicAdd(&record.chunks_of_step[step].count, 1u);
  }

  template <class Diagonal, class Info> DEVICE void store_diagonal(int k, Diagonal diagonal, Info result) const {
    if constexpr (is_used<Diagonal>) diagonal(k) = info() < 0 ? not_a_number<T>() : record.swap[k] == k ? record.pivot[k] : -record.pivot[k];
    if constexpr (is_used<Info>) if (k == 0) result() = info();
  }
};

template <class T, int M, int N, bool EXACT, int THREADS, int DOWN, int WIDTH, int PARTS, int CHUNKS, int SHARED_BYTES, i64 RECORD_BYTES,
          class A, class Factors, class Pivots, class Order, class Diagonal, class Info>
DEVICE void getrf_blocked(i64 items, char* shared, char* scratch, A a, Factors factors, Pivots pivots, Order order, Diagonal diagonal, Info info) {
  static_assert(M == N);
  using Lu = Sweep<T, N, false, EXACT, THREADS, DOWN, WIDTH, PARTS, CHUNKS, SHARED_BYTES, RECORD_BYTES>;
  constexpr int SIDE = Lu::SIDE, STEPS = Lu::STEPS;
  Tasks tasks(shared, scratch);
  Lu::run(tasks, items, shared, scratch, a, factors);

  // Each strip of L gets the swaps of later panels once nothing reads it.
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
    else ROLLED for (int top = left + SIDE; top < N; top += SIDE) lu.swap_rows(top, left);
  });
}

template <class T, int N, int THREADS, int DOWN, int WIDTH, int PARTS, int CHUNKS, int SHARED_BYTES, i64 RECORD_BYTES, class A, class Inverse, class Diagonal, class Info>
DEVICE void invert_blocked(i64 items, char* shared, char* scratch, A a, Inverse inverse, Diagonal diagonal, Info info) {
  using Jordan = Sweep<T, N, true, false, THREADS, DOWN, WIDTH, PARTS, CHUNKS, SHARED_BYTES, RECORD_BYTES>;
  Tasks tasks(shared, scratch);
  Jordan::run(tasks, items, shared, scratch, a, inverse);

  // Rows go through shared memory, to be scaled and to have the swaps undone on their columns.
  constexpr int ROWS = least<int>(Jordan::FREE_BYTES / ((N + 1) * sizeof(T)), 32), GROUPS = ceil_div(N, ROWS), AHEAD = 128 / sizeof(T);
  tasks.each(items * GROUPS, [&](i64 task) {
    const i64 item = task / GROUPS;
    const int first = task % GROUPS * ROWS, rows = least(ROWS, N - first), k = first + threadIdx.x;
    const Jordan sweep(items, shared, scratch, inverse, item);
    T *const scales = (T*)sweep.shared, *const ordered = scales + ROWS, *const entries = &sweep.matrix.at(first, 0);
    sweep.record.chunks_of_step[Jordan::STEPS - 1].await(Jordan::STEPS * CHUNKS);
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
