// Householder QR on chip, with the matrix in registers.
//
// ROWS neighbouring lanes share a column, and the rest of the team divides the columns. A step's reflector is
// broadcast through the tile of Q, where it stays until Q is formed. Pivoting moves no column: each knows its place.

template <class T, int M, int N, bool PIVOTING, bool FULL, int ROWS, int COLUMNS, class Team, class A, class Q, class Upper, class Columns, class Info>
DEVICE void qr(Team team, char* scratch, A a, Q q, Upper r, Columns columns, Info info) {
  using R = Real<T>;
  constexpr int STEPS = least(M, N), HEIGHT = ceil_div(M, ROWS), HELD = ceil_div(N, COLUMNS);
  static_assert(ROWS <= Team::warp && ROWS * COLUMNS == Team::size, "a column stays within a warp");
  const int row = team.lane % ROWS, column = team.lane / ROWS;
  using Folds = Folder<Team::size, ROWS>;
  Folds folder{scratch};
  T* const factors = (T*)(scratch + (PIVOTING && Team::size > 32 ? 2 * Folds::HALF_BYTES : 0));
  auto reflectors = [&](int i, int k) -> T& {
    if constexpr (is_used<Q>) return q(i, k);
    else return factors[STEPS + k % 2 * M + i];
  };

  T x[HELD][HEIGHT];
  ColumnScale<R> scale[HELD];
  int place[HELD];
  bool failed = false;
  UNROLL for (int c = 0; c < HELD; ++c) {
    place[c] = column + c * COLUMNS;
    unsigned bits = 0;
    UNROLL for (int l = 0; l < HEIGHT; ++l) {
      x[c][l] = row + l * ROWS < M && place[c] < N ? a(row + l * ROWS, place[c]) : T{};
      bits = greatest(bits, exponent_bits(x[c][l]));
    }
    scale[c] = {max_lanes<ROWS>(bits)};
    // A column that is not finite becomes zeros, so that pivoting still finds an order.
    const bool finite = scale[c].finite();
    if (!finite) failed = true, scale[c] = {0};
    UNROLL for (int l = 0; l < HEIGHT; ++l) x[c][l] = finite ? scale[c].scaled(x[c][l]) : T{};
  }
  team.sync();  // the results may lie over A

  // Applies reflector k, whose first row is in registers `top`, to the columns from registers `first` on that are placed `after` this.
  auto reflect = [&](int top, int k, T factor, int first, int after) {
    T u[HEIGHT];
    UNROLL for (int l = top; l < HEIGHT; ++l) {
      const int i = row + l * ROWS;
      u[l] = (l > top || i >= k) && i < M ? reflectors(i, k) : T{};
    }
    UNROLL for (int c = first; c < HELD; ++c) {
      const T product = sum_lanes<ROWS>(inner_product(u, x[c], top, HEIGHT)), multiple = after < 0 || place[c] > after ? product * factor : T{};
      UNROLL for (int l = top; l < HEIGHT; ++l) x[c][l] = minus_product(x[c][l], u[l], multiple);
    }
  };

  UNROLL for (int top = 0; top < ceil_div(STEPS, ROWS); ++top) {
    // Without pivoting, the registers that hold the finished columns and this step's are known.
    const int first = PIVOTING ? 0 : top * ROWS / COLUMNS, last = PIVOTING ? HELD : least(HELD, ceil_div((top + 1) * ROWS, COLUMNS));
    ROLLED for (int k = top * ROWS; k < least((top + 1) * ROWS, STEPS); ++k) {
      T head{};
      R rest = 0, size = -1;
      int candidate = N;
      UNROLL for (int c = first; c < last; ++c) {
        R sum = row > k % ROWS ? norm_squared(x[c][top]) : 0;
        UNROLL for (int l = top + 1; l < HEIGHT; ++l) sum = plus_real_product(sum, x[c][l], x[c][l]);
        sum = sum_lanes<ROWS>(sum);
        const T entry = shuffle<ROWS>(x[c][top], k % ROWS);
        const R norm = PIVOTING ? scale[c].unscaled(sqrt(sum + norm_squared(entry))) : 0;
        const bool better = place[c] >= k && place[c] < N && (norm > size || (norm == size && place[c] < candidate));
        if (PIVOTING ? better : place[c] == k) head = entry, rest = sum, size = norm, candidate = place[c];
      }
      if constexpr (PIVOTING) {
        const int pivot = folder.template largest<ROWS, COLUMNS>(size, candidate);
        UNROLL for (int c = 0; c < HELD; ++c) place[c] = place[c] == pivot ? k : place[c] == k ? pivot : place[c];
      }
      const Reflector<T> reflector = reflector_of(head, rest);
      UNROLL for (int c = first; c < last; ++c) if (place[c] == k) {
        UNROLL for (int l = top; l < HEIGHT; ++l) {
          const int i = row + l * ROWS;
          if (i < M) reflectors(i, k) = l == top && i == k ? reflector.head : x[c][l];
        }
        if (row == k % ROWS) factors[k] = reflector.factor, x[c][top] = from_real<T>(reflector.diagonal);
      }
      team.sync();
      reflect(top, k, conjugate(factors[k]), first, k);
    }
  }

  UNROLL for (int c = 0; c < HELD; ++c) UNROLL for (int l = 0; l < ceil_div(STEPS, ROWS); ++l) {
    x[c][l] = row + l * ROWS <= place[c] ? scale[c].unscaled(x[c][l]) : T{};
    failed |= !is_finite(x[c][l]);
  }
  failed = team.any(failed);
  if constexpr (is_used<Info>) if (team.lane == 0) info() = failed ? NOT_FINITE : 0;
  UNROLL for (int c = 0; c < HELD; ++c) if (place[c] < N) {
    if constexpr (is_used<Columns>) if (row == 0) columns(place[c]) = column + c * COLUMNS;
    if constexpr (is_used<Upper>) UNROLL for (int l = 0; l < ceil_div(STEPS, ROWS); ++l) {
      if (row + l * ROWS < STEPS) r(row + l * ROWS, place[c]) = failed ? not_a_number<T>() : x[c][l];
    }
  }

  if constexpr (is_used<Q>) {
    // The reflectors lie in the leftmost band of columns, which is therefore formed last.
    constexpr int WIDTH = FULL ? M : STEPS, BAND = HELD * COLUMNS;
    ROLLED for (int left = (WIDTH - 1) / BAND * BAND; left >= 0; left -= BAND) {
      UNROLL for (int c = 0; c < HELD; ++c) UNROLL for (int l = 0; l < HEIGHT; ++l) {
        x[c][l] = from_real<T>(row + l * ROWS == left + column + c * COLUMNS);
      }
      UNROLL for (int top = ceil_div(STEPS, ROWS) - 1; top >= 0; --top) {
        ROLLED for (int k = least((top + 1) * ROWS, STEPS) - 1; k >= top * ROWS; --k) {
          reflect(top, k, factors[k], WIDTH > BAND ? 0 : top * ROWS / COLUMNS, -1);
        }
      }
      team.sync();
      UNROLL for (int c = 0; c < HELD; ++c) UNROLL for (int l = 0; l < HEIGHT; ++l) {
        const int i = row + l * ROWS, j = left + column + c * COLUMNS;
        if (i < M && j < WIDTH) q(i, j) = failed ? not_a_number<T>() : x[c][l];
      }
    }
  }
}
