// The SVD and the Hermitian eigensolver on chip, with every column of B and V in registers.
//
// Each of COLUMNS neighbouring lanes holds a pair of columns, and the rest of the team divides the rows. Pairs meet
// as in an odd-even transposition sort in which every comparison swaps: a step moves only one column of each pair,
// by one lane, and a sweep reverses the order. With COLUMNS = 1, a thread holds all the columns and none moves.
//
// Multiplying by the cosine would double the cost of a rotation, so each column keeps the product of its squared
// cosines, which is applied once a sweep.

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
  auto sum_rows = [&](R x) { return folder.template sum<COLUMNS, ROWS>(x); };

  T x[HELD][HEIGHT];  // B above V
  R weight[HELD], cosines[HELD];
  int sweep = 0;
  // Which column is at a position. From N on it is padding, which is zero and so never rotates.
  auto column_at = [&](int position) { return COLUMNS > 1 && sweep % 2 && position < 2 * PAIRS ? 2 * PAIRS - 1 - position : position; };

  unsigned bits = 0;
  UNROLL for (int l = 0; l < HEIGHT; ++l) UNROLL for (int c = 0; c < HELD; ++c) {
    const int i = row + (l < B_ROWS ? l : l - B_ROWS) * ROWS, j = pair * HELD + c;
    if (l < B_ROWS) {
      x[c][l] = i >= M || j >= N ? T{} : HERMITIAN ? hermitian_entry<T>(a, i, j) : a(i, j);
      bits = greatest(bits, exponent_bits(x[c][l]));
    } else {
      x[c][l] = from_real<T>(i == j && j < N);
    }
  }
  const typename Rule::Scale scale{folder.template most<1, Team::size>(bits)};
  UNROLL for (int l = 0; l < B_ROWS; ++l) UNROLL for (int c = 0; c < HELD; ++c) x[c][l] = scale.scaled(x[c][l]);
  team.sync();  // the results may lie over A

  // Teams of a warp sweep together. One that has finished only goes through the motions, so that no item's bits
  // depend on its neighbours.
  Sweep met{scale.finite(), true};
  bool seeded = false, wanted;
  auto rotate = [&](int p, int q, bool meet) {
    T coupling = inner_product(x[p] + LEFT, x[q], 0, B_ROWS);
    // Rounding makes Vᴴ B a little unsymmetric, and no rotation could remove that part.
    if constexpr (HERMITIAN) coupling = (coupling + inner_product(x[p], x[q] + LEFT, 0, B_ROWS)) * R(0.5);
    coupling = folder.template sum<COLUMNS, ROWS>(coupling);
    const T of_p = coupling * cosines[p], of_q = coupling * cosines[q];
    const Rotation<R> rotation = Rule::rotation(weight[p], weight[q], real_part(conjugate(of_p) * of_q), wanted & meet, met);
    weight[p] -= rotation.transfer, weight[q] += rotation.transfer;
    cosines[p] -= cosines[p] * rotation.sine_squared, cosines[q] -= cosines[q] * rotation.sine_squared;
    const T into_p = conjugate(of_q) * -rotation.slope, into_q = of_p * rotation.slope;
    UNROLL for (int l = 0; l < HEIGHT; ++l) {
      const T old = x[p][l];
      x[p][l] = plus_product(old, into_p, x[q][l]);
      x[q][l] = plus_product(x[q][l], into_q, old);
    }
  };
  auto fetch = [&](int c, int from) {
    weight[c] = shuffle<COLUMNS>(weight[c], from), cosines[c] = shuffle<COLUMNS>(cosines[c], from);
    UNROLL for (int l = 0; l < HEIGHT; ++l) x[c][l] = shuffle<COLUMNS>(x[c][l], from);
  };

  ROLLED for (;; ++sweep) {
    UNROLL for (int c = 0; c < HELD; ++c) {
      R sum = 0;
      UNROLL for (int l = 0; l < B_ROWS; ++l) sum = plus_real_product(sum, x[c][LEFT + l], x[c][l]);
      weight[c] = sum_rows(sum), cosines[c] = 1;
      const int j = column_at(pair * HELD + c);
      if (!HERMITIAN && weight[c] < Rule::VANISHED && j < N && scale.finite()) {
        UNROLL for (int l = 0; l < B_ROWS; ++l) x[c][l] = row + l * ROWS < M ? Rule::seed(row + l * ROWS, j, sweep) : T{};
        weight[c] = Rule::SEED * Rule::SEED;
        met = {true, true}, seeded = true;
      }
    }
    wanted = team.any(met.coupled) & team.any(met.large);
    if (sweep == Rule::MAX_SWEEPS || !team.crew_any(wanted)) break;
    met = {};
    if constexpr (COLUMNS == 1) {
      UNROLL for (int p = 0; p < N; ++p) UNROLL for (int q = p + 1; q < N; ++q) rotate(p, q, true);
    } else {
      const int next = pair < PAIRS ? (pair + 1) % PAIRS : pair, previous = pair < PAIRS ? (pair + PAIRS - 1) % PAIRS : pair;
      const bool last = pair == PAIRS - 1;
      ROLLED for (int step = 0; step < PAIRS; ++step) {
        // A swap is implied by which column moves next. In odd steps the last lane holds the two ends of the line,
        // which must stay as they are, so it swaps them back.
        rotate(0, 1, true);
        fetch(1, next);
        rotate(0, 1, !last);
        swap_if(last, weight[0], weight[1]), swap_if(last, cosines[0], cosines[1]);
        UNROLL for (int l = 0; l < HEIGHT; ++l) swap_if(last, x[0][l], x[1][l]);
        fetch(0, previous);
      }
    }
    UNROLL for (int c = 0; c < HELD; ++c) {
      const R cosine = wanted ? cosines[c] * quick_reciprocal_root(cosines[c]) : 1;
      UNROLL for (int l = 0; l < HEIGHT; ++l) x[c][l] = x[c][l] * cosine;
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
    auto normalizer = [&](R squared) { return failure ? not_a_number<R>() : reciprocal_root(squared); };
    const R u_factor = normalizer(weight[c]), v_factor = normalizer(v_squared[c]);
    if constexpr (is_used<S>) if (row == 0) s(k) = failure ? not_a_number<R>() : value[c];
    if constexpr (is_used<U>) UNROLL for (int l = 0; l < B_ROWS; ++l) if (row + l * ROWS < M) u(row + l * ROWS, k) = x[c][l] * u_factor;
    if constexpr (is_used<V>) UNROLL for (int l = 0; l < V_ROWS; ++l) if (row + l * ROWS < N) v(row + l * ROWS, k) = x[c][B_ROWS + l] * v_factor;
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
