// Cholesky factorization and triangular solves by tiles, looking left. A task keeps one tile of the result in its
// block's registers, subtracts the products of earlier tiles as they appear, and writes it once.

// Factors the tile whose bands the block's warps hold, 8 columns at a time. Returns the `info` of its pivots.
template <class T> DEVICE int factor_tile(Band<T>& band, Tile<T> tile) {
  using E = typename Doubled<T>::Type;
  const int first = threadIdx.x / 32 * 16, row = band.row, column = band.column;
  E* const corner = (E*)&tile.at(TILE<T>, 0);
  int code = 0;
  UNROLL for (int q = 0; q < band.BLOCKS; ++q) {
    E (&x)[4] = band.x[q];
    UNROLL for (int e = 0; e < 2; ++e) if (first == q / 2 * 16) corner[8 * row + column + e] = x[q % 2 * 2 + e];
    __syncthreads();
    const bool live = first >= q / 2 * 16;
    if (live) {
      // Each warp factors the 8 × 8 corner for itself, as a third row of each lane.
      E own[2] = {corner[8 * row + column], corner[8 * row + column + 1]};
      ROLLED for (int turn = 0; turn < 4; ++turn) UNROLL for (int e = 0; e < 2; ++e) {
        const int k = 2 * turn + e;
        const double pivot = shuffle<32>(real_part(own[e]), 4 * k + turn);
        const E across[2] = {shuffle<32>(own[e], 4 * column + turn), shuffle<32>(own[e], 4 * column + 4 + turn)};
        const E down[3] = {shuffle<4>(x[e], turn), shuffle<4>(x[2 + e], turn), shuffle<4>(own[e], turn)};
        const double scale = reciprocal_root(pivot);
        if (!code && !(pivot > 0 && is_finite(pivot))) code = is_finite(pivot) ? 8 * q + k + 1 : NOT_FINITE;
        UNROLL for (int h = 0; h < 3; ++h) UNROLL for (int c = 0; c < 2; ++c) {
          E& entry = h < 2 ? x[2 * h + c] : own[c];
          if (column + c > k) entry = minus_product(entry, down[h] * scale, conjugate(across[c]) * scale);
          if (c == e && column + c == k) entry = entry * scale;
        }
      }
    }
    UNROLL for (int e = 0; e < 4; ++e) {
      const int i = first + row + e / 2 * 8, j = 8 * q + column + e % 2;
      x[e] = i > j ? x[e] : i == j ? from_real<E>(real_part(x[e])) : E{};
      tile.at(i, j) = convert<T>(conjugate(x[e]));
    }
    __syncthreads();
    if (live) band.subtract(x, tile, q, q + 1);
  }
  return code;
}

// Inverts the diagonal of a tile that has just been filled, as `substitute` wants it. Padding counts as the identity.
template <class T> DEVICE void invert_diagonal(Tile<T> tile, int order, bool failed = false) {
  __syncthreads();
  const int k = threadIdx.x;
  if (k < TILE<T>) tile.at(k, k) = failed ? not_a_number<T>() : k < order ? reciprocal(tile.at(k, k)) : from_real<T>(1);
  __syncthreads();
}

template <class T, int N, i64 RECORD_BYTES, class A, class L, class Info>
DEVICE void potrf_blocked(i64 items, char* shared, char* scratch, A a, L result, Info info) {
  constexpr int SIDE = TILE<T>, TILES = ceil_div(N, SIDE);
  struct Record { unsigned worst; Progress rows[TILES]; };  // the severity of its failure, and each row's finished tiles
  Tasks tasks(shared, scratch);
  const Tile<T> tile{(T*)(shared + Tasks::SHARED_BYTES)};

  // In each column, every item's diagonal tile comes before the tiles that wait for it.
  ROLLED for (int across = 0; across < TILES; ++across) tasks.each(items * (TILES - across), [&](i64 task) {
    const int below = greatest(TILES - 1 - across, 1), down = task < items ? across : across + 1 + (task - items) % below;
    const i64 item = task < items ? task : (task - items) / below;
    Record& record = record_of<Record, RECORD_BYTES>(scratch, item);
    const Square<T, N> l{&result(item, 0, 0)};
    const int top = down * SIDE + threadIdx.x / 32 * 16, left = across * SIDE;
    auto fill_from = [&](int k) {
      fill(tile, [&](int i, int j) {
        const Pair<T> pair = l.get(left + i, k * SIDE + j);
        return Pair<T>{conjugate(pair.left), conjugate(pair.right)};
      });
    };

    Band<T> band;
    band.load(by_pairs([&](int i, int j) -> T {
      return l.has(top + i, 0) && left + j <= top + i ? a(item, top + i, left + j) : from_real<T>(left + j == top + i);
    }));
    bool finite = true;
    band.store([&](int, int, Pair<T> pair) { finite &= is_finite(pair.left) && is_finite(pair.right); });
    if (!finite) atomicMax(&record.worst, severity(NOT_FINITE));

    unsigned seen = 0;
    ROLLED for (int k = 0; k < across; ++k) {
      record.rows[down].await(k + 1, record.rows[across], k + 1, seen);
      fill_from(k);
      PlainBand<T> factor;
      factor.load([&](int i, int j) { return l.get(top + i, k * SIDE + j); });
      __syncthreads();
      band.subtract(factor, tile);
    }
    if (down == across) {
      // The last warp has seen every pivot. Only the first failure counts: the NaNs after it are its own.
      const int code = factor_tile(band, tile);
      if (code && threadIdx.x == 2 * SIDE - 1) atomicCAS(&record.worst, 0u, severity(code > 0 ? left + code : code));
    } else {
      record.rows[across].await(across + 1);
      fill_from(across);
      invert_diagonal(tile, SIDE);
      band.template substitute<false>(tile);
    }
    band.store([&](int i, int j, Pair<T> pair) { l.put(top + i, left + j, pair); });
    record.rows[down].raise();

    // The last tile has waited, through others, for all the rest.
    if (across < TILES - 1) return;
    const int code = info_of_severity(*(volatile unsigned*)&record.worst);
    if constexpr (is_used<Info>) if (threadIdx.x == 0) info(item) = code;
    ROLLED for (int i = 0; code && i < N; ++i) ROLLED for (int j = threadIdx.x; j <= i; j += 2 * SIDE) l.at(i, j) = not_a_number<T>();
  });
}

