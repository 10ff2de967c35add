// A matrix product, with each thread's share of the result in registers, dealt out cyclically.

template <class T, int M, int K, int N, int ROWS, int COLUMNS, class A, class B, class C>
DEVICE void product(Team<ROWS * COLUMNS> team, char*, A a, B b, C result) {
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
