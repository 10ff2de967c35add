// The SVD and the Hermitian eigensolver by a squad of blocks, for any size: Jacobi's method on bands of columns.
//
// Bands of WIDTH columns meet in a round-robin tournament. A match forms the weights and couplings of its columns
// afresh, rotates that small matrix as if it were the columns, and then applies all its rotations as one product.
// Each column of one band meets each of the other, and in a sweep's first round those of its own band too. When
// there are blocks to spare, PARTS of them share a match's rows.
//
// The SVD first factors A P = Q R and works on Rᴴ, which is square however tall A is, and needs about as few sweeps
// when A is ill-conditioned as when it is not.

// The two players of a match in a round of a tournament among an even number.
struct Match { int first, second; };
DEVICE Match round_robin(int players, int round, int match) {
  const int circle = players - 1;
  return {(round + match) % circle, match ? (round + circle - match) % circle : circle};
}

template <class T, int N, bool HERMITIAN, bool WITH_V, int PARTS, class Squad> struct BandJacobi {
  using R = Real<T>;
  using Rule = Jacobi<T, N, N, HERMITIAN>;
  static constexpr int WIDTH = 16, SLOTS = 2 * WIDTH, MATCHES = ceil_div(N, SLOTS), TILE_ROWS = 64;
  static constexpr int HEIGHT = WITH_V ? 2 * N : N, LEFT = HERMITIAN ? N : 0;
  static_assert(Squad::threads == WIDTH * WIDTH, "a thread has 2 × 2 entries of a match's matrix");
  static_assert(PARTS == 1 || MATCHES * PARTS <= Squad::blocks, "the parts of a match wait for each other");

  struct Work {
    T columns[N][HEIGHT];  // B above V
    T shares[PARTS > 1 ? MATCHES * PARTS : 1][4][Squad::threads];
    R weights[N], v_squared[N], values[N];
    int order[N];
    unsigned block_bits[Squad::blocks];
  };
  union alignas(16) Shared {
    T tiles[1 + HERMITIAN][SLOTS][TILE_ROWS + 16 / sizeof(T)];
    // `change` is the product of the rotations less the identity, so that small ones add small errors.
    struct { T couplings[2][SLOTS][SLOTS], change[SLOTS][SLOTS]; };
  };
  Squad& squad;
  Work& work;
  Shared& shared;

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

  // The column in one of a match's slots. From N on it is padding.
  static DEVICE int column_of(Match bands, int slot) { return (slot < WIDTH ? bands.first : bands.second) * WIDTH + slot % WIDTH; }

  // Adds to this thread's entries of Bᴴ B or Vᴴ B the terms of one part of the rows.
  DEVICE void couple(Match bands, int part, T (&sums)[4]) {
    constexpr int ROWS = ceil_div(N, PARTS), AT_ONCE = Squad::threads / TILE_ROWS;
    const int row = threadIdx.x % TILE_ROWS, slot = threadIdx.x / TILE_ROWS, end = least(N, (part + 1) * ROWS);
    T next[1 + HERMITIAN][SLOTS / AT_ONCE];
    auto fetch = [&](int top) {
      UNROLL for (int side = 0; side <= HERMITIAN; ++side) UNROLL for (int l = 0; l < SLOTS / AT_ONCE; ++l) {
        const int j = column_of(bands, slot + l * AT_ONCE);
        next[side][l] = j < N && top + row < end ? work.columns[j][side * LEFT + top + row] : T{};
      }
    };
    fetch(part * ROWS);
    ROLLED for (int top = part * ROWS; top < end; top += TILE_ROWS) {
      __syncthreads();
      UNROLL for (int side = 0; side <= HERMITIAN; ++side) UNROLL for (int l = 0; l < SLOTS / AT_ONCE; ++l) {
        shared.tiles[side][slot + l * AT_ONCE][row] = next[side][l];
      }
      __syncthreads();
      fetch(top + TILE_ROWS);
      T terms[4] = {};
      ROLLED for (int first = 0; first < least(TILE_ROWS, end - top); first += 8) UNROLL for (int i = 0; i < 8; ++i) UNROLL for (int e = 0; e < 4; ++e) {
        const T left = shared.tiles[HERMITIAN][threadIdx.x / WIDTH + e / 2 * WIDTH][first + i];
        terms[e] = plus_product(terms[e], conjugate(left), shared.tiles[0][threadIdx.x % WIDTH + e % 2 * WIDTH][first + i]);
      }
      UNROLL for (int e = 0; e < 4; ++e) sums[e] = sums[e] + terms[e];
    }
  }

  // Rotates a match's matrix from both sides, and leaves the rotations in `change`.
  DEVICE void rotate(const T (&sums)[4], bool within, Sweep& met) {
    const int down = threadIdx.x / WIDTH, across = threadIdx.x % WIDTH;
    __syncthreads();
    UNROLL for (int e = 0; e < 4; ++e) {
      const int i = down + e / 2 * WIDTH, j = across + e % 2 * WIDTH;
      shared.couplings[0][i][j] = sums[e], shared.change[i][j] = T{};
    }
    __syncthreads();
    constexpr int PLAYERS = least(SLOTS, N + N % 2);
    ROLLED for (int step = 0; step < (within ? PLAYERS - 1 : WIDTH); ++step) {
      auto pair = [&](int k) {
        return !within ? Match{k, WIDTH + (k + step) % WIDTH} : 2 * k < PLAYERS ? round_robin(PLAYERS, step, k) : Match{2 * k, 2 * k + 1};
      };
      const auto [p, q] = pair(across);
      const auto& old = shared.couplings[step % 2];
      Complex<R> weights{real_part(old[p][p]), real_part(old[q][q])};
      // Rounding makes Vᴴ B a little unsymmetric, and no rotation could remove that part.
      T coupling = (old[p][q] + conjugate(old[q][p])) * R(0.5);
      if constexpr (!HERMITIAN) {
        // At these sizes, the square of a seed's weight can be too small for a float.
        const Scaling<R, 58> scale{greatest(exponent_bits(weights), exponent_bits(coupling))};
        weights = scale.scaled(weights), coupling = scale.scaled(coupling);
      }
      const Rotation<R> rotation = Rule::rotation(weights.re, weights.im, norm_squared(coupling), true, met);
      const R rough = (1 - rotation.sine_squared) * quick_reciprocal_root(1 - rotation.sine_squared);
      const R versine = rotation.sine_squared * quick_reciprocal(1 + rough);
      const T sine = coupling * (rotation.slope * rough);

      auto turn = [](T& x, T& y, T sine, R versine) {
        const T x_change = plus_product(x * versine, conjugate(sine), y);
        y = y + plus_product(y * -versine, sine, x), x = x - x_change;
      };
      const auto [top, bottom] = pair(down);
      T block[2][2];
      UNROLL for (int e = 0; e < 2; ++e) {
        const int i = e ? bottom : top;
        turn(block[e][0] = old[i][p], block[e][1] = old[i][q], sine, versine);
        T x = shared.change[i][p], y = shared.change[i][q];
        turn(x, y, sine, versine);
        if (down == across) x = x - (e ? conjugate(sine) : from_real<T>(versine)), y = y + (e ? from_real<T>(-versine) : sine);
        shared.change[i][p] = x, shared.change[i][q] = y;
      }
      const T row_sine = conjugate(shuffle<WIDTH>(sine, down));
      const R row_versine = shuffle<WIDTH>(versine, down);
      UNROLL for (int e = 0; e < 2; ++e) {
        turn(block[0][e], block[1][e], row_sine, row_versine);
        shared.couplings[1 - step % 2][top][e ? q : p] = block[0][e], shared.couplings[1 - step % 2][bottom][e ? q : p] = block[1][e];
      }
      __syncthreads();
    }
  }

  // Applies `change` to one part of the rows, a thread to a row.
  DEVICE void apply(Match bands, int part) {
    constexpr int ROWS = ceil_div(HEIGHT, PARTS), AT_ONCE = sizeof(T) > 8 ? 2 : 4;
    ROLLED for (int i = part * ROWS + threadIdx.x; i < least(HEIGHT, (part + 1) * ROWS); i += Squad::threads) {
      auto entry = [&](int slot) { return column_of(bands, slot) < N ? work.columns[column_of(bands, slot)][i] : T{}; };
      T x[SLOTS];
      UNROLL for (int slot = 0; slot < SLOTS; ++slot) x[slot] = entry(slot);
      ROLLED for (int first = 0; first < least(SLOTS, N); first += AT_ONCE) {
        T old[AT_ONCE], sums[AT_ONCE] = {};
        UNROLL for (int e = 0; e < AT_ONCE; ++e) old[e] = entry(first + e);
        UNROLL for (int slot = 0; slot < least(SLOTS, N); ++slot) UNROLL for (int e = 0; e < AT_ONCE; ++e) {
          sums[e] = plus_product(sums[e], x[slot], shared.change[slot][first + e]);
        }
        UNROLL for (int e = 0; e < AT_ONCE; ++e) if (const int j = column_of(bands, first + e); j < N) work.columns[j][i] = old[e] + sums[e];
      }
    }
  }

  DEVICE void play(int round, Sweep& met) {
    ROLLED for (int first = 0; first < MATCHES * PARTS; first += Squad::blocks) {
      const int task = first + squad.block(), match = task / PARTS, part = task % PARTS;
      const Match bands = round_robin(2 * MATCHES, round, match);
      T sums[4] = {};
      if (match < MATCHES) couple(bands, part, sums);
      if constexpr (PARTS > 1) {
        if (match < MATCHES) UNROLL for (int e = 0; e < 4; ++e) work.shares[task][e][threadIdx.x] = sums[e], sums[e] = T{};
        squad.sync();
        if (match < MATCHES) for (int other = 0; other < PARTS; ++other) UNROLL for (int e = 0; e < 4; ++e) {
          sums[e] = sums[e] + work.shares[match * PARTS + other][e][threadIdx.x];
        }
      }
      if (match < MATCHES) rotate(sums, round == 0, met), apply(bands, part);
    }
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
      ROLLED for (int round = 0; round < 2 * MATCHES - 1; ++round) {
        if (round) squad.sync();
        play(round, met);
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
      _Pragma("unroll 8") for (int i = 0; i < N; ++i) place += Rule::precedes(work.values[i], i, work.values[j], j);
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

template <class T, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int PARTS, class A, class Values, class Vectors, class Info>
DEVICE void eigh_grid(i64 items, char* shared, char* scratch, A a, Values values, Vectors vectors, Info info) {
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Solver = BandJacobi<T, N, true, true, PARTS, decltype(squad)>;
  Solver solver{squad, squad.template work<typename Solver::Work>(), *(typename Solver::Shared*)(shared + squad.SHARED_BYTES)};
  squad.each_item(items, [&](i64 item) {
    const int failure = solver.solve([&](int i, int j) { return a(item, i, j); });
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = failure;
    if constexpr (is_used<Values>) squad.each_entry(1, N, [&](int, int k) { values(item, k) = failure ? not_a_number<Real<T>>() : solver.value(k); });
    if constexpr (is_used<Vectors>) squad.each_entry(N, N, [&](int i, int k) { vectors(item, i, k) = failure ? not_a_number<T>() : solver.v(i, k); });
  });
}

// With Rᴴ W = X Σ, A = (Q W) Σ (P X)ᴴ.
template <class T, int M, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int LANES, int HEIGHT, int PARTS,
          class A, class U, class S, class V, class Info>
DEVICE void svd_grid(i64 items, char* shared, char* scratch, A a, U u, S s, V v, Info info) {
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Factors = Householder<T, M, N, N, true, LANES, HEIGHT, decltype(squad)>;
  using Solver = BandJacobi<T, N, false, is_used<U>, PARTS, decltype(squad)>;
  struct Work { typename Factors::Work factors; typename Solver::Work solver; };
  Work& work = squad.template work<Work>();
  Factors factors{squad, work.factors};
  Solver solver{squad, work.solver, *(typename Solver::Shared*)(shared + squad.SHARED_BYTES)};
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
