// Cholesky factorization by panels, looking left, within the result's packed tile.
//
// A panel is 8 real or 4 complex columns. The tensor cores take all earlier columns out of it, in double precision.
// Each warp then factors its diagonal block, a row to each lane, and with it the warp's share of the other rows.

// Subtracts L Lᴴ, over the columns before `first`, from the panel that starts there. Bands of 16 rows are counted from
// the bottom and dealt out to the warps. This warp has at most BANDS.
template <int N, int WARPS, int BANDS, class T> DEVICE void subtract_earlier(T* tile, int first, int warp) {
  if (N - 16 * (warp + WARPS * (BANDS - 1)) <= first) {
    if constexpr (BANDS > 1) subtract_earlier<N, WARPS, BANDS - 1>(tile, first, warp);
    return;
  }
  constexpr int PARTS = 1 + is_complex<T>, SIDE = 2 / PARTS, WIDTH = 8 / PARTS, BYTES = sizeof(T);
  // Columns two apart start in different banks modulo 4, so lanes that are served together take rows four apart.
  const int group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * SIDE, top = N - 16 * (warp + 1) + group % 4 * 4 + group / 4;
  auto row_at = [&](int band, int half) { return top - 16 * WARPS * band + 2 * half; };
  auto in_triangle = [&](int band, int half, int e) { return band < BANDS - 1 - (WARPS == 1) || row_at(band, half) >= first + column + e; };
  auto at = [&](int band, int half, int e) -> T& { return (tile + packed_lower<N>(top, first + column + e))[row_at(band, half) - top]; };

  double rest[BANDS][4];
  UNROLL for (int band = 0; band < BANDS; ++band) UNROLL for (int e = 0; e < 4; ++e)
    rest[band][e] = part_of(in_triangle(band, e / 2, e % SIDE) ? at(band, e / 2, e % SIDE) : T{}, e % 2);

  // In bytes: where this lane's columns would have their row 0, and how far on the next panel's do.
  int start[SIDE], advance[SIDE];
  UNROLL for (int e = 0; e < SIDE; ++e)
    start[e] = opaque(packed_lower<N>(0, column + e) * BYTES), advance[e] = packed_lower<N>(0, column + e + WIDTH) * BYTES - start[e];
  auto entry = [&](int i, int shift, int e) { return double(part_of(((T*)((char*)(tile + i) + start[e % SIDE]))[shift], e)); };
  const int across = least(first + group / PARTS, N - 1);
  const bool imaginary = is_complex<T> && group % 2;
#pragma unroll (BANDS > 2 ? 1 : 2)
  for (int k = 0; k < first; k += WIDTH) {
    const double x = entry(across, 0, 0), y = entry(across, 0, 1), right[2] = {imaginary ? y : -x, imaginary ? -x : -y};
    UNROLL for (int band = 0; band < BANDS; ++band) {
      double left[4];
      UNROLL for (int e = 0; e < 4; ++e) {
        const int row = row_at(band, e % 2);
        left[e] = 16 * WARPS * (band + 1) > N ? entry(greatest(row, 0), 0, e / 2) : entry(top, row - top, e / 2);
      }
      multiply_add_16x8x8(rest[band], left, right);
    }
    UNROLL for (int e = 0; e < SIDE; ++e) start[e] += advance[e], advance[e] -= WIDTH * WIDTH * BYTES;
  }
  UNROLL for (int band = 0; band < BANDS; ++band) UNROLL for (int half = 0; half < 2; ++half) UNROLL for (int e = 0; e < SIDE; ++e)
    if (in_triangle(band, half, e)) at(band, half, e) = from_parts<T>([&](int part) { return Real<T>(rest[band][2 * half + e + part]); });
}

// The operand's tile is either apart from the result's or the same, in which case the first copy compiles to nothing.
template <class T, int N, int ROWS, int WARPS, class A, class L, class Info>
DEVICE void potrf_panels(Team<32 * WARPS> team, char*, A a, L l, Info info) {
  using R = Real<T>;
  constexpr int WIDTH = is_complex<T> ? 4 : 8, AT_ONCE = WIDTH + WARPS * (32 - WIDTH);
  fill_triangle<N>(team, l, a);
  team.sync();
  T* const tile = &l(0, 0);
  const int warp = team.warp_number(), lane = team.lane % 32;
  // Every warp has the diagonal block in its first lanes.
  const int own = lane < WIDTH ? lane : lane + warp * (32 - WIDTH);

  int code = 0;
  ROLLED for (int first = 0; first < N; first += WIDTH) {
    if (first > 0) {
      subtract_earlier<N, WARPS, ceil_div(greatest(N - WIDTH, 1), 16 * WARPS)>(tile, first, warp);
      team.sync();
    }
    const int height = N - first, last = own < height ? own : -1;  // the last column that this lane's row has
    int start[WIDTH] = {packed_lower<N>(first, first)};            // where each column has row `first`
    UNROLL for (int j = 1; j < WIDTH; ++j) start[j] = start[j - 1] + height - j;
    T x[WIDTH];
    UNROLL for (int j = 0; j < WIDTH; ++j) x[j] = j <= last ? (tile + own)[start[j]] : T{};
    if (WARPS > 1) team.sync();

    if (warp == 0 || WIDTH + warp * (32 - WIDTH) < height) {
      T corner[WIDTH][WIDTH];
      R pivot[WIDTH] = {real_part(x[0])}, scale[WIDTH];
      UNROLL for (int j = 0; j < WIDTH; ++j) {
        pivot[j] = shuffle<32>(pivot[j], j);
        scale[j] = pivot_scale(pivot[j]);
        x[j] = x[j] * scale[j];
        // The next pivot's lane need not wait for the others.
        if (j + 1 < WIDTH) pivot[j + 1] = real_part(minus_product(x[j + 1], x[j], conjugate(x[j])));
        UNROLL for (int c = j + 1; c < WIDTH; ++c) {
          corner[c][j] = conjugate(shuffle<32>(x[j], c));
          x[c] = minus_product(x[c], x[j], corner[c][j]);
        }
      }
      UNROLL for (int j = 0; j < WIDTH; ++j)
        if (j <= (warp == 0 || lane >= WIDTH ? last : -1)) (tile + own)[start[j]] = is_complex<T> && j == own ? from_real<T>(real_part(x[j])) : x[j];
      ROLLED for (int i = AT_ONCE + team.lane; N > AT_ONCE && i < height; i += team.size) {
        UNROLL for (int j = 0; j < WIDTH; ++j) x[j] = (tile + i)[start[j]];
        UNROLL for (int j = 0; j < WIDTH; ++j) {
          (tile + i)[start[j]] = x[j] = x[j] * scale[j];
          UNROLL for (int c = j + 1; c < WIDTH; ++c) x[c] = minus_product(x[c], x[j], corner[c][j]);
        }
      }
      // A bad pivot spoils all later ones.
      if (!code && !is_finite(scale[WIDTH - 1])) {
        UNROLL for (int j = WIDTH - 1; j >= 0; --j) if (j < height && !is_finite(scale[j])) code = info_of_bad_pivot(first + j, pivot[j]);
      }
    }
    team.sync();
  }
  if (team.any(code)) fill_triangle<N>(team, l, [](int, int) { return not_a_number<T>(); });
  if constexpr (is_used<Info>) if (team.lane == 0) info() = code;
}
