// Triangular solves by substitution. An upper triangle is a lower one with its rows and columns reversed.

// Takes the STRIDE unknowns that lanes `owner` onwards hold in their slot j out of every later row. Each lane solves
// for all of them, which is more work than one at a time, but waits for one shuffle.
template <int STRIDE, int N, int ROWS, bool UNIT, class T, int DOWN, int SIDES, class A>
DEVICE void eliminate_unknowns(int j, int owner, int row, A a, const T (&scale)[DOWN], T (&x)[DOWN][SIDES]) {
  const int k = j * ROWS + owner;
  T solved[STRIDE][SIDES];
  UNROLL for (int q = 0; q < STRIDE; ++q) {
    UNROLL for (int s = 0; s < SIDES; ++s) {
      T rest = shuffle<ROWS>(UNIT || q > 0 ? x[j][s] : x[j][s] * scale[j], owner + q);
      UNROLL for (int earlier = 0; earlier < q; ++earlier) rest = minus_product(rest, a(k + q, k + earlier), solved[earlier][s]);
      solved[q][s] = UNIT || q == 0 ? rest : rest * shuffle<ROWS>(scale[j], owner + q);
    }
  }
  UNROLL for (int q = 0; q < STRIDE; ++q) {
    UNROLL for (int i = j; i < DOWN; ++i) {
      const T entry = a((i + 1) * ROWS <= N ? i * ROWS + row : least(i * ROWS + row, N - 1), k + q);
      UNROLL for (int s = 0; s < SIDES; ++s) if (i > j || row > owner + q) x[i][s] = minus_product(x[i][s], entry, solved[q][s]);
    }
  }
}

// Solves for the right-hand sides in `x`, whose N rows are dealt out cyclically over ROWS neighbouring lanes.
// `scale` has the reciprocals of this lane's part of the diagonal. A warp is HURRIED if others wait for it,
// or there are none to run while it waits.
template <int N, int ROWS, bool UNIT, bool HURRIED, class T, int DOWN, int SIDES, class A>
DEVICE void substitute(int lane, A a, const T (&scale)[DOWN], T (&x)[DOWN][SIDES]) {
  constexpr int STRIDE = !HURRIED || ROWS < 16 ? 1 : DOWN <= 2 ? 4 : 2;
  constexpr int unrolled = (SIDES == 1 && N * DOWN <= 1024) || ROWS * DOWN * SIDES <= 32 ? ROWS : least(ROWS, 4);
  UNROLL for (int j = 0; j < DOWN; ++j) {
    // Or the comparisons with `row` would all be kept for the next slot, which costs more than repeating them.
    const int row = opaque(lane) % unsigned(ROWS);
    const int owners = least(ROWS, N - j * ROWS), grouped = STRIDE > 1 ? owners / STRIDE * STRIDE : 0;
#pragma unroll unrolled
    for (int owner = 0; owner < grouped; owner += STRIDE) eliminate_unknowns<STRIDE, N, ROWS, UNIT>(j, owner, row, a, scale, x);
#pragma unroll unrolled
    for (int owner = grouped; owner < least(owners, N - 1 - j * ROWS); ++owner) eliminate_unknowns<1, N, ROWS, UNIT>(j, owner, row, a, scale, x);
  }
  UNROLL for (int i = 0; i < DOWN; ++i) UNROLL for (int s = 0; s < SIDES; ++s) if (!UNIT) x[i][s] = x[i][s] * scale[i];
}

// The team's COLUMNS groups of ROWS lanes share out the K right-hand sides.
template <class T, int N, int K, bool UPPER, bool UNIT, int ROWS, int COLUMNS, bool HURRIED, class A, class B, class X, class Info>
DEVICE void solve(Team<ROWS * COLUMNS> team, char*, A a, B b, X x, Info info) {
  constexpr int DOWN = ceil_div(N, ROWS), SIDES = least(ceil_div(K, COLUMNS), greatest<int>(256 / sizeof(T) / DOWN, 1));
  const int row = team.lane % ROWS, column = team.lane / ROWS;
  if (team.warp_number() * 32 / ROWS >= K) return;
  auto flip = [](int i) { return UPPER ? N - 1 - i : i; };
  auto row_at = [&](int i) { return flip((i + 1) * ROWS <= N ? i * ROWS + row : least(i * ROWS + row, N - 1)); };

  T scale[DOWN];
  int code = 0;
  if constexpr (!UNIT) {
    unsigned worst = 0;
    UNROLL for (int i = 0; i < DOWN; ++i) {
      const T pivot = a(row_at(i), row_at(i));
      scale[i] = reciprocal(pivot);
      worst = greatest(worst, severity(classify_pivot(row_at(i), pivot, scale[i])));
    }
    code = info_of_severity(max_lanes<ROWS>(worst));
    UNROLL for (int i = 0; i < DOWN; ++i) if (code) scale[i] = not_a_number<T>();
  }
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;

  if constexpr (is_used<X>) {
    ROLLED for (int first = 0; first < K; first += SIDES * COLUMNS) {
      T sides[DOWN][SIDES];
      UNROLL for (int i = 0; i < DOWN; ++i)
        UNROLL for (int s = 0; s < SIDES; ++s) sides[i][s] = b(row_at(i), least(first + s * COLUMNS + column, K - 1));
      substitute<N, ROWS, UNIT, (HURRIED && K == 1)>(row, [&](int i, int j) { return a(flip(i), flip(j)); }, scale, sides);
      UNROLL for (int i = 0; i < DOWN; ++i)
        UNROLL for (int s = 0; s < SIDES; ++s)
          if (i * ROWS + row < N && first + s * COLUMNS + column < K) x(row_at(i), first + s * COLUMNS + column) = sides[i][s];
    }
  }
}
