// A triangular solve for a few right-hand sides, with the triangle streamed through the whole grid.

// A value that one block hands to others. Its bits are stored inverted, so that zeroed memory means "not yet", and
// the value is its own flag.
template <class T> struct Mailbox {
  using Word = decltype(to_bits(Real<T>{}));
  volatile Word words[1 + is_complex<T>];

  DEVICE void send(T x) {
    words[0] = ~to_bits(x == x ? real_part(x) : not_a_number<Real<T>>());
    if constexpr (is_complex<T>) words[1] = ~to_bits(x == x ? x.im : not_a_number<Real<T>>());
  }
  // Each lane of a warp waits at its own mailbox, and all go on together.
  DEVICE T receive() const {
    for (;; let_others_run()) {
      const Word re = words[0], im = is_complex<T> ? Word(words[is_complex<T>]) : re;
      if (__any_sync(WHOLE_WARP, !re || !im)) continue;
      if constexpr (is_complex<T>) return {from_bits(~re), from_bits(~im)}; else return from_bits(~re);
    }
  }
};

// A warp owns a strip of 32 rows of one system: it takes in each earlier strip's part of x as that arrives, then solves
// its own diagonal block. If a system has several blocks, they take their work from a counter, so that each waits only
// for blocks that have started. A system's last warp sees all of x, and stores it. A bad pivot sends NaN on to that
// warp, which only then looks along the diagonal.
template <class T, int N, int K, bool UPPER, bool UNIT, int WARPS, class A, class B, class X, class Info>
DEVICE void solve_grid(i64, char* shared, char* scratch, A a, B b, X x, Info info) {
  constexpr int STRIPS = ceil_div(N, 32), BLOCKS = ceil_div(STRIPS, WARPS);
  constexpr bool READ_AHEAD = N > 512 && sizeof(T) <= 8;
  // The shuffles show the compiler that a whole warp takes each branch together.
  const int lane = threadIdx.x % 32, warp = shuffle<32>(threadIdx.x / 32, 0);
  T* const near = (T*)(shared + 16);
  T* const block = near + WARPS * 32 + warp * 32 * 33;
  unsigned work = blockIdx.x;
  if constexpr (BLOCKS > 1) {
    if (threadIdx.x == 0) *(unsigned*)shared = atomicAdd((unsigned*)scratch, 1u);
    __syncthreads();
    work = shuffle<32>(*(unsigned*)shared, 0);
  }
  const unsigned system = work / BLOCKS, item = system / K, side = system % K;
  const int first = work % BLOCKS * WARPS, strip = first + warp, warps = least(WARPS, STRIPS - first);
  if (warp >= warps) return;
  auto far = [&](int at) -> Mailbox<T>& { return ((Mailbox<T>*)(scratch + 16))[(i64(system) * STRIPS + at) * 32 + lane]; };
  // Within a block, a warp's part passes one barrier to the next warp, which is in a hurry, and another to the rest.
  auto barrier = [&](int from, bool is_next) { return is_next ? Barrier{2 * from + 1, 2} : Barrier{2 * from + 2, warps - from - 1}; };
  auto flip = [](int i) { return UPPER ? N - 1 - i : i; };
  auto own_at = [&](int i) { return flip(N % 32 ? least(strip * 32 + i, N - 1) : strip * 32 + i); };

  // Lanes cover 4 rows by 8 columns, which fills whole sectors whichever way the matrix is stored.
  const int row = lane % 4, column = lane / 4;
  auto fetch = [&](int at, T (&tile)[8][4], bool diagonal) {
    UNROLL for (int i = 0; i < 8; ++i) UNROLL for (int c = 0; c < 4; ++c)
      tile[i][c] = !diagonal || c * 8 + column <= i * 4 + row ? a(item, own_at(i * 4 + row), diagonal ? own_at(c * 8 + column) : flip(at * 32 + c * 8 + column)) : T{};
  };
  T tile[8][4], next[8][4], sum[8] = {};
  T own[1][1] = {{b(item, own_at(lane), side)}};
  fetch(strip, tile, true);
  UNROLL for (int i = 0; i < 8; ++i) UNROLL for (int c = 0; c < 4; ++c) block[(i * 4 + row) * 33 + c * 8 + column] = tile[i][c];
  __syncwarp();
  const T inverse = reciprocal(block[lane * 34]), scale[1] = {is_finite(inverse) ? inverse : not_a_number<T>()};
  const bool is_last = strip == STRIPS - 1;
  auto store = [&](int i, T value) { if constexpr (is_used<X>) if (i < N) x(item, flip(i), side) = value; };

  if (READ_AHEAD && strip > 0) fetch(0, next, false);
  ROLLED for (int at = 0; at < strip; ++at) {
    if constexpr (READ_AHEAD) {
      UNROLL for (int i = 0; i < 8; ++i) UNROLL for (int c = 0; c < 4; ++c) tile[i][c] = next[i][c];
      if (at + 1 < strip) fetch(at + 1, next, false);
    } else {
      fetch(at, tile, false);
    }
    if (at >= first) pass_barrier(barrier(at - first, at + 1 == strip));
    const T solved = at >= first ? near[(at - first) * 32 + lane] : far(at).receive();
    if (is_last) store(at * 32 + lane, solved);
    UNROLL for (int c = 0; c < 4; ++c) {
      const T part = shuffle<32>(solved, c * 8 + column);
      UNROLL for (int i = 0; i < 8; ++i) sum[i] = plus_product(sum[i], tile[i][c], part);
    }
  }
  // Each round halves the sums that a lane holds, until it has that of row `lane`.
  UNROLL for (int half = 4; half; half /= 2) {
    const bool upper = column & half;
    UNROLL for (int i = 0; i < half; ++i) sum[i] = (upper ? sum[i + half] : sum[i]) + exchange(upper ? sum[i] : sum[i + half], half * 4);
  }
  own[0][0] = own[0][0] - sum[0];
  substitute<32, 32, UNIT, true>(lane, [&](int i, int j) { return block[i * 33 + j]; }, scale, own);
  near[threadIdx.x] = own[0][0];
  if (warp + 1 < warps) open_barrier(barrier(warp, true));
  if (warp + 2 < warps) open_barrier(barrier(warp, false));
  if (first + WARPS < STRIPS) far(strip).send(own[0][0]);
  if (!is_last) return;

  store(strip * 32 + lane, own[0][0]);
  int code = 0;
  if (!UNIT && __any_sync(WHOLE_WARP, own[0][0] != own[0][0])) {
    code = first_failure<N>(Team<32>{lane}, [&](int k) { return classify_pivot(k, a(item, k, k), reciprocal(a(item, k, k))); });
    for (int i = lane; code && i < N; i += 32) store(i, not_a_number<T>());
  }
  if constexpr (is_used<Info>) if (lane == 0 && side == 0) info(item) = code;
}
