// Cholesky factorization of a lower triangle held in a team's registers, dealt out cyclically.
//
// Each column is scaled and published in the result's own tile, and the rest is updated by it.

// The factor for a pivot's column. It is not finite unless the pivot is a positive normal number.
template <class R> DEVICE R pivot_scale(R pivot) { if constexpr (sizeof(R) == 8) return quick_reciprocal_root(pivot); else return reciprocal_root(pivot); }
template <class R> DEVICE int info_of_bad_pivot(int k, R pivot) { return is_finite(pivot) && pivot <= 0 ? k + 1 : NOT_FINITE; }

template <int N, class Team, class L, class Value> DEVICE void fill_triangle(Team team, L l, Value value) {
  ROLLED for (int j = 0; j < N; ++j) ROLLED for (int i = j + team.lane; i < N; i += team.size) l(i, j) = value(i, j);
}

template <class T, int N, int ROWS, int COLUMNS, class A, class L, class Info>
DEVICE void potrf(Team<ROWS * COLUMNS> team, char* scratch, A load, L l, Info info) {
  using R = Real<T>;
  constexpr int DOWN = ceil_div(N, ROWS), ACROSS = ceil_div(N, COLUMNS), unrolled = N <= 16 ? COLUMNS : 1;
  const Interleaved<ROWS, COLUMNS> place(team.lane);
  const int row = place.row, column = place.column;
  auto row_at = [&](int i) { return (i + 1) * ROWS <= N ? i * ROWS + row : least(i * ROWS + row, N - 1); };
  auto column_at = [&](int c) { return (c + 1) * COLUMNS <= N ? c * COLUMNS + column : least(c * COLUMNS + column, N - 1); };
  // Whether any thread's element (i, c) is in the triangle, and whether this thread's is.
  auto held = [](int i, int c) { return c * COLUMNS < (i + 1) * ROWS; };
  auto mine = [&](int i, int c) {
    return ((i + 1) * ROWS <= N || i * ROWS + row < N) && ((c + 1) * COLUMNS <= i * ROWS + 1 || c * COLUMNS + column <= i * ROWS + row);
  };

  T a[DOWN][ACROSS];   // anything, outside the triangle
  R diagonal[ACROSS];  // of this thread's columns. If there is one column of threads, only the next pivot's lane has it.
  UNROLL for (int c = 0; c < ACROSS; ++c) {
    if (COLUMNS > 1) diagonal[c] = real_part(load(column_at(c), column_at(c)));
    UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, c)) a[i][c] = load(row_at(i), column_at(c));
  }
  team.sync();

  R* const pivots = (R*)scratch;
  if (COLUMNS == 1) diagonal[0] = real_part(a[0][0]);
  UNROLL for (int j = 0; j < ACROSS; ++j) {
#pragma unroll unrolled
    for (int owner = 0; owner < least(COLUMNS, N - j * COLUMNS); ++owner) {
      const int k = j * COLUMNS + owner;
      const R pivot = COLUMNS == 1 ? shuffle<ROWS>(diagonal[j], k % ROWS) : diagonal[j], scale = pivot_scale(pivot);
      if (column == owner && row == 0) pivots[k] = pivot;
      T down[DOWN];
      UNROLL for (int i = 0; i < DOWN; ++i) {
        if (!held(i, j)) continue;
        down[i] = a[i][j] * scale;
        const bool on_diagonal = is_complex<T> && i * ROWS < (j + 1) * COLUMNS && row_at(i) == k;
        if (column == owner && mine(i, j)) l(i * ROWS + row, k) = on_diagonal ? from_real<T>(real_part(down[i])) : down[i];
      }
      // The next pivot's lane need not wait for the others.
      if (COLUMNS == 1 && j + 1 < N) diagonal[j + 1] = real_part(minus_product(a[(j + 1) / ROWS][j + 1], down[(j + 1) / ROWS], conjugate(down[(j + 1) / ROWS])));
      team.sync();
      // Entries above the diagonal read as the end of an earlier column, and change only what is never stored.
      UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, j) && COLUMNS > 1) down[i] = l(row_at(i), k);
      UNROLL for (int c = j + (COLUMNS == 1); c < ACROSS; ++c) {
        const T across = conjugate(l(column_at(c), k));
        if (COLUMNS > 1) diagonal[c] = real_part(minus_product(from_real<T>(diagonal[c]), conjugate(across), across));
        UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, c)) a[i][c] = minus_product(a[i][c], down[i], across);
      }
    }
  }

  // A bad pivot spoils all later ones.
  int code = 0;
  if (team.crew_any(!is_finite(l(N - 1, N - 1)))) {
    code = first_failure<N>(team, [&](int k) { return is_finite(l(k, k)) ? 0 : k + 1; });
    if (code) code = info_of_bad_pivot(code - 1, pivots[code - 1]);
    team.sync();
    if (code) fill_triangle<N>(team, l, [](int, int) { return not_a_number<T>(); });
  }
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;
}
