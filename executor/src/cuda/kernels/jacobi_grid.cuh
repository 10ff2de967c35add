// The SVD and the Hermitian eigensolver by a squad of blocks, for any size: Jacobi's method on bands of columns.
//
// Bands of WIDTH columns meet in a round-robin tournament. A block takes two of them, into shared memory if they are
// STAGED, and rotates each column of one against each of the other, with a group of threads for each pair. In a
// sweep's first round it also rotates within the bands.
//
// The SVD first factors A P = Q R and works on Rᴴ, which is square however tall A is, and needs about as few sweeps
// when A is ill-conditioned as when it is not.

// The two players of a match in a round of a tournament among an even number.
struct Match { int first, second; };
DEVICE Match round_robin(int players, int round, int match) {
  const int circle = players - 1;
  return {(round + match) % circle, match ? (round + circle - match) % circle : circle};
}

template <class T, int N, bool HERMITIAN, bool WITH_V, int WIDTH, int STAGED, class Squad> struct BandJacobi {
  using R = Real<T>;
  using Rule = Jacobi<T, N, N, HERMITIAN>;
  static constexpr int HEIGHT = WITH_V ? 2 * N : N, LEFT = HERMITIAN ? N : 0, BANDS = 2 * ceil_div(N, 2 * WIDTH);
  static constexpr int LANES = Squad::threads >> ceil_log2(WIDTH);

  struct Work {
    T columns[N][HEIGHT];  // B above V
    R weights[N], v_squared[N], values[N];
    int order[N];
    unsigned block_bits[Squad::blocks];
  };
  Squad& squad;
  Work& work;
  T* staged;

  template <class A> DEVICE typename Rule::Scale load(A a) {
    unsigned bits = 0;
    squad.each_entry(N, N, [&](int j, int i) {
      bits = greatest(bits, exponent_bits(work.columns[j][i] = Rule::entry(a, i, j)));
      if constexpr (WITH_V) work.columns[j][N + i] = from_real<T>(i == j);
    });
    bits = squad.folder.template most<1, Squad::threads>(bits);
    if (threadIdx.x == 0) work.block_bits[squad.block()] = bits;
    squad.sync();
    for (int block = 0; block < Squad::blocks; ++block) bits = greatest(bits, work.block_bits[block]);
    const typename Rule::Scale scale{bits};
    squad.each_entry(N, N, [&](int j, int i) { work.columns[j][i] = scale.scaled(work.columns[j][i]); });
    squad.sync();
    return scale;
  }

  // Records each column's weight and ‖v‖², and seeds those that have vanished. Returns whether this thread did.
  DEVICE bool measure(int sweep) {
    bool seeded = false;
    squad.template each_task<32>(N, [&](int j, bool live, int) {
      if (!live) return;
      T* x = work.columns[j];
      Complex<R> sums{};
      for (int i = threadIdx.x % 32; i < N; i += 32) {
        sums.re = plus_real_product(sums.re, x[LEFT + i], x[i]);
        if constexpr (WITH_V) sums.im += norm_squared(x[N + i]);
      }
      sums = sum_lanes<32>(sums);
      if (threadIdx.x % 32 == 0) work.weights[j] = sums.re, work.v_squared[j] = WITH_V ? sums.im : 1;
      if (!HERMITIAN && sums.re < Rule::VANISHED) {
        for (int i = threadIdx.x % 32; i < N; i += 32) x[i] = Rule::seed(i, j, sweep);
        seeded = true;
      }
    });
    return seeded;
  }

  DEVICE void rotate(T* x, T* y, bool live, Sweep& met) {
    const int start = live ? threadIdx.x % LANES : HEIGHT;
    Complex<R> weights{};
    T coupling{};
    _Pragma("unroll 4") for (int i = start; i < N; i += LANES) {
      weights = {plus_real_product(weights.re, x[LEFT + i], x[i]), plus_real_product(weights.im, y[LEFT + i], y[i])};
      coupling = plus_product(coupling, conjugate(x[LEFT + i]), y[i]);
      if constexpr (HERMITIAN) coupling = plus_product(coupling, conjugate(x[i]), y[LEFT + i]);
    }
    weights = squad.folder.template sum<1, LANES>(weights);
    coupling = squad.folder.template sum<1, LANES>(coupling);
    if constexpr (HERMITIAN) {
      coupling = coupling * R(0.5);
    } else {
      // At these sizes, the square of a seed's weight can be too small for a float.
      const Scaling<R, 58> scale{exponent_bits(weights)};
      weights = scale.scaled(weights), coupling = scale.scaled(coupling);
    }
    const Rotation<R> rotation = Rule::rotation(weights.re, weights.im, norm_squared(coupling), live, met);
    if (rotation.slope != 0) {
      const R cosine = sqrt(1 - rotation.sine_squared);
      const T sine = coupling * (rotation.slope * cosine);
      _Pragma("unroll 4") for (int i = start; i < HEIGHT; i += LANES) {
        const T p = x[i], q = y[i];
        x[i] = minus_product(p * cosine, conjugate(sine), q);
        y[i] = plus_product(q * cosine, sine, p);
      }
    }
    __syncthreads();
  }

  // Plays one match between bands.
  DEVICE void play(Match bands, bool within, Sweep& met) {
    auto copy = [&](bool back) {
      if constexpr (STAGED) UNROLL for (int side = 0; side < 2; ++side) {
        const int first = (side ? bands.second : bands.first) * WIDTH, count = least(WIDTH, N - first) * HEIGHT;
        T *near = staged + side * WIDTH * HEIGHT, *far = (T*)work.columns + i64(first) * HEIGHT;
        // Loads go ahead of stores by hand, since the compiler must assume that the two overlap.
        constexpr int AHEAD = 64 / sizeof(T);
        for (int at = threadIdx.x; at < count; at += AHEAD * Squad::threads) {
          T held[AHEAD];
          UNROLL for (int l = 0; l < AHEAD; ++l) if (const int i = at + l * Squad::threads; i < count) held[l] = back ? near[i] : far[i];
          UNROLL for (int l = 0; l < AHEAD; ++l) if (const int i = at + l * Squad::threads; i < count) (back ? far[i] : near[i]) = held[l];
        }
      }
      __syncthreads();
    };
    auto column_of = [&](int slot) { return slot < WIDTH ? bands.first * WIDTH + slot : bands.second * WIDTH + slot - WIDTH; };
    auto address = [&](int slot) { return STAGED ? staged + slot * HEIGHT : work.columns[least(column_of(slot), N - 1)]; };
    const int group = threadIdx.x / LANES, pair = least(group, WIDTH - 1);
    copy(false);
    ROLLED for (int step = 0; step < (within ? 2 * WIDTH - 1 : WIDTH); ++step) {
      const Match slots = within ? round_robin(2 * WIDTH, step, pair) : Match{pair, WIDTH + (pair + step) % WIDTH};
      const bool live = group < WIDTH && greatest(column_of(slots.first), column_of(slots.second)) < N;
      rotate(address(slots.first), address(slots.second), live, met);
    }
    copy(true);
  }

  // Diagonalizes A, and sorts its values. Returns `info`.
  template <class A> DEVICE int solve(A a) {
    const typename Rule::Scale scale = load(a);
    if (!scale.finite()) return NOT_FINITE;
    bool unsettled = true, seeded = false;
    ROLLED for (int sweep = 0;; ++sweep) {
      if (squad.any(measure(sweep))) unsettled = seeded = true;
      if (!unsettled) break;
      if (sweep == Rule::MAX_SWEEPS) return NO_CONVERGENCE;
      Sweep met{};
      ROLLED for (int round = 0; round < BANDS - 1; ++round) {
        if (round) squad.sync();
        ROLLED for (int match = squad.block(); match < BANDS / 2; match += Squad::blocks) play(round_robin(BANDS, round, match), round == 0, met);
      }
      unsettled = squad.any(met.coupled) && squad.any(met.large);
    }
    bool overflowed = false;
    squad.each_entry(1, N, [&](int, int j) {
      overflowed |= !is_finite(work.values[j] = scale.unscaled(Rule::value(work.weights[j], work.v_squared[j], seeded)));
    });
    if (squad.any(overflowed)) return NOT_FINITE;
    squad.each_entry(1, N, [&](int, int j) {
      int place = 0;
      for (int i = 0; i < N; ++i) place += Rule::precedes(work.values[i], i, work.values[j], j);
      work.order[place] = j;
    });
    squad.sync();
    return 0;
  }

  // The sorted results: value k, and entries of B and V with their columns normalized.
  DEVICE R value(int k) const { return work.values[work.order[k]]; }
  DEVICE T b(int i, int k) const { return work.columns[work.order[k]][i] * reciprocal_root(work.weights[work.order[k]]); }
  DEVICE T v(int i, int k) const { return work.columns[work.order[k]][N + i] * reciprocal_root(work.v_squared[work.order[k]]); }
};

