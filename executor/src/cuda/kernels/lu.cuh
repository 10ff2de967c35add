// LU and Gauss-Jordan elimination of a matrix held in a team's registers, with row pivoting.
//
// The matrix is dealt out cyclically over ROWS × COLUMNS threads, and the ROWS threads of a column share a warp.
// Rows are never moved: a row is marked when it becomes a pivot, and the order is applied as results are stored.

// A candidate pivot, ordered by the leading bits of its size and then by lower row. The least is "none".
// `tag` is the complement of the row, or 0 for a row that cannot be a pivot.
struct RoughKey {
  unsigned bits = 0;
  template <int M> static constexpr unsigned ROW_BITS = M <= 64 ? 63 : M <= 256 ? 255 : 1023;
  template <int M, class T> static DEVICE RoughKey of(T x, unsigned tag, int) {
    if constexpr (is_complex<T>) return of<M>(pivot_size(x), tag, 0);
    else return {(high_bits(x) | 0x80000000u | ROW_BITS<M>) & tag};
  }
  DEVICE bool beats(RoughKey other) const { return bits > other.bits; }
  template <int WIDTH> DEVICE RoughKey best() const { return {max_lanes<WIDTH>(bits)}; }
  template <int M> DEVICE int row() const { return ~bits & ROW_BITS<M>; }
  DEVICE int position() const { return 0; }
};

// A candidate pivot, ordered as LAPACK does: by size, and then by where earlier swaps would have put its row.
struct ExactKey {
  u64 size = 0;
  unsigned bits = 0;
  template <int M, class T> static DEVICE ExactKey of(T x, unsigned tag, int position) {
    return {tag ? to_bits(pivot_size(x)) : 0, ~(position << 16) & tag};
  }
  DEVICE bool beats(ExactKey other) const { return size > other.size || (size == other.size && bits > other.bits); }
  template <int WIDTH> DEVICE ExactKey best() const {
    const u64 largest = fold_lanes<WIDTH>(size, [](u64 a, u64 b) { return greatest(a, b); });
    return {largest, max_lanes<WIDTH>(size == largest ? bits : 0)};
  }
  template <int M> DEVICE int row() const { return ~bits & 0xffff; }
  DEVICE int position() const { return ~bits >> 16; }
};

template <class T, int N> DEVICE void rotate_left(T (&x)[N], int by) {
  T old[N];
  UNROLL for (int c = 0; c < N; ++c) old[c] = x[c];
  UNROLL for (int c = 0; c < N; ++c) x[c] = old[(c + by) % N];
}

