// Householder's reduction of a Hermitian matrix to a real tridiagonal one, or with two SIDES, of any square matrix to
// a real upper bidiagonal one. A squad does it with one barrier for each reflector.
//
// The blocks deal out the rows and keep them whole, on chip as far as they fit. One pass over them subtracts the two
// outer products that are due, and multiplies by the latest reflector u. The blocks then pool that product and the next
// column, from which each works out for itself w, which is u's partner in an outer product, and the next reflector.
// With two sides, steps alternate between A and a copy of Aᴴ, so that no product sums across blocks.

// LANES threads share a bundle of HELD rows, so that each entry of a vector is loaded once for all of them.
template <class T, int N, int SIDES, int LANES, int HELD, int SHARED_BYTES, class Squad> struct Condenser {
  using R = Real<T>;
  using Scale = Scaling<R, sizeof(R) == 8 ? 0 : 30>;
  static constexpr bool HERMITIAN = SIDES == 1;
  static constexpr int THREADS = Squad::threads, BLOCKS = Squad::blocks, PANELS = ceil_div(N, STRIP), PADDED = ceil_div(N, CHUNK) * CHUNK;
  // A thread moves a packet with one instruction. Rows and vectors are padded with zeros to whole packets.
  static constexpr int PACKET = 16 / sizeof(T), PITCH = ceil_div(N, PACKET) * PACKET;
  struct alignas(16) Packet { T entries[PACKET]; };
  // The latest u and w, and what a block that is alone pools with itself.
  static constexpr int VECTORS = 2 * SIDES + (BLOCKS > 1 ? 1 : 3), BUNDLES = SIDES * ceil_div(ceil_div(N, BLOCKS), HELD);
  using Vectors = Stash<T, PITCH, VECTORS, SHARED_BYTES>;
  using Bundles = Stash<T, HELD * PITCH, BUNDLES, Vectors::BYTES_LEFT>;  // the sides take turns

  struct Spill { typename Vectors::Spill vectors; typename Bundles::Spill bundles; };
  struct Work {
    Panel<T, N> panels[SIDES][PANELS];
    T pooled[2][2][N];  // by the parity of the step
    unsigned block_bits[BLOCKS];
  };
  Squad& squad;
  Work& work;
  Vectors vectors;
  Bundles bundles;

  DEVICE Condenser(Squad& squad, Work& work, T* shared, Spill& spill)
      : squad(squad), work(work), vectors{shared, spill.vectors}, bundles{shared + Vectors::RESIDENT * PITCH, spill.bundles} {}

  // A step makes a reflector from one side's column `left`, starting at row `top`. The last one starts at `left`.
  struct Step { int number, side, left, top; };
  static DEVICE Step step_of(int number) { return {number, number % SIDES, number / SIDES, (number + 1) / SIDES}; }
  struct Outer { const T *column, *row; };

  // A block counts its rows from the last, which lives longest.
  DEVICE int row_of(int bundle, int h) const { return N - 1 - squad.block() - (bundle / SIDES * HELD + h) * BLOCKS; }
  DEVICE T* products(Step step) const { return BLOCKS > 1 ? work.pooled[step.number % 2][0] : vectors[VECTORS - 2]; }
  DEVICE T* column(Step step) const { return BLOCKS > 1 ? work.pooled[step.number % 2][1] : vectors[VECTORS - 1]; }

  template <class A> DEVICE Scale load(A a) {
    constexpr unsigned AHEAD = 8, LENGTH = HELD * PITCH, COUNT = BUNDLES * LENGTH;
    auto entry = [&](unsigned at) -> T& { return bundles[at / LENGTH][at % LENGTH]; };
    unsigned bits = 0;
    ROLLED for (unsigned first = threadIdx.x; first < COUNT; first += AHEAD * THREADS) {
      T x[AHEAD];
      UNROLL for (int l = 0; l < AHEAD; ++l) {
        const unsigned at = first + l * THREADS, mirrored = at / LENGTH % SIDES;
        const int row = row_of(at / LENGTH, at / PITCH % HELD), i = greatest(row, 0), j = least<int>(at % PITCH, N - 1);
        const T found = HERMITIAN ? hermitian_entry<T>(a, i, j) : a(mirrored ? j : i, mirrored ? i : j);
        x[l] = row < 0 || at % PITCH >= N ? T{} : mirrored ? conjugate(found) : found;
      }
      UNROLL for (int l = 0; l < AHEAD; ++l) if (first + l * THREADS < COUNT) bits = greatest(bits, exponent_bits(entry(first + l * THREADS) = x[l]));
    }
    const Scale scale{squad.most(bits, work.block_bits)};
    for (unsigned at = threadIdx.x; at < COUNT; at += THREADS) entry(at) = scale.scaled(entry(at));
    for (int j = threadIdx.x; j < PITCH; j += THREADS) UNROLL for (int vector = 0; vector < VECTORS; ++vector) vectors[vector][j] = T{};
    __syncthreads();
    return scale;
  }

  // Subtracts both outer products from what is left of the step's side, and pools its column and its product with `u`.
  // Finished rows and columns that share a bundle or a packet with others get finite nonsense, which u's zeros keep out.
  DEVICE void update(Step step, Outer older, Outer newer, const T* u) {
    // Rows that have spilled need more loads in flight.
    constexpr int DEPTH = least(ceil_div(N, 4 * LANES * PACKET), (Bundles::RESIDENT < BUNDLES ? 8 : 4) / HELD), STRIDE = LANES * PACKET;
    const int top = HERMITIAN ? step.left : step.top, lane = threadIdx.x % LANES;
    const int end = SIDES * ceil_div(N - top - squad.block(), BLOCKS * HELD);
    const int start = step.left / PACKET * PACKET, runs = ceil_div(N - start, DEPTH * STRIDE);
    // Going back and forth starts each pass among the spilled entries that are still in the cache.
    const bool backward = Bundles::RESIDENT < BUNDLES && step.left % 2;
    ROLLED for (int first = SIDES * (threadIdx.x / 32 * 32 / LANES); first < end; first += SIDES * THREADS / LANES) {
      const int bundle = first + SIDES * (threadIdx.x % 32 / LANES) + step.side;
      T sums[HELD] = {};
      bundles.template each<BUNDLES>(bundle, end, [&](int, T* rows) {
        T of_older[HELD], of_newer[HELD];
        UNROLL for (int h = 0; h < HELD; ++h) {
          const int i = greatest(row_of(bundle, h), 0);
          of_older[h] = older.column[i], of_newer[h] = newer.column[i];
        }
        ROLLED for (int run = 0; run < runs; ++run) {
          const int left = start + lane * PACKET + (backward ? runs - 1 - run : run) * DEPTH * STRIDE;
          Packet x[DEPTH][HELD];
          UNROLL for (int d = 0; d < DEPTH; ++d) UNROLL for (int h = 0; h < HELD; ++h) {
            x[d][h] = left + d * STRIDE < N ? (Packet&)rows[h * PITCH + left + d * STRIDE] : Packet{};
          }
          UNROLL for (int d = 0; d < DEPTH; ++d) if (const int j = left + d * STRIDE; j < N) {
            const Packet older_row = (const Packet&)older.row[j], newer_row = (const Packet&)newer.row[j], multiplier = (const Packet&)u[j];
            UNROLL for (int h = 0; h < HELD; ++h) {
              UNROLL for (int e = 0; e < PACKET; ++e) {
                T& y = x[d][h].entries[e];
                y = minus_product(minus_product(y, of_older[h], conjugate(older_row.entries[e])), of_newer[h], conjugate(newer_row.entries[e]));
                sums[h] = plus_product(sums[h], y, multiplier.entries[e]);
              }
              (Packet&)rows[h * PITCH + j] = x[d][h];
            }
          }
        }
      });
      const T sum = sum_each<LANES>(sums);
      __syncwarp();
      if (const int i = row_of(bundle, lane); lane < HELD && i >= top) products(step)[i] = sum, column(step)[i] = bundles[bundle][lane * PITCH + step.left];
    }
  }

  // From what was pooled, finds the `w` of the last reflector, given its `factor` and `u`, and then the `next` one.
  // Returns that one's factor.
  DEVICE T advance(Step step, T factor, const T* u, T* w, T* next, double* diagonal, double* beside) {
    constexpr int SHARE = ceil_div(N, THREADS);
    auto each = [&](auto body) { _Pragma("unroll 16") for (int l = 0; l < SHARE; ++l) body(l, l * THREADS + int(threadIdx.x)); };
    struct Row { T product, entry; };
    auto pooled = [&](int j) { return j >= (HERMITIAN ? step.left : step.top) && j < N ? Row{products(step)[j], column(step)[j]} : Row{}; };
    const Row corner = pooled(step.left), head = pooled(step.top);
    Row rows[SHARE];
    each([&](int l, int j) { rows[l] = pooled(j); });
    R correction = 0;
    if constexpr (HERMITIAN) {
      each([&](int l, int j) { if (j < N) correction = plus_real_product(correction, u[j], rows[l].product); });
      correction = R(-0.5) * norm_squared(factor) * squad.folder.template sum<1, THREADS>(correction);
    }
    auto w_of = [&](int j, Row row) { return HERMITIAN ? plus_product(u[j] * correction, factor, row.product) : factor * row.product; };
    const T corner_w = conjugate(w_of(step.left, corner));
    auto updated = [&](int j, Row row) { return HERMITIAN ? minus_product(row.entry - w_of(j, row), u[j], corner_w) : row.entry - w_of(j, row); };
    const T first = step.top < N ? updated(step.top, head) : T{}, on_diagonal = updated(step.left, corner);
    R rest = 0;
    each([&](int l, int j) {
      if (j < step.top || j >= N) return;
      rows[l].entry = updated(j, rows[l]), w[j] = w_of(j, rows[l]);
      if (j > step.top) rest += norm_squared(rows[l].entry);
    });
    const UnitReflector<T> reflector = unit_reflector_of(first, squad.folder.template sum<1, THREADS>(rest));

    const bool records = step.number % BLOCKS == squad.block();
    Panel<T, N>& panel = work.panels[step.side][step.left / STRIP];
    each([&](int l, int j) {
      const T entry = j > step.top ? rows[l].entry * reflector.inverse_head : from_real<T>(j == step.top);
      if (j < N) next[j] = entry;
      if (records && j < PADDED) panel.vectors[step.left % STRIP][j] = entry;
    });
    if (records && threadIdx.x == 0) {
      panel.factors[step.left % STRIP] = reflector.factor, (step.top > step.left ? beside : diagonal)[step.left] = reflector.diagonal;
      if (HERMITIAN) diagonal[step.left] = real_part(on_diagonal);
    }
    __syncthreads();
    return reflector.factor;
  }

  // Reduces the matrix that was loaded to its `diagonal` and the entries `beside` that. The panels still lack their triangles.
  DEVICE void reduce(double* diagonal, double* beside) {
    squad.each_entry(SIDES * (PANELS * STRIP - N), PADDED, [&](int k, int i) {
      Panel<T, N>& last = work.panels[k % SIDES][PANELS - 1];
      last.vectors[STRIP - 1 - k / SIDES][i] = T{};
      if (i == 0) last.factors[STRIP - 1 - k / SIDES] = T{};
    });
    T factor{}, *u[SIDES + 1], *w[SIDES];  // from the oldest
    UNROLL for (int age = 0; age <= SIDES; ++age) u[age] = vectors[age];
    UNROLL for (int age = 0; age < SIDES; ++age) w[age] = vectors[SIDES + 1 + age];
    ROLLED for (int number = 0; number < SIDES * N; ++number) {
      update(step_of(number), {w[0], u[0]}, {u[SIDES - 1], w[SIDES - 1]}, u[SIDES]);
      squad.sync();
      factor = advance(step_of(number), factor, u[SIDES], w[0], u[0], diagonal, beside);
      UNROLL for (int age = 0; age < SIDES; ++age) swap_if(true, u[age], u[age + 1]);
      swap_if(true, w[0], w[SIDES - 1]);
    }
    squad.sync();
  }
};