template <class T, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int WIDTH, int STAGED, class A, class Values, class Vectors, class Info>
DEVICE void eigh_grid(i64 items, char* shared, char* scratch, A a, Values values, Vectors vectors, Info info) {
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Solver = BandJacobi<T, N, true, true, WIDTH, STAGED, decltype(squad)>;
  Solver solver{squad, squad.template work<typename Solver::Work>(), (T*)(shared + squad.SHARED_BYTES)};
  squad.each_item(items, [&](i64 item) {
    const int failure = solver.solve([&](int i, int j) { return a(item, i, j); });
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = failure;
    if constexpr (is_used<Values>) squad.each_entry(1, N, [&](int, int k) { values(item, k) = failure ? not_a_number<Real<T>>() : solver.value(k); });
    if constexpr (is_used<Vectors>) squad.each_entry(N, N, [&](int i, int k) { vectors(item, i, k) = failure ? not_a_number<T>() : solver.v(i, k); });
  });
}

// With Rᴴ W = X Σ, A = (Q W) Σ (P X)ᴴ.
template <class T, int M, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int LANES, int HEIGHT, int WIDTH, int STAGED,
          class A, class U, class S, class V, class Info>
DEVICE void svd_grid(i64 items, char* shared, char* scratch, A a, U u, S s, V v, Info info) {
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Factors = Householder<T, M, N, N, true, LANES, HEIGHT, decltype(squad)>;
  using Solver = BandJacobi<T, N, false, is_used<U>, WIDTH, STAGED, decltype(squad)>;
  struct Work { typename Factors::Work factors; typename Solver::Work solver; };
  Work& work = squad.template work<Work>();
  Factors factors{squad, work.factors};
  Solver solver{squad, work.solver, (T*)(shared + squad.SHARED_BYTES)};
  squad.each_item(items, [&](i64 item) {
    const bool finite = factors.factor([&](int i, int j) { return a(item, i, j); });
    const int failure = finite ? solver.solve([&](int i, int j) { return conjugate(factors.upper(j, i)); }) : NOT_FINITE;
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = failure;
    if constexpr (is_used<S>) squad.each_entry(1, N, [&](int, int k) { s(item, k) = failure ? not_a_number<Real<T>>() : solver.value(k); });
    if constexpr (is_used<V>) squad.each_entry(N, N, [&](int i, int k) { v(item, work.factors.order[i], k) = failure ? not_a_number<T>() : solver.b(i, k); });
    if constexpr (is_used<U>) {
      squad.each_entry(M, N, [&](int i, int k) { u(item, i, k) = failure ? not_a_number<T>() : i < N ? solver.v(i, k) : T{}; });
      if (!failure) factors.multiply([&](int i, int k) -> T& { return u(item, i, k); }, false);
    }
  });
}