template <class T, int M, int N, int ROWS, int COLUMNS, class Key> struct Elimination {
  static constexpr int STEPS = least(M, N), DOWN = ceil_div(M, ROWS), ACROSS = ceil_div(N, COLUMNS), SIZE = ROWS * COLUMNS;
  static constexpr bool EXACT = sizeof(Key) > sizeof(RoughKey);
  // A thread's multipliers are published in runs of 16 bytes, so that it reads them back in few instructions.
  static constexpr int RUN = DOWN % (16 / sizeof(T)) ? 1 : 16 / sizeof(T);

  Team<SIZE> team;
  int row, column;
  T a[DOWN][ACROSS];
  unsigned tag[DOWN];  // as keys take it
  unsigned used;       // bit i: row i of this thread has been a pivot
  unsigned crossings;  // has as many set bits, modulo 2, as this thread's rows were pivots before a lower row
  int position[DOWN];  // where LAPACK's swaps would have put each row, if EXACT

  // The team's scratch. Steps publish to the two halves in turn, so that one barrier a step is enough.
  unsigned* published_key;
  T *published, *pivot, *inverse;
  short *row_of_step, *step_of_row;

  template <class A> DEVICE Elimination(Team<SIZE> team, char* scratch, A load)
      : team(team), row(team.lane % ROWS), column(team.lane / ROWS), used(0), crossings(0) {
    published_key = (unsigned*)scratch;
    published = (T*)(scratch + (SIZE > 32 ? 16 : 0));
    pivot = published + (SIZE > 32 ? 2 * DOWN * ROWS : 0), inverse = pivot + STEPS;
    row_of_step = (short*)(inverse + STEPS), step_of_row = row_of_step + M;
    UNROLL for (int i = 0; i < DOWN; ++i) {
      position[i] = row_at(i);
      tag[i] = has_row(i) ? ~row_at(i) : 0;
      UNROLL for (int c = 0; c < ACROSS; ++c) a[i][c] = has_row(i) && has_column(c) ? load(row_at(i), column_at(c)) : T{};
    }
  }

  DEVICE int row_at(int i) const { return i * ROWS + row; }
  DEVICE int column_at(int c) const { return c * COLUMNS + column; }
  DEVICE bool has_row(int i) const { return (i + 1) * ROWS <= M || row_at(i) < M; }
  DEVICE bool has_column(int c) const { return (c + 1) * COLUMNS <= N || column_at(c) < N; }
  DEVICE T& published_at(int k, int i) const { return published[(k & 1) * DOWN * ROWS + (i / RUN * ROWS + row) * RUN + i % RUN]; }

  // With JORDAN, every row is eliminated and the pivot's column is replaced by the inverse's, with pivot rows left
  // unscaled. Without, `a` ends as L and U. A step's update of all but the next pivot's column is put off until that
  // pivot has been sought, so that the search overlaps it.
  template <bool JORDAN> DEVICE void run() {
    T multiplier[DOWN] = {}, pivot_row[ACROSS] = {};
    auto update = [&](int c) { UNROLL for (int i = 0; i < DOWN; ++i) a[i][c] = minus_product(a[i][c], multiplier[i], pivot_row[c]); };
    // Step k, whose column `owner` has in slot j.
    auto step = [&](int k, int j, int owner, bool pending) {
      if (pending) update(j);
      Key key;
      T next[DOWN];
      if (SIZE <= 32 || column * ROWS / 32 == owner * ROWS / 32) seek<JORDAN>(k, j, owner, key, next);
      UNROLL for (int c = JORDAN ? 0 : j + 1; c < ACROSS; ++c) if (c != j && pending) update(c);
      if constexpr (SIZE > 32) {
        team.sync();
        key.bits = published_key[k & 1];
      }
      UNROLL for (int i = 0; i < DOWN; ++i) multiplier[i] = SIZE > 32 ? published_at(k, i) : next[i];
      const int p = key.template row<M>();
      mark(k, p, key.position());
      share_row<0, DOWN>(p, JORDAN ? 0 : j, pivot_row);
      if (!JORDAN && column <= owner) pivot_row[j] = T{};
    };
    if constexpr (JORDAN && DOWN * ACROSS * ACROSS * (1 + is_complex<T>) > 256) {
      // Code for each slot would overflow the instruction cache. The slots move along instead, which costs nothing
      // when an update writes them all anyway.
      auto rotate = [&](int by) {
        rotate_left(pivot_row, by);
        UNROLL for (int i = 0; i < DOWN; ++i) rotate_left(a[i], by);
      };
      rotate(ACROSS - 1);
      ROLLED for (int first = 0; first < STEPS; first += COLUMNS) {
        rotate(1);
        step(first, 0, 0, true);
        ROLLED for (int owner = 1; owner < COLUMNS && (STEPS % COLUMNS == 0 || first + owner < STEPS); ++owner) step(first + owner, 0, owner, true);
      }
      rotate(1);
    } else {
      constexpr int unrolled = SIZE <= 8 && STEPS <= 16 ? COLUMNS : 1;
      UNROLL for (int j = 0; j < ceil_div(STEPS, COLUMNS); ++j) {
#pragma unroll unrolled
        for (int owner = 0; owner < least(COLUMNS, STEPS - j * COLUMNS); ++owner) step(j * COLUMNS + owner, j, owner, unrolled < COLUMNS || j + owner > 0);
      }
    }
    UNROLL for (int c = JORDAN ? 0 : (STEPS - 1) / COLUMNS; c < ACROSS; ++c) update(c);
    if constexpr (M > N) {
      UNROLL for (int i = 0; i < DOWN; ++i) if (column == 0 && tag[i]) record(position[i], row_at(i));
    }
    team.sync();
  }

  // Finds the pivot of the column that `owner` holds in its slot j, and the multipliers, and rewrites that column.
  template <bool JORDAN> DEVICE void seek(int k, int j, int owner, Key& key, T (&multiplier)[DOWN]) {
    const bool owns = column == owner;
    Key mine[DOWN];
    UNROLL for (int i = 0; i < DOWN; ++i) {
      mine[i] = Key::template of<M>(a[i][j], tag[i], position[i]);
      key = mine[i].beats(key) ? mine[i] : key;
    }
    T best = a[0][j];
    UNROLL for (int i = 1; i < DOWN; ++i) best = mine[i].bits == key.bits ? a[i][j] : best;
    // Every lane's candidate is inverted while the lanes compare theirs. A zero pivot eliminates nothing.
    T scale = reciprocal(best);
    scale = best == T{} ? T{} : scale;
    if (SIZE >= 32 && ROWS < 32 && !owns) key = Key{};
    key = key.template best<SIZE >= 32 ? 32 : ROWS>();
    if constexpr (SIZE < 32 && COLUMNS > 1) key.bits = shuffle<SIZE>(key.bits, owner * ROWS);
    const int p = key.template row<M>();
    if (owns && row == p % ROWS) pivot[k] = best, inverse[k] = scale, record(k, p);
    if (SIZE > 32 && owns && row == 0) published_key[k & 1] = key.bits;
    if constexpr (ROWS * COLUMNS > 1) scale = shuffle<Team<SIZE>::warp>(scale, (owner * ROWS + p % ROWS) % 32);
    UNROLL for (int i = 0; i < DOWN; ++i) {
      const bool is_pivot = tag[i] == ~p, idle = is_pivot || (!JORDAN && !tag[i]);
      const T entry = SIZE <= 32 && COLUMNS > 1 ? shuffle<Team<SIZE>::warp>(a[i][j], owner * ROWS + row) : a[i][j];
      multiplier[i] = idle ? T{} : entry * scale;
      if (SIZE > 32 && owns) published_at(k, i) = multiplier[i];
      if (owns) a[i][j] = JORDAN ? from_real<T>(is_pivot ? 1 : 0) : idle ? a[i][j] : multiplier[i];
    }
  }

  DEVICE void record(int step, int p) { row_of_step[step] = p, step_of_row[p] = step; }

  DEVICE void mark(int k, int p, int from) {
    crossings ^= used >> unsigned(p + ROWS - row) / ROWS;
    used |= unsigned(row == p % ROWS) << p / ROWS;
    UNROLL for (int i = 0; i < DOWN; ++i) {
      if constexpr (EXACT) position[i] = tag[i] && position[i] == k ? from : position[i];
      tag[i] = tag[i] == ~p ? 0 : tag[i];
    }
  }

  // Row p, from slot `first` on, for every thread of each column. Registers cannot be indexed at run time: a warp
  // with one item branches to the right ones, and a warp with several selects them.
  template <int LOW, int HIGH> DEVICE void share_row(int p, int first, T (&shared)[ACROSS]) const {
    if constexpr (SIZE >= 32 && HIGH - LOW > 1) {
      constexpr int middle = (LOW + HIGH) / 2;
      if (p < middle * ROWS) share_row<LOW, middle>(p, first, shared);
      else share_row<middle, HIGH>(p, first, shared);
    } else {
      UNROLL for (int c = first; c < ACROSS; ++c) {
        T entry = a[LOW][c];
        UNROLL for (int i = LOW + 1; i < HIGH; ++i) entry = p >= i * ROWS ? a[i][c] : entry;
        shared[c] = shuffle<ROWS>(entry, p % ROWS);
      }
    }
  }

  // A NaN or an infinity anywhere in a square or tall matrix reaches a pivot. In a wide one it need not.
  DEVICE int info() const {
    bool finite = true;
    if constexpr (M < N) {
      UNROLL for (int i = 0; i < DOWN; ++i) UNROLL for (int c = 0; c < ACROSS; ++c) finite &= is_finite(a[i][c]);
    }
    const int info = first_failure<STEPS>(team, [&](int k) { return classify_pivot(k, pivot[k], inverse[k]); });
    return M < N && team.any(!finite) ? NOT_FINITE : info;
  }

  // The pivots, with the sign of the permutation on the first.
  template <class Diagonal> DEVICE void store_diagonal(Diagonal diagonal, int info) const {
    if constexpr (is_used<Diagonal>) {
      const bool odd = sum_lanes<ROWS>(__popc(crossings)) & 1;
      for (int k = team.lane; k < STEPS; k += SIZE) diagonal(k) = info < 0 ? not_a_number<T>() : odd && k == 0 ? -pivot[k] : pivot[k];
    }
  }
};

