// A patch: 8 DOWN rows by 16 ACROSS columns of a product in a warp's registers, summed in double precision on the
// tensor cores. They get its transpose, so that eight lanes hold neighbouring columns and store whole sectors.

template <class T, int DOWN, int ACROSS> struct Patch {
  using R = Real<T>;
  static constexpr int ROWS = 8 * DOWN, COLUMNS = 16 * ACROSS, PARTS = sizeof(T) / sizeof(R);
  double sum[DOWN][ACROSS][PARTS][4] = {};
  const int line = opaque(int(threadIdx.x % 32 / 4)), inner = opaque(int(threadIdx.x % 4));

  // Adds the terms of eight inner indices k, from `a(row, k)` and `b(column, k)`.
  template <class A, class B> DEVICE void add(A a, B b) {
    double across[ACROSS][2][4];
    UNROLL for (int j = 0; j < ACROSS; ++j) UNROLL for (int e = 0; e < 4; ++e) {
      const T x = b(16 * j + e % 2 * 8 + line, e / 2 * 4 + inner);
      across[j][0][e] = real_part(x), across[j][1][e] = imag_part(x);
    }
    UNROLL for (int i = 0; i < DOWN; ++i) {
      const T x = a(8 * i + line, inner), y = a(8 * i + line, 4 + inner);
      const double re[2] = {real_part(x), real_part(y)}, im[2] = {imag_part(x), imag_part(y)};
      UNROLL for (int j = 0; j < ACROSS; ++j) {
        multiply_add_16x8x8(sum[i][j][0], across[j][0], re);
        if constexpr (is_complex<T>) {
          multiply_add_16x8x8(sum[i][j][1], across[j][0], im);
          multiply_add_16x8x8(sum[i][j][0], across[j][1], {-im[0], -im[1]});
          multiply_add_16x8x8(sum[i][j][1], across[j][1], re);
        }
      }
    }
  }

  template <class Put> DEVICE void store(Put put) const {
    UNROLL for (int i = 0; i < DOWN; ++i) UNROLL for (int j = 0; j < ACROSS; ++j) UNROLL for (int e = 0; e < 4; ++e) {
      T x = from_real<T>(sum[i][j][0][e]);
      if constexpr (is_complex<T>) x.im = sum[i][j][1][e];
      put(8 * i + 2 * inner + e % 2, 16 * j + e / 2 * 8 + line, x);
    }
  }
};
