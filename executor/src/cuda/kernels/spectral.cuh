// What QR, the SVD and the eigensolver share: exact scaling, and sums over threads that may span warps.

template <class R> DEVICE constexpr R power_of_two(int exponent) {
  R x = 1;
  for (; exponent > 0; --exponent) x *= 2;
  for (; exponent < 0; ++exponent) x /= 2;
  return x;
}

DEVICE constexpr int ceil_log2(i64 n) {
  int bits = 0;
  while (i64(1) << bits < n) ++bits;
  return bits;
}

template <class T> DEVICE void swap_if(bool condition, T& a, T& b) {
  const T old = a;
  a = condition ? b : old, b = condition ? old : b;
}

// An entry of a Hermitian matrix, from its lower triangle.
template <class T, class A> DEVICE T hermitian_entry(A a, int i, int j) {
  const T x = a(greatest(i, j), least(i, j));
  return i == j ? from_real<T>(real_part(x)) : i > j ? x : conjugate(x);
}

// The exponent bits of the larger part of x. They are all ones if it is not finite.
template <class T> DEVICE unsigned exponent_bits(T x) {
  constexpr unsigned mask = EXPONENT_MASK<Real<T>>;
  return greatest(high_bits(real_part(x)) & mask, high_bits(imag_part(x)) & mask);
}

// Takes entries whose greatest `exponent_bits` are given to just above 2^EXPONENT, where their squares are safe, and back.
template <class R, int EXPONENT> struct Scaling {
  unsigned bits;

  DEVICE bool finite() const { return bits != EXPONENT_MASK<R>; }
  template <class T> DEVICE T scaled(T x) const {
    constexpr R top = power_of_two<R>(EXPONENT);
    return x * unit_scale(from_high_bits<R>(bits)) * top;
  }
  template <class T> DEVICE T unscaled(T x) const {
    constexpr R bottom = power_of_two<R>(-1 - EXPONENT);
    return x * bottom * from_high_bits<R>(greatest(bits, 1u << EXPONENT_SHIFT<R>));
  }
};

// Combines a value of at most 16 bytes over COUNT threads that are STRIDE apart, STRIDE being at most a warp.
// All of them get the same bits. If they span warps, the whole block must call, and there is a barrier.
template <int THREADS, int MAX_STRIDE> struct Folder {
  static constexpr int HALF_BYTES = THREADS / 32 * MAX_STRIDE * 16;
  char* shared;  // two halves, used in turn so that one barrier a call is enough
  int half = 0;

  template <int STRIDE, int COUNT, class T, class Combine> DEVICE T fold(T x, Combine combine) {
    constexpr int SPAN = STRIDE * COUNT, WARPS = SPAN / 32;
    UNROLL for (int gap = STRIDE; gap < least(SPAN, 32); gap *= 2) x = combine(x, exchange(x, gap));
    if constexpr (WARPS > 1) {
      T* partial = (T*)(shared + half) + threadIdx.x % STRIDE;
      const int warp = threadIdx.x / 32, first = warp / WARPS * WARPS;
      half ^= HALF_BYTES;
      if (threadIdx.x % 32 < STRIDE) partial[warp * STRIDE] = x;
      __syncthreads();
      x = partial[first * STRIDE];
      UNROLL for (int other = 1; other < WARPS; ++other) x = combine(x, partial[(first + other) * STRIDE]);
    }
    return x;
  }
  template <int STRIDE, int COUNT, class T> DEVICE T sum(T x) { return fold<STRIDE, COUNT>(x, [](T a, T b) { return a + b; }); }
  template <int STRIDE, int COUNT, class T> DEVICE T most(T x) { return fold<STRIDE, COUNT>(x, [](T a, T b) { return greatest(a, b); }); }

  // The least `index` among the threads whose `size` is the greatest.
  template <int STRIDE, int COUNT, class R> DEVICE int largest(R size, int index) {
    return ~most<STRIDE, COUNT>(size == most<STRIDE, COUNT>(size) ? ~unsigned(index) : 0u);
  }
};

// Sums each of several values over each aligned run of WIDTH lanes, and gives a lane the one of its number modulo COUNT.
// Each exchange halves how many a lane has, so this takes about one shuffle for each.
template <int WIDTH = 32, int DONE = 1, class T, int COUNT> DEVICE T sum_each(const T (&x)[COUNT]) {
  if constexpr (COUNT > 1) {
    T half[COUNT / 2];
    UNROLL for (int j = 0; j < COUNT / 2; ++j) {
      T kept = x[j], given = x[j + COUNT / 2];
      swap_if(threadIdx.x & COUNT / 2, kept, given);
      half[j] = kept + exchange(given, COUNT / 2);
    }
    return sum_each<WIDTH, 2 * DONE>(half);
  } else {
    T sum = x[0];
    UNROLL for (int gap = DONE; gap < WIDTH; gap *= 2) sum = sum + exchange(sum, gap);
    return sum;
  }
}

// Σ conj(x[l]) y[l] over FIRST ≤ l < LAST, in two chains to halve the latency.
template <class T> DEVICE T inner_product(const T* x, const T* y, int first, int last) {
  T even{}, odd{};
  UNROLL for (int l = first; l < last; ++l) {
    T& chain = (l - first) % 2 && last - first > 4 ? odd : even;
    chain = plus_product(chain, conjugate(x[l]), y[l]);
  }
  return last - first > 4 ? even + odd : even;
}

// sum + Re(conj(x) y).
template <class T> DEVICE Real<T> plus_real_product(Real<T> sum, T x, T y) {
  if constexpr (is_complex<T>) return fma(x.im, y.im, fma(x.re, y.re, sum));
  else return fma(x, y, sum);
}
