// A matrix product with a tile of the result for each block, and a patch of that for each warp.

// DEPTH inner indices of LINES rows of a left factor or columns of a right one, on their way through registers to
// shared memory. Neighbouring threads take neighbours in memory, which lie ALONG the inner index or across it.
template <class T, int LINES, int DEPTH, bool ALONG, int THREADS> struct Slab {
  static constexpr int FAST = ALONG ? DEPTH : LINES, SLOW = ALONG ? LINES : DEPTH;
  static constexpr int RUN = least(FAST & -FAST, 32), STEP = THREADS / RUN;
  // The parts of a `cf64` are kept apart, as the tensor cores want them. What a patch reads at once is in different banks.
  static constexpr bool SPLIT = sizeof(T) == 16;
  static constexpr int PITCH = ALONG || sizeof(T) > 4 ? FAST + 4 : FAST | 8, SIZE = SLOW * PITCH;
  T held[ceil_div(SLOW, STEP)][FAST / RUN] = {};
  const int own_slow = opaque(int(threadIdx.x / RUN)), own_fast = opaque(int(threadIdx.x % RUN));

  template <class Visit> DEVICE void each(Visit visit) {
    UNROLL for (int s = 0; s * STEP < SLOW; ++s) UNROLL for (int f = 0; f * RUN < FAST; ++f) {
      const int slow = own_slow + s * STEP, fast = own_fast + f * RUN;
      if ((s + 1) * STEP <= SLOW || slow < SLOW) visit(held[s][f], ALONG ? slow : fast, ALONG ? fast : slow);
    }
  }
  // Of a factor with ALL lines, from line `first`. Beyond that many, and `depth` inner indices, are zeros.
  template <int ALL, class Get> DEVICE void fetch(Get get, int first, int depth) {
    each([&](T& x, int line, int k) {
      if (depth < DEPTH && k >= depth) x = T{}; else if (ALL % LINES == 0 || line < ALL - first) x = get(first + line, k);
    });
  }

  static DEVICE int place(int line, int k) { return ALONG ? line * PITCH + k : k * PITCH + line; }
  DEVICE void put(T* slab) {
    each([&](T x, int line, int k) {
      if constexpr (SPLIT) (&slab->re)[place(line, k)] = x.re, (&slab->re + SIZE)[place(line, k)] = x.im; else slab[place(line, k)] = x;
    });
  }
  static DEVICE T get(const T* slab, int line, int k) {
    if constexpr (SPLIT) return {(&slab->re)[place(line, k)], (&slab->re + SIZE)[place(line, k)]}; else return slab[place(line, k)];
  }
};

// A block has TALL × WIDE warps. A LAUUM is Hermitian, and its row i and column i have no terms beyond the first K - i.
template <class T, int M, int K, int N, int TALL, int WIDE, int DOWN, int ACROSS, int DEPTH, bool A_ALONG, bool B_ALONG, bool LAUUM, class A, class B, class C>
DEVICE void product_grid(i64, char* shared, char*, A a, B b, C result) {
  Patch<T, DOWN, ACROSS> patch;
  constexpr int ROWS = TALL * patch.ROWS, COLUMNS = WIDE * patch.COLUMNS, THREADS = 32 * TALL * WIDE;
  constexpr unsigned TILES_DOWN = ceil_div(M, ROWS), TILES_ACROSS = ceil_div(N, COLUMNS);
  const unsigned item = blockIdx.x / TILES_ACROSS / TILES_DOWN, warp = threadIdx.x / 32;
  const int top = blockIdx.x / TILES_ACROSS % TILES_DOWN * ROWS, left = blockIdx.x % TILES_ACROSS * COLUMNS;
  const int row = opaque(int(warp / WIDE * patch.ROWS)), column = opaque(int(warp % WIDE * patch.COLUMNS)), terms = LAUUM ? K - greatest(top, left) : K;
  if (LAUUM && left >= top + ROWS) return;

  Slab<T, ROWS, DEPTH, A_ALONG, THREADS> rows;
  Slab<T, COLUMNS, DEPTH, B_ALONG, THREADS> columns;
  auto fetch = [&](int start, int depth) {
    rows.template fetch<M>([&](int i, int k) { return a(item, i, start + k); }, top, depth);
    columns.template fetch<N>([&](int j, int k) { return b(item, start + k, j); }, left, depth);
  };
  fetch(0, least(K, DEPTH));
  ROLLED for (int start = 0; start < terms; start += DEPTH) {
    // Two places take turns, so one barrier is enough.
    T *const of_a = (T*)shared + (start & DEPTH ? rows.SIZE + columns.SIZE : 0), *const of_b = of_a + rows.SIZE;
    rows.put(of_a), columns.put(of_b);
    __syncthreads();
    if (const int next = start + DEPTH; next < terms) K % DEPTH && next + DEPTH > K ? fetch(next, K % DEPTH) : fetch(next, DEPTH);
    UNROLL for (int q = 0; q < DEPTH; q += 8) {
      // The last slab may be short.
      if (q == ceil_div(K % DEPTH, 8) * 8 && q > 0 && start + q >= K) break;
      patch.add([&](int i, int k) { return rows.get(of_a, row + i, q + k); }, [&](int j, int k) { return columns.get(of_b, column + j, q + k); });
    }
  }
  patch.store([&](int down, int across, T x) {
    const int i = top + row + down, j = left + column + across;
    if ((M % ROWS && i >= M) || (N % COLUMNS && j >= N) || (LAUUM && j > i)) return;
    result(item, i, j) = x;
    if (LAUUM && j < i) result(item, j, i) = conjugate(x);
  });
}
