// Householder QR without pivoting, by a squad whose blocks take turns at strips of columns.
//
// A block applies each earlier panel to its strip as soon as that is ready, and then factors the strip into a panel
// of its own. So only one block's work is ever waited for, and no step needs a barrier across the squad.

// Factors a strip whose diagonal starts at row `top`, a thread to a row. R's part stays in the strip.
//
// One pass applies a reflector and sums what the next needs: below its first entry a reflector is a multiple of its
// column, so its inner products with the other columns are found along with its norm.
template <class T, int M, class Strip> struct StripFactoring {
  struct alignas(16) Shared { T sums[Strip::WARPS][STRIP], multiples[STRIP], inverse_head; };
  const Strip& strip;
  Panel<T, M>& panel;
  int top;
  Shared& shared = (Shared&)strip.shared.partial;

  // Applies and records reflector c - 1, and sums for reflector c, which is among the last WIDTH columns or past them.
  template <int WIDTH> DEVICE void pass(int c) {
    constexpr int LEFT = STRIP - WIDTH;
    const int lane = strip.lane, k = top + c, own = least(c, STRIP - 1), last = greatest(c - 1, 0);
    const T inverse_head = shared.inverse_head, own_multiple = shared.multiples[own];
    T multiples[WIDTH], sums[WIDTH] = {};
    UNROLL for (int j = 0; j < WIDTH; ++j) multiples[j] = shared.multiples[LEFT + j];
    strip.each_chunk(top, [&](int first, auto entries) {
      const int i = first + lane;
      T u = entries(lane, last), next = entries(lane, own), x[WIDTH];
      UNROLL for (int j = 0; j < WIDTH; ++j) x[j] = LEFT + j >= c ? entries(lane, LEFT + j) : T{};
      u = i >= k ? u * inverse_head : T{}, next = i > k ? conjugate(minus_product(next, u, own_multiple)) : T{};
      if (c > 0) panel.vectors[last][i] = i == k - 1 ? from_real<T>(1) : u;
      UNROLL for (int j = 0; j < WIDTH; ++j) {
        x[j] = minus_product(x[j], u, multiples[j]), sums[j] = plus_product(sums[j], next, x[j]);
        if (LEFT + j >= c) entries(lane, LEFT + j) = x[j];
      }
    });
    const T sum = sum_each(sums);
    if (strip.warp < Strip::WARPS && lane < WIDTH) shared.sums[strip.warp][LEFT + lane] = sum;
  }

  // One warp makes reflector c from the sums, and applies it to its first row.
  DEVICE void make_reflector(int c) {
    const int j = strip.column();
    T sum = shared.sums[0][j], &entry = strip.at(top + c, j);
    UNROLL for (int warp = 1; warp < Strip::WARPS; ++warp) sum = sum + shared.sums[warp][j];
    const T first = entry;
    const UnitReflector<T> reflector = unit_reflector_of(shuffle<STRIP>(first, c), shuffle<STRIP>(real_part(sum), c));
    const T multiple = conjugate(reflector.factor) * plus_product(first, conjugate(reflector.inverse_head), sum);
    __syncwarp();
    if (strip.lane == c) panel.factors[c] = reflector.factor, shared.inverse_head = reflector.inverse_head;
    if (strip.lane >= c && strip.lane < STRIP) shared.multiples[j] = multiple, entry = j == c ? from_real<T>(reflector.diagonal) : first - multiple;
  }

  DEVICE void run() {
    if (threadIdx.x < STRIP) shared.multiples[threadIdx.x] = T{};
    if (threadIdx.x == 0) shared.inverse_head = T{};
    ROLLED for (int c = 0; c <= STRIP; ++c) {
      __syncthreads();
      if (c < STRIP - 8) pass<STRIP>(c);
      else if (c < STRIP - 4) pass<8>(c);
      else pass<4>(c);
      __syncthreads();
      if (strip.warp == 0 && c < STRIP) make_reflector(c);
    }
    strip.complete(panel, top);
  }
};

template <class T, int M, int N, bool PIVOTING, bool FULL, int THREADS, int BLOCKS, i64 WORK_BYTES, int SHARED_BYTES,
          class A, class Q, class Upper, class Columns, class Info>
DEVICE void qr_grid(i64 items, char* shared, char* scratch, A a, Q q, Upper r, Columns columns, Info info) {
  static_assert(!PIVOTING, "a strip knows nothing of the columns to its right");
  constexpr int STEPS = least(M, N), PANELS = ceil_div(STEPS, STRIP), Q_COLUMNS = FULL ? M : STEPS;
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Block = Strip<T, M, THREADS, SHARED_BYTES - squad.SHARED_BYTES>;
  struct Work {
    Panel<T, M> panels[PANELS];
    typename Block::Chunks::Spill spills[BLOCKS];
    Progress ready;
  };
  Work& work = squad.template work<Work>();
  const Block strip(shared + squad.SHARED_BYTES, work.spills[squad.block()]);
  squad.each_item(items, [&](i64 item) {
    if (squad.lane() == 0) work.ready.count = 0;
    squad.sync();
    bool failed = false;
    unsigned seen = 0;
    ROLLED for (int s = squad.block(); s < ceil_div(N, STRIP); s += BLOCKS) {
      const int j = s * STRIP + strip.column();
      unsigned bits = 0;
      strip.fill(j < N, [&](int i) { return a(item, i, j); });
      strip.each_row(M, [&](int i) { bits = greatest(bits, exponent_bits(strip.at(i, strip.column()))); });
      const ColumnScale<Real<T>> scale{Folder<THREADS, STRIP>{(char*)&strip.shared}.template most<STRIP, THREADS / STRIP>(bits)};
      strip.each_row(M, [&](int i) { strip.at(i, strip.column()) = scale.scaled(strip.at(i, strip.column())); });
      failed |= !scale.finite();
      __syncthreads();
      ROLLED for (int p = 0; p < least(s, PANELS); ++p) {
        if constexpr (BLOCKS > 1) work.ready.await(p + 1, work.ready, p + 1, seen);
        strip.template reflect<true>(work.panels[p], p * STRIP);
      }
      if (s < PANELS) StripFactoring<T, M, Block>{strip, work.panels[s], s * STRIP}.run();
      if (BLOCKS > 1 && s < PANELS) work.ready.raise();
      __syncthreads();
      if (j < N) strip.each_row(STEPS, [&](int i) {
        const T x = i <= j ? scale.unscaled(strip.at(i, strip.column())) : T{};
        failed |= !is_finite(x);
        if constexpr (is_used<Upper>) r(item, i, j) = x;
      });
    }
    failed = squad.any(failed);
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = failed ? NOT_FINITE : 0;
    if constexpr (is_used<Columns>) squad.each_entry(1, N, [&](int, int j) { columns(item, j) = j; });
    if constexpr (is_used<Upper>) if (failed) squad.each_entry(STEPS, N, [&](int i, int j) { r(item, i, j) = not_a_number<T>(); });
    // NVRTC cannot discard a branch that begins with a pragma.
    if constexpr (is_used<Q>) {
      ROLLED for (int s = ceil_div(Q_COLUMNS, STRIP) - 1 - squad.block(); s >= 0; s -= BLOCKS) {
        const int j = s * STRIP + strip.column();
        strip.fill(true, [&](int i) { return failed ? not_a_number<T>() : from_real<T>(i == j); });
        strip.finish(work.panels, failed ? 0 : least(s + 1, PANELS), j < Q_COLUMNS, [&](int i) -> T& { return q(item, i, j); });
      }
    }
  });
}
