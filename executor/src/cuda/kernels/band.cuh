// A band: 16 rows of a matrix in a warp's registers, laid out for the tensor cores' double-precision product.
//
// Of each 8 columns, a lane holds an adjacent pair in two rows. A product may take its inner index in any order, so
// the same layout serves as its result and as its left factor. The right factor is a tile in shared memory.

// The width of a panel, and the order of a tile. A complex product does four times the work on twice the bytes.
template <class T> constexpr int TILE = is_complex<T> ? 32 : 64;

template <class T> DEVICE Pair<T> conjugate(Pair<T> pair) { return {conjugate(pair.left), conjugate(pair.right)}; }

DEVICE double packed(cf32 x) { return __hiloint2double(to_bits(x.im), to_bits(x.re)); }

// Stores a pair in global memory in whole sectors. The compiler would split an assignment.
template <class T> DEVICE void store_pair(T& place, Pair<T> pair) {
  if constexpr (sizeof(T) == 16) store_together(&place.re, pair.left.re, pair.left.im), store_together(&(&place)[1].re, pair.right.re, pair.right.im);
  else if constexpr (is_complex<T>) store_together((double*)&place, packed(pair.left), packed(pair.right));
  else store_together(&place, pair.left, pair.right);
}

template <class T> DEVICE void store_run(Run<T>& place, Run<T> run) {
  const union { Run<T> whole; double halves[2]; } bits{run};
  store_together((double*)&place, bits.halves[0], bits.halves[1]);
}

// A row-major matrix of order N, by pairs that start in even columns. It is padded with zeros, unless it is known to
// be WHOLE tiles.
template <class T, int N, bool WHOLE = N % TILE<T> == 0> struct Square {
  T* origin;

  DEVICE T& at(int i, int j) const { return (origin + i64(i) * N)[j]; }
  static DEVICE bool has(int i, int j) { return WHOLE || (i < N && j < N); }
  DEVICE Pair<T> get(int i, int j) const {
    if constexpr (N % 2 == 0) return has(i, j) ? (const Pair<T>&)at(i, j) : Pair<T>{};
    else return {has(i, j) ? at(i, j) : T{}, has(i, j + 1) ? at(i, j + 1) : T{}};
  }
  DEVICE void put(int i, int j, Pair<T> pair) const {
    if constexpr (N % 2 == 0) {
      if (has(i, j)) store_pair(at(i, j), pair);
    } else {
      if (has(i, j)) at(i, j) = pair.left;
      if (has(i, j + 1)) at(i, j + 1) = pair.right;
    }
  }
};

// Rows of TILE entries, spaced so that a band's lanes fall in different banks.
template <class T> struct Tile {
  static constexpr int PITCH = TILE<T> + (sizeof(T) == 16 ? 1 : 8), BYTES = TILE<T> * PITCH * sizeof(T);
  T* origin;

  DEVICE T& at(int i, int j) const { return origin[i * PITCH + j]; }
  DEVICE Pair<T>& pair(int i, int j) const { return (Pair<T>&)at(i, j); }
};

// Eight entries of a band's row on their way to one thread, spaced so that threads fall in different banks.
template <class T> using StagedRow = Double<T>[10];

// Reads pairs through a function of single entries.
template <class F> DEVICE auto by_pairs(F entry) {
  return [=](int i, int j) { return Pair<decltype(entry(0, 0))>{entry(i, j), entry(i, j + 1)}; };
}

// c += a bᵀ, for 8 columns of each of two bands and 8 × 8 entries of a tile.
template <class E> DEVICE void add_block(E (&c)[4], const E (&a)[4], E left, E right) {
  if constexpr (is_complex<E>) {
    double re[4], im[4], a_re[4], a_im[4];
    UNROLL for (int e = 0; e < 4; ++e) re[e] = c[e].re, im[e] = c[e].im, a_re[e] = a[e].re, a_im[e] = a[e].im;
    add_block(re, a_re, left.re, right.re), add_block(im, a_re, left.im, right.im);
    add_block(re, a_im, -left.im, -right.im), add_block(im, a_im, left.re, right.re);
    UNROLL for (int e = 0; e < 4; ++e) c[e] = {re[e], im[e]};
  } else {
    multiply_add_16x8x8(c, {a[0], a[2], a[1], a[3]}, {left, right});
  }
}

