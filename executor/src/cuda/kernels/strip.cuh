// Applies Householder reflectors sixteen at a time, on the tensor cores, to a strip of sixteen columns.
//
// A block keeps its strip while any number of panels pass by, so strips need nothing of each other. Its warps take
// turns at the strip's chunks of 32 rows, and hold them as bands (band.cuh) whose rows are the strip's columns.

constexpr int STRIP = 16, CHUNK = 32;

// The product of sixteen reflectors, I - V triangle Vᴴ.
template <class T, int M> struct alignas(16) Panel {
  T vectors[STRIP][ceil_div(M, CHUNK) * CHUNK];  // V's columns, with their ones and zeros, from the first chunk that they touch
  Double<T> triangle[STRIP][STRIP];
  T factors[STRIP];
};

template <class T, int M, int THREADS, int SHARED_BYTES> struct Strip {
  using E = Double<T>;
  static constexpr int CHUNKS = ceil_div(M, CHUNK), WARPS = least(THREADS / 32, CHUNKS), AREA = STRIP * STRIP;
  struct alignas(16) Shared { E partial[WARPS][AREA], products[AREA]; };
  using Chunks = Stash<T, STRIP * CHUNK, CHUNKS, SHARED_BYTES - int(sizeof(Shared))>;
  Shared& shared;
  Chunks chunks;  // from the last, which every panel touches
  // The shuffle shows the compiler that a warp takes its branches together.
  const int warp = shuffle<32>(int(threadIdx.x / 32), 0), lane = threadIdx.x % 32, across = lane / 4, down = lane % 4 * 2;

  DEVICE Strip(char* bytes, typename Chunks::Spill& spill) : shared(*(Shared*)bytes), chunks{(T*)(bytes + sizeof(Shared)), spill} {}

  // The entries of one chunk, ordered so that a band's lanes fall in different banks.
  static DEVICE auto entries_of(T* chunk) { return [=](int i, int j) -> T& { return chunk[j * CHUNK + (i ^ j % 4 * 8)]; }; }
  DEVICE T& at(int i, int j) const { return entries_of(chunks[CHUNKS - 1 - i / CHUNK])(i % CHUNK, j); }

  // Calls `body(first, entries)` for this warp's chunks, from the one that holds row `top`.
  template <class Body> DEVICE void each_chunk(int top, Body body) const {
    chunks.template each<WARPS>(warp, CHUNKS - top / CHUNK, [&](int line, T* chunk) { body((CHUNKS - 1 - line) * CHUNK, entries_of(chunk)); });
  }

  // A thread stays in one column as the block moves a strip to or from a matrix.
  DEVICE int column() const { return threadIdx.x % STRIP; }
  template <class Body> DEVICE void each_row(int rows, Body body) const {
    _Pragma("unroll 4") for (int i = threadIdx.x / STRIP; i < rows; i += THREADS / STRIP) body(i);
  }

  // Fills this thread's column with `entry(i)`, or with zeros if it is not `live`.
  template <class Entry> DEVICE void fill(bool live, Entry entry) const {
    constexpr int STRIDE = THREADS / STRIP, AHEAD = least(8, CHUNKS * CHUNK / STRIDE);
    __syncthreads();
    ROLLED for (int first = threadIdx.x / STRIP; first < CHUNKS * CHUNK; first += AHEAD * STRIDE) {
      T x[AHEAD];
      UNROLL for (int l = 0; l < AHEAD; ++l) x[l] = live && first + l * STRIDE < M ? entry(first + l * STRIDE) : T{};
      UNROLL for (int l = 0; l < AHEAD; ++l) if (first + l * STRIDE < CHUNKS * CHUNK) at(first + l * STRIDE, column()) = x[l];
    }
    __syncthreads();
  }

  // This lane's share of rows `first` to `first + 7` of sixteen columns.
  template <class Entries> DEVICE void take(E (&x)[4], Entries entries, int first) const {
    UNROLL for (int h = 0; h < 2; ++h) {
      const Pair<T> pair = (const Pair<T>&)entries(first + down, across + 8 * h);
      x[2 * h] = cast<E>(pair.left), x[2 * h + 1] = cast<E>(pair.right);
    }
  }

  // Leaves (Vᴴ X)ᵀ in `products`, as a band's lanes hold it, where X is the strip, or V ITSELF.
  template <bool ITSELF> DEVICE void project(const Panel<T, M>& panel, int top) const {
    E sums[2][4] = {};
    each_chunk(top, [&](int first, auto entries) {
      Pair<T> v[CHUNK / 8][2];
      UNROLL for (int q = 0; q < CHUNK / 8; ++q) UNROLL for (int j = 0; j < 2; ++j) {
        v[q][j] = (const Pair<T>&)panel.vectors[8 * j + across][first + 8 * q + down];
      }
      UNROLL for (int q = 0; q < CHUNK / 8; ++q) {
        E block[4] = {cast<E>(v[q][0].left), cast<E>(v[q][0].right), cast<E>(v[q][1].left), cast<E>(v[q][1].right)};
        if (!ITSELF) take(block, entries, 8 * q);
        UNROLL for (int j = 0; j < 2; ++j) add_block(sums[j], block, conjugate(cast<E>(v[q][j].left)), conjugate(cast<E>(v[q][j].right)));
      }
    });
    if (warp < WARPS) UNROLL for (int e = 0; e < 8; ++e) shared.partial[warp][32 * e + lane] = sums[e / 4][e % 4];
    __syncthreads();
    for (int e = threadIdx.x; e < AREA; e += THREADS) {
      E sum = shared.partial[0][e];
      UNROLL for (int other = 1; other < WARPS; ++other) sum = sum + shared.partial[other][e];
      shared.products[e] = sum;
    }
    __syncthreads();
  }

  // Works out the triangle of a panel whose vectors start at row `top`, as LAPACK's `larft` does.
  DEVICE void complete(Panel<T, M>& panel, int top) const {
    const T factor = panel.factors[column()];
    project<true>(panel, top);
    if (warp > 0) return;
    E row[STRIP];
    UNROLL for (int k = 0; k < STRIP; ++k) {
      E sum = from_real<E>(k == column());
      UNROLL for (int l = 0; l < k; ++l) {
        sum = minus_product(sum, row[l], shared.products[32 * (l / 8 * 4 + k / 8 * 2 + l % 2) + k % 8 * 4 + l % 8 / 2]);
      }
      row[k] = sum * cast<E>(shuffle<STRIP>(factor, k));
      if (lane < STRIP) panel.triangle[lane][k] = row[k];
    }
  }

  // Multiplies the strip by the panel, or by its ADJOINT.
  template <bool ADJOINT> DEVICE void reflect(const Panel<T, M>& panel, int top) const {
    E triangle[2][2][2];
    UNROLL for (int e = 0; e < 8; ++e) {
      const int i = 8 * (e / 4) + across, j = 8 * (e / 2 % 2) + down + e % 2;
      triangle[e / 4][e / 2 % 2][e % 2] = ADJOINT ? conjugate(panel.triangle[j][i]) : panel.triangle[i][j];
    }
    project<false>(panel, top);
    if (CHUNKS - 1 - warp < top / CHUNK) return;
    E multiples[2][4] = {};
    UNROLL for (int q = 0; q < 2; ++q) {
      E products[4];
      UNROLL for (int e = 0; e < 4; ++e) products[e] = E{} - shared.products[32 * (4 * q + e) + lane];
      UNROLL for (int j = 0; j < 2; ++j) add_block(multiples[j], products, triangle[j][q][0], triangle[j][q][1]);
    }
    each_chunk(top, [&](int first, auto entries) {
      T v[CHUNK / 8][4];
      E x[CHUNK / 8][4];
      UNROLL for (int q = 0; q < CHUNK / 8; ++q) {
        UNROLL for (int e = 0; e < 4; ++e) v[q][e] = panel.vectors[8 * (e / 2) + down + e % 2][first + 8 * q + across];
        if constexpr (sizeof(T) < 16) take(x[q], entries, 8 * q);
      }
      UNROLL for (int q = 0; q < CHUNK / 8; ++q) {
        if constexpr (sizeof(T) == 16) take(x[q], entries, 8 * q);  // all four would not fit in registers
        UNROLL for (int j = 0; j < 2; ++j) add_block(x[q], multiples[j], cast<E>(v[q][2 * j]), cast<E>(v[q][2 * j + 1]));
        UNROLL for (int h = 0; h < 2; ++h) (Pair<T>&)entries(8 * q + down, across + 8 * h) = {cast<T>(x[q][2 * h]), cast<T>(x[q][2 * h + 1])};
      }
    });
  }

  // Multiplies the strip by the product of the first `count` panels, and stores this thread's column if it is `live`.
  template <class Result> DEVICE void finish(const Panel<T, M>* panels, int count, bool live, Result result) const {
    ROLLED for (int p = count - 1; p >= 0; --p) reflect<false>(panels[p], p * STRIP);
    __syncthreads();
    if (live) each_row(M, [&](int i) { result(i) = at(i, column()); });
  }
};
