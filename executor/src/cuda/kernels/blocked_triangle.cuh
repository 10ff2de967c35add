// Cholesky factorization and triangular solves by tiles, looking left. A task keeps one tile of the result in its
// block's registers, subtracts the products of earlier tiles as they appear, and writes it once.

// Factors the 8 columns from `left` that are `staged`, into the tile. Each lane of a warp factors their corner for
// itself, which needs no exchange, and solves for its share of the rows. Returns the `info` of their pivots.
template <class T> DEVICE int factor_columns(const StagedRow<T>* staged, Tile<T> tile, int left) {
  using E = Double<T>;
  constexpr int DOWN = TILE<T> / 32;
  const int lane = threadIdx.x % 32;
  E corner[8][8], a[DOWN][8];
  double before[8], scale[8];
  UNROLL for (int i = 0; i < 8; ++i) load_runs(corner[i], staged[left + i]), before[i] = real_part(corner[i][i]);
  UNROLL for (int d = 0; d < DOWN; ++d) load_runs(a[d], staged[least(left + 32 * d + lane, TILE<T> - 1)]);
  UNROLL for (int k = 0; k < 8; ++k) {
    scale[k] = reciprocal_root(real_part(corner[k][k]), before[k]);
    UNROLL for (int i = k + 1; i < 8; ++i) {
      corner[i][k] = corner[i][k] * scale[k], before[i] = real_part(corner[i][i]);
      UNROLL for (int c = k + 1; c <= i; ++c) corner[i][c] = minus_product(corner[i][c], corner[i][k], conjugate(corner[c][k]));
    }
    UNROLL for (int d = 0; d < DOWN; ++d) {
      a[d][k] = a[d][k] * scale[k];
      UNROLL for (int c = k + 1; c < 8; ++c) a[d][c] = minus_product(a[d][c], a[d][k], conjugate(corner[c][k]));
      const int below = 32 * d + lane;
      auto entry = [&](int c) { return cast<T>(d > 0 || below > c ? a[d][c] : below == c ? from_real<E>(real_part(a[d][c])) : E{}); };
      if (k % 2 && left + below < TILE<T>) tile.pair(left + below, left + k - 1) = {entry(k - 1), entry(k)};
    }
  }
  // A pivot that is not positive and finite spoils the last scale too.
  int code = 0;
  if (!is_finite(scale[7])) UNROLL for (int k = 7; k >= 0; --k) if (!is_finite(scale[k])) code = is_finite(real_part(corner[k][k])) ? left + k + 1 : NOT_FINITE;
  return code;
}

// Factors the tile whose bands the block's warps hold, 8 columns at a time, into `tile`. The first warp, whose own
// band is soon done, factors them, and gets the `info` of their pivots.
//
// Meanwhile the other warps call `prepare(block, left)` for the block of columns that is next, and the second passes
// those that are finished to `keep(left)`.
template <class T, class Prepare, class Keep> DEVICE int factor_tile(Band<T>& band, Tile<T> tile, StagedRow<T>* staged, int order, Prepare prepare, Keep keep) {
  using E = Double<T>;
  const int first = shuffle<32>(threadIdx.x / 32, 0) * 16;
  auto meet = [] { pass_barrier({1, TILE<T> / 16}); };
  auto stage = [&] { UNROLL for (int h = 0; h < 2; ++h) (Pair<E>&)staged[first + band.row + 8 * h][band.column] = {band.x[0][2 * h], band.x[0][2 * h + 1]}; };
  // Takes the 8 columns from `left` out of blocks `from` to `to` after them, which move up one. Rows that are done
  // hold anything.
  auto update = [&](int left, int from, int to) {
    E negated[4];
    UNROLL for (int e = 0; e < 4; ++e) negated[e] = E{} - cast<E>(tile.at(greatest(first + band.row + e / 2 * 8, left), left + band.column + e % 2));
    UNROLL for (int q = from; q < to; ++q) {
      const Pair<T> b = conjugate(tile.pair(least(left + 8 * q, TILE<T> - 8) + band.row, left + band.column));
      UNROLL for (int e = 0; e < 4; ++e) band.x[q - 1][e] = band.x[q][e];
      add_block(band.x[q - 1], negated, cast<E>(b.left), cast<E>(b.right));
    }
  };
  int code = 0;
  stage();
  if (first == 0) {
    ROLLED for (int left = 0; left < order; left += 8) {
      meet();
      const int failure = factor_columns(staged, tile, left);
      meet();
      if (left == 0) update(0, 1, 2), stage();
      code = code ? code : failure;
    }
  } else {
    ROLLED for (int left = 0;; left += 8) {
      if (left < order) meet();
      if (left > 0 && left <= first && left < order) update(left - 8, 2, band.BLOCKS), prepare(band.x[1], left + 8);
      if (left > 0 && first == 16) keep(left - 8);
      if (left >= order) break;
      meet();
      // Only the next 8 columns are in a hurry.
      if (left <= first) update(left, 1, 2), stage();
    }
  }
  return code;
}