// WIDTH columns of a matrix of T, held as E. Functions that move it take a row, an even column, and a pair.
template <class T, int WIDTH = TILE<T>, class E = Double<T>> struct Band {
  static constexpr int BLOCKS = WIDTH / 8;
  E x[BLOCKS][4] = {};  // in each 8 columns: the pair in `row`, then that in `row + 8`

  const int row = opaque(int(threadIdx.x % 32 / 4)), column = opaque(int(threadIdx.x % 4 * 2));

  template <class Get> DEVICE void load(Get get, int width = WIDTH) {
    UNROLL for (int q = 0; q < BLOCKS; ++q) UNROLL for (int h = 0; h < 2; ++h) {
      const Pair<T> pair = 8 * q < width ? get(row + 8 * h, 8 * q + column) : Pair<T>{};
      x[q][2 * h] = cast<E>(pair.left), x[q][2 * h + 1] = cast<E>(pair.right);
    }
  }
  template <class Put> DEVICE void store(Put put) const {
    UNROLL for (int q = 0; q < BLOCKS; ++q) UNROLL for (int h = 0; h < 2; ++h)
      put(row + 8 * h, 8 * q + column, Pair<T>{cast<T>(x[q][2 * h]), cast<T>(x[q][2 * h + 1])});
  }

  // The same for the transpose of WIDTH rows by 16 columns, whose even columns are the band's first 8 rows.
  template <class Get> DEVICE void load_transposed(Get get, int width = WIDTH) {
    UNROLL for (int q = 0; q < BLOCKS; ++q) UNROLL for (int e = 0; e < 2; ++e) {
      const Pair<T> pair = 8 * q < width ? get(8 * q + column + e, 2 * row) : Pair<T>{};
      x[q][e] = cast<E>(pair.left), x[q][2 + e] = cast<E>(pair.right);
    }
  }
  template <class Put> DEVICE void store_transposed(Put put) const {
    UNROLL for (int q = 0; q < BLOCKS; ++q) UNROLL for (int e = 0; e < 2; ++e)
      put(8 * q + column + e, 2 * row, Pair<T>{cast<T>(x[q][e]), cast<T>(x[q][2 + e])});
  }

  // From blocks `first` to `end`, subtracts `a` times the transpose of the tile's columns 8 q to 8 q + 7.
  template <class A> DEVICE void subtract(const A (&a)[4], Tile<T> tile, int q, int first = 0, int end = BLOCKS) {
    // A subtraction, unlike a negation, leaves its results in the registers that every product below wants.
    const E negated[4] = {E{} - cast<E>(a[0]), E{} - cast<E>(a[1]), E{} - cast<E>(a[2]), E{} - cast<E>(a[3])};
    UNROLL for (int j = first; j < end; ++j) {
      const Pair<T> b = tile.pair(8 * j + row, 8 * q + column);
      add_block(x[j], negated, cast<E>(b.left), cast<E>(b.right));
    }
  }

  // Subtracts a tileᵀ, over their first `depth` columns, from the first END blocks.
  template <int END = BLOCKS, int DEPTH> DEVICE void subtract(const Band<T, DEPTH, T>& a, Tile<T> tile, int depth = DEPTH) {
    UNROLL for (int q = 0; q < DEPTH / 8; ++q) if (8 * q < depth) subtract(a.x[q], tile, q, 0, END);
  }

  // Divides the columns from START to `width` by the transpose of the tile's lower triangle, by substitution. Unless
  // UNIT, the tile has the reciprocals of its diagonal. Each 8 columns pass to a lane for each row through `space`,
  // which is 16 `StagedRow`s of the warp's own.
  template <bool UNIT, int START = 0> DEVICE void substitute(Tile<T> tile, void* space, int width = WIDTH) {
    StagedRow<T>* const staged = (StagedRow<T>*)space;
    UNROLL for (int q = START / 8; q < BLOCKS; ++q) {
      if (8 * q >= width) break;
      auto place = [&](int h) -> Pair<E>& { return (Pair<E>&)staged[row % 2 * 4 + row / 2 + 8 * h][column]; };
      UNROLL for (int h = 0; h < 2; ++h) place(h) = {x[q][2 * h], x[q][2 * h + 1]};
      __syncwarp();
      E whole[8];
      load_runs(whole, staged[threadIdx.x % 16]);
      divide_by_corner<UNIT, Tile<T>::PITCH>(whole, &tile.at(8 * q, 8 * q));
      __syncwarp();
      if (threadIdx.x % 32 < 16) store_runs(staged[threadIdx.x % 16], whole);
      __syncwarp();
      UNROLL for (int h = 0; h < 2; ++h) x[q][2 * h] = place(h).left, x[q][2 * h + 1] = place(h).right;
      subtract(x[q], tile, q, q + 1);
    }
  }
};

// A band that is only moved, or is a left factor.
template <class T, int WIDTH = TILE<T>> using PlainBand = Band<T, WIDTH, T>;

// The block's first TILE / 16 warps fill the first `order` rows and columns of a tile.
template <class T, class Get> DEVICE void fill(Tile<T> tile, Get get, int order = TILE<T>) {
  const int first = threadIdx.x / 32 * 16;
  if (first >= order) return;
  PlainBand<T> band;
  band.load([&](int i, int j) { return get(first + i, j); }, order);
  band.store([&](int i, int j, Pair<T> pair) { tile.pair(first + i, j) = pair; });
}

// A block of 2 TILE threads starts to copy columns `begin` to `end` of a tile from a matrix. Rows beyond its last are
// zeros. A tile on the diagonal is copied only as far as the 8 × 8 blocks on it.
template <class T, int N> DEVICE void start_fill(Tile<T> tile, Square<T, N> from, int top, int left, int begin = 0, int end = TILE<T>) {
  constexpr int SIDE = TILE<T>, RUN = N % 2 == 0 && sizeof(T) < 16 ? 2 : 1, ACROSS = SIDE / RUN;
  struct alignas(RUN * sizeof(T)) Piece { T entries[RUN]; };
  const int thread = opaque(int(threadIdx.x)), j = thread % ACROSS * RUN;
  if (j >= begin && j < end) UNROLL for (int start = 0; start < SIDE; start += 2 * RUN) {
    const int i = start + thread / ACROSS;
    if (top == left && j / 8 > start / 8) continue;
    if (from.has(top + i, 0)) start_copy<false>((Piece&)tile.at(i, j), (const Piece&)from.at(top + i, left + j)); else (Piece&)tile.at(i, j) = {};
  }
}