// A band holds 16 right-hand sides as its rows. An upper triangle is a lower one with its rows and columns reversed.
// If the right-hand sides are TRIANGULAR, so is the solution, and each strip begins below its tiles of zeros.
template <class T, int N, int K, bool UPPER, bool UNIT, i64 RECORD_BYTES, bool TRIANGULAR, class A, class B, class X, class Info>
DEVICE void solve_blocked(i64 items, char* shared, char* scratch, A a, B b, X x, Info info) {
  constexpr int SIDE = TILE<T>, TILES = ceil_div(N, SIDE), STRIPS = ceil_div(K, SIDE);
  struct Record { Progress strips[STRIPS]; };
  Tasks tasks(shared, scratch);
  const Tile<T> tile{(T*)(shared + Tasks::SHARED_BYTES)};
  auto flip = [](int i) { return UPPER ? N - 1 - i : i; };
  auto has_row = [](int i) { return N % SIDE == 0 || i < N; };

  ROLLED for (int top = 0; top < TILES * SIDE; top += SIDE) tasks.each(items * STRIPS, [&](i64 task) {
    const i64 item = task / STRIPS;
    const int strip = task % STRIPS, first = strip * SIDE + threadIdx.x / 32 * 16;
    Progress& solved = record_of<Record, RECORD_BYTES>(scratch, item).strips[strip];
    auto has = [&](int i, int side) { return has_row(i) && (K % SIDE == 0 || first + side < K); };
    auto sides = [&](auto from, int start) {
      return by_pairs([=](int side, int i) -> T { return has(start + i, side) ? from(item, flip(start + i), first + side) : T{}; });
    };

    const int begin = !TRIANGULAR ? 0 : SIDE * (UPPER ? greatest(N / SIDE - 1 - strip, 0) : strip);
    if (top < begin) return;
    // A strip's first tile looks for a failure, and passes its NaN on to the rest.
    int code = 0;
    if (!UNIT && top == begin) {
      code = first_failure<N>(Team<32>{int(threadIdx.x % 32)}, [&](int k) { return classify_pivot(k, a(item, k, k), reciprocal(a(item, k, k))); });
    }
    if constexpr (is_used<Info>) if (top == begin && strip == 0 && threadIdx.x == 0) info(item) = code;
    if (const int side = threadIdx.x % 16; top == begin && has(0, side))
      for (int i = threadIdx.x / 16 % 2; i < begin; i += 2) x(item, flip(i), first + side) = code ? not_a_number<T>() : T{};

    Band<T> band;
    band.load(sides(b, top));
    unsigned seen = 0;
    ROLLED for (int left = begin; left < top; left += SIDE) {
      solved.await((left - begin) / SIDE + 1, solved, 0, seen);
      fill(tile, by_pairs([&](int i, int j) -> T { return has_row(top + i) ? a(item, flip(top + i), flip(left + j)) : T{}; }));
      PlainBand<T> known;
      known.load(sides(x, left));
      __syncthreads();
      if (first < K) band.subtract(known, tile);
    }
    __syncthreads();
    fill(tile, by_pairs([&](int i, int j) -> T { return has_row(top + i) && j + UNIT <= i ? a(item, flip(top + i), flip(top + j)) : T{}; }));
    if constexpr (UNIT) __syncthreads(); else invert_diagonal(tile, N - top, code);
    band.template substitute<UNIT>(tile);
    band.store([&](int side, int i, Pair<T> pair) {
      if (has(top + i, side)) x(item, flip(top + i), first + side) = pair.left;
      if (has(top + i + 1, side)) x(item, flip(top + i + 1), first + side) = pair.right;
    });
    solved.raise();
  });
}