// Inverts the diagonal of columns that have just been filled, as `substitute` wants it. Beyond `order` is the identity.
template <class T> DEVICE void invert_diagonal(Tile<T> tile, int order, bool failed = false, int begin = 0) {
  __syncthreads();
  const int k = threadIdx.x;
  if (k >= begin && k < TILE<T>) tile.at(k, k) = failed ? not_a_number<T>() : k < order ? reciprocal(tile.at(k, k)) : from_real<T>(1);
  __syncthreads();
}

// If HURRIED, the task just below the diagonal goes on to the diagonal tile beside it, which saves a hand-over, and
// the EARLY columns of a diagonal tile are handed over before the rest are factored.
template <class T, int N, bool HURRIED, int LAG, i64 RECORD_BYTES, class A, class L, class Info>
DEVICE void potrf_blocked(i64 items, char* shared, char* scratch, A a, L result, Info info) {
  using E = Double<T>;
  constexpr int SIDE = TILE<T>, TILES = ceil_div(N, SIDE), EARLY = !HURRIED ? 0 : is_complex<T> ? 24 : 40;
  struct Record { unsigned worst; Progress early, rows[TILES]; };  // the severity of its failure, and each row's finished tiles
  const Tile<T> tile{(T*)(shared + Tasks::SHARED_BYTES)};
  StagedRow<T>* const staged = (StagedRow<T>*)&tile.at(SIDE, 0);
  const Tile<T> own_tile = HURRIED ? Tile<T>{(T*)(staged + SIDE)} : tile;

  // Tiles are counted down each column. A column has a turn for its diagonal tile, and one for the tiles below.
  constexpr int COUNT = TILES * (TILES + 1) / 2;
  auto start_of = [](int across) { return across * (2 * TILES + 1 - across) / 2; };
  auto column_of = [&](int task) {
    int across = 0;
    UNROLL for (int gap = 1 << 14; gap; gap /= 2) if (gap < TILES && across + gap < TILES && start_of(across + gap) <= task) across += gap;
    return across;
  };
  auto turn = [&](int task) { return 2 * column_of(task) + (task > start_of(column_of(task))); };
  Tasks(shared, scratch).staggered<COUNT, LAG>(items, turn, [&](i64 item, int task) {
    const int across = column_of(task), down = across + task - start_of(across);
    if (HURRIED && across > 0 && down == across) return;
    const bool solves = down > across, factors = down <= across + HURRIED;
    Record& record = record_of<Record, RECORD_BYTES>(scratch, item);
    const Square<T, N> l{&result(item, 0, 0)};
    const int first = threadIdx.x / 32 * 16, corner = down * SIDE, top = corner + first, left = across * SIDE;

    // A band holds conjugates, so that a tile of L serves as it is.
    Band<T> band, second;
    Band<T>& diagonal = HURRIED ? second : band;
    auto load = [&](Band<T>& to, int start) {
      to.load(by_pairs([&](int i, int j) -> T {
        return l.has(top + i, 0) && start + j <= top + i ? conjugate(a(item, top + i, start + j)) : from_real<T>(start + j == top + i);
      }));
    };
    if (!HURRIED || solves) load(band, left);
    if (HURRIED && factors) load(diagonal, corner);
    bool finite = true;
    auto inspect = [&](int, int, Pair<T> pair) { finite &= is_finite(pair.left) && is_finite(pair.right); };
    band.store(inspect), second.store(inspect);
    if (!finite) atomicMax(&record.worst, severity(NOT_FINITE));

    unsigned seen = 0;
    ROLLED for (int k = 0; k < across; ++k) {
      record.rows[down].await(k + 1, record.rows[across], k + 1, seen);
      start_fill(tile, l, left, k * SIDE);
      PlainBand<T> factor;
      if (HURRIED) start_fill(own_tile, l, corner, k * SIDE);
      else if (solves) factor.load([&](int i, int j) { return conjugate(l.get(top + i, k * SIDE + j)); });
      finish_copies();
      __syncthreads();
      if (!l.has(top, 0)) continue;
      if (HURRIED || !solves) factor.load([&](int i, int j) { return conjugate(own_tile.pair(first + i, j)); });
      band.subtract(factor, tile);
      if (HURRIED && factors) diagonal.subtract(factor, own_tile);
    }
    auto receive = [&](const Progress& progress, int begin, int end) {
      progress.await(across + 1);
      start_fill(tile, l, left, left, begin, end);
      finish_copies();
      invert_diagonal(tile, end, false, begin);
      return l.has(top, 0);
    };
    PlainBand<T> last;  // what the diagonal tile has yet to lose
    if (solves) {
      if (HURRIED && receive(record.early, 0, EARLY)) band.template substitute<false>(tile, staged + first, EARLY);
      if (receive(record.rows[across], EARLY, SIDE)) band.template substitute<false, EARLY>(tile, staged + first);
      band.store([&](int i, int j, Pair<T> pair) {
        l.put(top + i, left + j, conjugate(pair));
        if (HURRIED) own_tile.pair(first + i, j) = conjugate(pair);
      });
      record.rows[down].raise();
      if (HURRIED && factors) {
        last.load([&](int i, int j) { return conjugate(own_tile.pair(first + i, j)); });
        diagonal.template subtract<2>(last, own_tile);
      }
    }
    if (!factors) return;
    auto prepare = [&](auto& block, int column) {
      if (HURRIED && solves) UNROLL for (int q = 0; q < last.BLOCKS; ++q) {
        E factor[4];
        UNROLL for (int e = 0; e < 4; ++e) factor[e] = cast<E>(last.x[q][e]);
        const Pair<T> b = own_tile.pair(column + last.row, 8 * q + last.column);
        add_block(block, factor, cast<E>(-b.left), cast<E>(-b.right));
      }
    };
    auto keep = [&](int column) {
      UNROLL for (int start = 0; start < SIDE; start += 8) {
        const int i = start + band.row;
        if (start >= column) l.put(corner + i, corner + column + band.column, conjugate(tile.pair(i, column + band.column)));
      }
      __syncwarp();
      if (column + 8 == EARLY && threadIdx.x % 32 == 0) fence(), atomicAdd(&record.early.count, 1u);
    };
    // Only the first failure counts: the NaNs after it are its own.
    const int failure = factor_tile(diagonal, tile, staged, N % SIDE ? least(SIDE, N - corner) : SIDE, prepare, keep);
    if (failure && threadIdx.x == 0) atomicCAS(&record.worst, 0u, severity(failure > 0 ? corner + failure : failure));
    record.rows[down].raise();

    // The last tile has waited, through others, for all the rest.
    if (down < TILES - 1) return;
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

    // The products are summed apart from the right-hand side, or each would be rounded to the size of that.
    Band<T> band;
    unsigned seen = 0;
    ROLLED for (int left = begin; left < top; left += SIDE) {
      fill(tile, by_pairs([&](int i, int j) -> T { return has_row(top + i) ? a(item, flip(top + i), flip(left + j)) : T{}; }));
      solved.await((left - begin) / SIDE + 1, solved, 0, seen);
      PlainBand<T> known;
      known.load(sides(x, left));
      if (first < K) band.subtract(known, tile);
      __syncthreads();
    }
    PlainBand<T> given;
    given.load(sides(b, top));
    UNROLL for (int q = 0; q < band.BLOCKS; ++q) UNROLL for (int e = 0; e < 4; ++e) band.x[q][e] = band.x[q][e] + cast<Double<T>>(given.x[q][e]);
    fill(tile, by_pairs([&](int i, int j) -> T { return has_row(top + i) && j + UNIT <= i ? a(item, flip(top + i), flip(top + j)) : T{}; }));
    if constexpr (UNIT) __syncthreads(); else invert_diagonal(tile, N - top, code);
    if (first < K) band.template substitute<UNIT>(tile, (StagedRow<T>*)&tile.at(SIDE, 0) + threadIdx.x / 32 * 16);
    band.store([&](int side, int i, Pair<T> pair) {
      if (has(top + i, side)) x(item, flip(top + i), first + side) = pair.left;
      if (has(top + i + 1, side)) x(item, flip(top + i + 1), first + side) = pair.right;
    });
    solved.raise();
  });
}