template <class T, int M, int N, bool EXACT, int ROWS, int COLUMNS, class A, class Factors, class Pivots, class Order, class Diagonal, class Info>
DEVICE void getrf(Team<ROWS * COLUMNS> team, char* scratch, A a, Factors factors, Pivots pivots, Order order, Diagonal diagonal, Info info) {
  auto start = [&] {
    if constexpr (EXACT || is_used<Pivots> || M != N) return Elimination<T, M, N, ROWS, COLUMNS, ExactKey>(team, scratch, a);
    else return Elimination<T, M, N, ROWS, COLUMNS, RoughKey>(team, scratch, a);
  };
  auto lu = start();
  lu.template run<false>();
  const int code = lu.info();
  UNROLL for (int i = 0; i < lu.DOWN; ++i) {
    if (!lu.has_row(i)) continue;
    const int step = lu.step_of_row[lu.row_at(i)];
    if constexpr (is_used<Factors>) {
      UNROLL for (int c = 0; c < lu.ACROSS; ++c) if (lu.has_column(c)) factors(step, lu.column_at(c)) = code < 0 ? not_a_number<T>() : lu.a[i][c];
    }
    // A pivot row's position stopped at the place that it was swapped from.
    if constexpr (is_used<Pivots>) if (lu.column == 0 && step < lu.STEPS) pivots(step) = lu.position[i] + 1;
    if constexpr (is_used<Order>) if (lu.column == 0) order(step) = lu.row_at(i);
  }
  lu.store_diagonal(diagonal, code);
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;
}

template <class T, int N, int ROWS, int COLUMNS, class A, class Inverse, class Diagonal, class Info>
DEVICE void invert(Team<ROWS * COLUMNS> team, char* scratch, A a, Inverse inverse, Diagonal diagonal, Info info) {
  Elimination<T, N, N, ROWS, COLUMNS, RoughKey> sweep(team, scratch, a);
  sweep.template run<true>();
  const int code = sweep.info();
  if constexpr (is_used<Inverse>) {
    int columns[sweep.ACROSS];
    UNROLL for (int c = 0; c < sweep.ACROSS; ++c) columns[c] = sweep.row_of_step[least(sweep.column_at(c), N - 1)];
    UNROLL for (int i = 0; i < sweep.DOWN; ++i) {
      if (!sweep.has_row(i)) continue;
      const int step = sweep.step_of_row[sweep.row_at(i)];
      const T scale = code ? not_a_number<T>() : sweep.inverse[step];
      UNROLL for (int c = 0; c < sweep.ACROSS; ++c) if (sweep.has_column(c)) inverse(step, columns[c]) = sweep.a[i][c] * scale;
    }
  }
  sweep.store_diagonal(diagonal, code);
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;
}
