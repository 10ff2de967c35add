// Cholesky factorization of a lower triangle held in a team's registers, dealt out cyclically.
//
// Each column is published, unscaled, in the result's own tile, and the rest is updated by it and the reciprocal of
// its pivot. Square roots stay off that chain: all are taken together at the end, when the columns are scaled.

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

  T a[DOWN][ACROSS];
  UNROLL for (int i = 0; i < DOWN; ++i)
    UNROLL for (int c = 0; c < ACROSS; ++c)
      if (held(i, c)) a[i][c] = mine(i, c) ? load(i * ROWS + row, c * COLUMNS + column) : T{};
  team.sync();

  UNROLL for (int j = 0; j < ACROSS; ++j) {
#pragma unroll unrolled
    for (int owner = 0; owner < least(COLUMNS, N - j * COLUMNS); ++owner) {
      const int k = j * COLUMNS + owner;
      UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, j) && column == owner && mine(i, j)) l(i * ROWS + row, k) = a[i][j];
      team.sync();
      // Entries above the diagonal read as the end of an earlier column, and change only what is never stored.
      const R inverse = reciprocal(real_part(l(k, k)));
      T down[DOWN];
      UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, j)) down[i] = COLUMNS == 1 ? a[i][j] : l(row_at(i), k);
      UNROLL for (int i = 0; i < DOWN; ++i) if (held(i, j) && DOWN <= ACROSS) down[i] = down[i] * inverse;
      UNROLL for (int c = j; c < ACROSS; ++c) {
        const T entry = conjugate(l(column_at(c), k)), across = DOWN <= ACROSS ? entry : entry * inverse;
        UNROLL for (int i = 0; i < DOWN; ++i)
          if (held(i, c) && (c > j || column > owner)) a[i][c] = minus_product(a[i][c], down[i], across);
      }
    }
  }

  R* const scale = (R*)scratch;
  for (int k = team.lane; k < N; k += team.size) scale[k] = reciprocal_root(real_part(l(k, k)));
  int code = first_failure<N>(team, [&](int k) { return real_part(l(k, k)) > 0 && is_finite(real_part(l(k, k))) ? 0 : k + 1; });
  if (code && !is_finite(real_part(l(code - 1, code - 1)))) code = NOT_FINITE;
  team.sync();
  UNROLL for (int c = 0; c < ACROSS; ++c) {
    const R factor = code ? not_a_number<R>() : scale[column_at(c)];
    UNROLL for (int i = 0; i < DOWN; ++i) {
      if (!held(i, c) || !mine(i, c)) continue;
      const bool on_diagonal = is_complex<T> && i * ROWS < (c + 1) * COLUMNS && row_at(i) == column_at(c);
      l(i * ROWS + row, c * COLUMNS + column) = (on_diagonal ? from_real<T>(real_part(a[i][c])) : a[i][c]) * factor;
    }
  }
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;
}
