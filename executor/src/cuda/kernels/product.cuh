// A team's matrix product, with the result in registers.

// The patch with which some warps finish an m × n product soonest, as 8 DOWN + ACROSS.
DEVICE constexpr int best_patch(int m, int n, int parts, int warps) {
  int best = 0, lowest = 1 << 30;
  for (int across = 1; across <= 2; ++across) for (int down = 1; down * across * parts <= 8; ++down) {
    const int rounds = ceil_div(ceil_div(m, 8 * down) * ceil_div(n, 16 * across), warps);
    const int cost = rounds * (2 * parts * down * across + down + 2 * across);
    if (cost < lowest) lowest = cost, best = 8 * down + across;
  }
  return best;
}

// On the tensor cores, warps take patches in turn.
template <class T, int M, int K, int N, int SIZE, class A, class B, class C>
DEVICE void product_by_patches(Team<SIZE> team, A a, B b, C result) {
  constexpr int WARPS = SIZE / 32, BEST = best_patch(M, N, 1 + is_complex<T>, WARPS);
  using Own = Patch<T, BEST / 8, BEST % 8>;
  constexpr int ACROSS = ceil_div(N, Own::COLUMNS), PATCHES = ceil_div(M, Own::ROWS) * ACROSS;
  ROLLED for (int at = team.warp_number(); at < PATCHES; at += WARPS) {
    const int top = at / ACROSS * Own::ROWS, left = at % ACROSS * Own::COLUMNS;
    Own patch;
    auto add = [&](int start, int count) {
      patch.add([&](int i, int k) { return count == 8 || k < count ? a(M % Own::ROWS ? least(top + i, M - 1) : top + i, start + k) : T{}; },
                [&](int j, int k) { return count == 8 || k < count ? b(start + k, N % Own::COLUMNS ? least(left + j, N - 1) : left + j) : T{}; });
    };
#pragma unroll 4
    for (int start = 0; start + 8 <= K; start += 8) add(start, 8);
    if (K % 8) add(K / 8 * 8, K % 8);
    patch.store([&](int i, int j, T x) {
      if ((M % Own::ROWS == 0 || top + i < M) && (N % Own::COLUMNS == 0 || left + j < N)) result(top + i, left + j) = x;
    });
  }
}

// With multiply-adds, the result is dealt out cyclically.
template <class T, int M, int K, int N, int ROWS, int COLUMNS, class A, class B, class C>
DEVICE void product_by_threads(Team<ROWS * COLUMNS> team, A a, B b, C result) {
  using W = Wide<T>;
  constexpr int DOWN = least(ceil_div(M, ROWS), 8), ACROSS = least(ceil_div(N, COLUMNS), greatest<int>(256 / sizeof(W) / DOWN, 1));
  constexpr int unrolled = K * DOWN * ACROSS <= 256 ? K : 4;
  // A thread takes runs of rows, so that the lanes served together store to different banks of a tile with an odd stride.
  constexpr int SPAN = least<int>(greatest<int>(128 / sizeof(W) / ROWS, 1), COLUMNS), RUN = DOWN % SPAN ? 1 : SPAN;
  const Interleaved<ROWS, COLUMNS> place(team.lane);
  ROLLED for (int top = 0; top < M; top += DOWN * ROWS) {
    ROLLED for (int left = 0; left < N; left += ACROSS * COLUMNS) {
      auto row = [&](int i) { return top + (i / RUN * ROWS + place.row) * RUN + i % RUN; };
      auto column = [&](int c) { return left + c * COLUMNS + place.column; };
      W sum[DOWN][ACROSS] = {};
#pragma unroll unrolled
      for (int k = 0; k < K; ++k) {
        W down[DOWN];
        UNROLL for (int i = 0; i < DOWN; ++i) down[i] = cast<W>(a(least(row(i), M - 1), k));
        UNROLL for (int c = 0; c < ACROSS; ++c) {
          const W across = cast<W>(b(k, least(column(c), N - 1)));
          UNROLL for (int i = 0; i < DOWN; ++i) sum[i][c] = plus_product(sum[i][c], down[i], across);
        }
      }
      UNROLL for (int i = 0; i < DOWN; ++i)
        UNROLL for (int c = 0; c < ACROSS; ++c)
          if (row(i) < M && column(c) < N) result(row(i), column(c)) = cast<T>(sum[i][c]);
    }
  }
}

// The planner asks for patches by giving only the ROWS × COLUMNS of their lanes that read shared memory at once.
template <class T, int M, int K, int N, int ROWS, int COLUMNS, int SIZE, class A, class B, class C>
DEVICE void product(Team<SIZE> team, char*, A a, B b, C result) {
  if constexpr (ROWS * COLUMNS < SIZE) product_by_patches<T, M, K, N>(team, a, b, result);
  else product_by_threads<T, M, K, N, ROWS, COLUMNS>(team, a, b, result);
}
