// The SVD and the Hermitian eigensolver on chip, with every column of B and V in registers.
//
// Each of COLUMNS neighbouring lanes holds a pair of columns, and the rest of the team divides the rows. Pairs meet
// as in an odd-even transposition sort in which every comparison swaps: a step moves only one column of each pair,
// by one lane, and a sweep reverses the order. With COLUMNS = 1, a thread holds all the columns and none moves.

template <class T, int M, int N, int COLUMNS, bool HERMITIAN, class Team, class A, class U, class S, class V, class Info>
DEVICE void jacobi(Team team, char* scratch, A a, U u, S s, V v, Info info) {
  using R = Real<T>;
  using Rule = Jacobi<T, M, N, HERMITIAN>;
  constexpr int ROWS = Team::size / COLUMNS, PAIRS = ceil_div(N, 2), HELD = COLUMNS == 1 ? N : 2;
  constexpr int B_ROWS = ceil_div(M, ROWS), V_ROWS = HERMITIAN || is_used<V> ? ceil_div(N, ROWS) : 0, HEIGHT = B_ROWS + V_ROWS;
  constexpr int LEFT = HERMITIAN ? B_ROWS : 0;  // where the left factor of Bᴴ B or Vᴴ B starts
  static_assert(COLUMNS == 1 || (PAIRS <= COLUMNS && COLUMNS <= Team::warp), "each pair needs a lane of one warp");
  const int pair = team.lane % COLUMNS, row = team.lane / COLUMNS;
  Folder<Team::size, COLUMNS> folder{scratch};
  auto sum_rows = [&](auto x) { return folder.template sum<COLUMNS, ROWS>(x); };

  T x[HELD][HEIGHT];  // B above V
  R weight[HELD];
  int sweep = 0;
  // Which column is at a position. From N on it is padding, which is zero and so never rotates.
  auto column_at = [&](int position) { return COLUMNS > 1 && sweep % 2 && position < 2 * PAIRS ? 2 * PAIRS - 1 - position : position; };

  unsigned bits = 0;
  UNROLL for (int l = 0; l < HEIGHT; ++l) UNROLL for (int c = 0; c < HELD; ++c) {
    const int i = row + (l < B_ROWS ? l : l - B_ROWS) * ROWS, j = pair * HELD + c;
    if (l < B_ROWS) {
      x[c][l] = i < M && j < N ? Rule::entry(a, i, j) : T{};
      bits = greatest(bits, exponent_bits(x[c][l]));
    } else {
      x[c][l] = from_real<T>(i == j && j < N);
    }
  }
  const typename Rule::Scale scale{folder.template most<1, Team::size>(bits)};
  UNROLL for (int l = 0; l < B_ROWS; ++l) UNROLL for (int c = 0; c < HELD; ++c) x[c][l] = scale.scaled(x[c][l]);

  // Teams of a warp sweep together. One that has finished only goes through the motions, so that no item's bits
  // depend on its neighbours.
  bool unsettled = scale.finite(), seeded = false, wanted;
  auto rotate = [&](int p, int q, bool only_swap) {
    T coupling = inner_product(x[p] + LEFT, x[q], 0, B_ROWS);
    // Rounding makes Vᴴ B a little unsymmetric, and no rotation could remove that part.
    if constexpr (HERMITIAN) coupling = (coupling + inner_product(x[p], x[q] + LEFT, 0, B_ROWS)) * R(0.5);
    Rotation<T> rotation = Rule::rotation(weight[p], weight[q], sum_rows(coupling), wanted && !only_swap);
    const R p_weight = weight[p] - rotation.transfer, q_weight = weight[q] + rotation.transfer;
    weight[p] = only_swap ? q_weight : p_weight;
    weight[q] = only_swap ? p_weight : q_weight;
    if (only_swap) rotation = {0, from_real<T>(1), from_real<T>(1), 0, false};
    unsettled |= rotation.large;
    UNROLL for (int l = 0; l < HEIGHT; ++l) rotation.apply(x[p][l], x[q][l]);
  };
  auto fetch = [&](int c, int from) {
    weight[c] = shuffle<COLUMNS>(weight[c], from);
    UNROLL for (int l = 0; l < HEIGHT; ++l) x[c][l] = shuffle<COLUMNS>(x[c][l], from);
  };

  ROLLED for (;; ++sweep) {
    UNROLL for (int c = 0; c < HELD; ++c) {
      R sum = 0;
      UNROLL for (int l = 0; l < B_ROWS; ++l) sum = plus_real_product(sum, x[c][LEFT + l], x[c][l]);
      weight[c] = sum_rows(sum);
      const int j = column_at(pair * HELD + c);
      if (!HERMITIAN && weight[c] < Rule::VANISHED && j < N && scale.finite()) {
        UNROLL for (int l = 0; l < B_ROWS; ++l) x[c][l] = row + l * ROWS < M ? Rule::seed(row + l * ROWS, j, sweep) : T{};
        weight[c] = Rule::SEED * Rule::SEED;
        unsettled = seeded = true;
      }
    }
    wanted = team.any(unsettled);
    if (sweep == Rule::MAX_SWEEPS || !team.crew_any(wanted)) break;
    unsettled = false;
    if constexpr (COLUMNS == 1) {
      UNROLL for (int p = 0; p < N; ++p) UNROLL for (int q = p + 1; q < N; ++q) rotate(p, q, false);
    } else {
      const int next = pair < PAIRS ? (pair + 1) % PAIRS : pair, previous = pair < PAIRS ? (pair + PAIRS - 1) % PAIRS : pair;
      ROLLED for (int step = 0; step < PAIRS; ++step) {
        // A swap is implied by which column moves next. In odd steps the last lane holds the two ends of the line,
        // which must stay as they are, so it swaps them back.
        rotate(0, 1, false);
        fetch(1, next);
        rotate(0, 1, pair == PAIRS - 1);
        fetch(0, previous);
      }
    }
  }

  R value[HELD], v_squared[HELD];
  bool overflowed = !scale.finite();
  seeded = !HERMITIAN && team.any(seeded);
  UNROLL for (int c = 0; c < HELD; ++c) {
    R sum = 0;
    UNROLL for (int l = B_ROWS; l < HEIGHT; ++l) sum = plus_real_product(sum, x[c][l], x[c][l]);
    v_squared[c] = V_ROWS ? sum_rows(sum) : 1;
    value[c] = scale.unscaled(Rule::value(weight[c], v_squared[c], seeded));
    overflowed |= column_at(pair * HELD + c) < N && !is_finite(value[c]);
  }
  const int failure = team.any(overflowed) ? NOT_FINITE : wanted ? NO_CONVERGENCE : 0;
  if constexpr (is_used<Info>) if (team.lane == 0) info() = failure;

  int place[HELD] = {};
  ROLLED for (int other = 0; other < (COLUMNS == 1 ? 1 : PAIRS); ++other) UNROLL for (int d = 0; d < HELD; ++d) {
    const R other_value = shuffle<COLUMNS>(value[d], other);
    const int i = column_at(other * HELD + d);
    UNROLL for (int c = 0; c < HELD; ++c) place[c] += i < N && Rule::precedes(other_value, i, value[c], column_at(pair * HELD + c));
  }
  UNROLL for (int c = 0; c < HELD; ++c) {
    const int j = column_at(pair * HELD + c), k = failure ? j : place[c];
    if (j >= N) continue;
    auto write = [&](auto result, int first, int last, int rows, R squared) {
      const R factor = failure ? not_a_number<R>() : normal_reciprocal_root(squared);
      UNROLL for (int l = first; l < last; ++l) if (const int i = row + (l - first) * ROWS; i < rows) result(i, k) = x[c][l] * factor;
    };
    if constexpr (is_used<S>) if (row == 0) s(k) = failure ? not_a_number<R>() : value[c];
    if constexpr (is_used<U>) write(u, 0, B_ROWS, M, weight[c]);
    if constexpr (is_used<V>) write(v, B_ROWS, HEIGHT, N, v_squared[c]);
  }
}

template <class T, int M, int N, int ROWS, int COLUMNS, class Team, class A, class U, class S, class V, class Info>
DEVICE void svd(Team team, char* scratch, A a, U u, S s, V v, Info info) {
  jacobi<T, M, N, COLUMNS, false>(team, scratch, a, u, s, v, info);
}

template <class T, int N, int ROWS, int COLUMNS, class Team, class A, class Values, class Vectors, class Info>
DEVICE void eigh(Team team, char* scratch, A a, Values values, Vectors vectors, Info info) {
  jacobi<T, N, N, COLUMNS, true>(team, scratch, a, Unused{}, values, vectors, info);
}
