// Short rows that one thread holds, and their substitution with a small triangle, which is quicker than any exchange.

template <class T> struct alignas(sizeof(T) == 4 ? 8 : 16) Pair { T left, right; };

// The most entries that one instruction moves.
template <class T> struct alignas(16) Run {
  static constexpr int LENGTH = 16 / sizeof(T);
  T entries[LENGTH];
};

template <class T, int COUNT> DEVICE void load_runs(T (&x)[COUNT], const T* from) {
  UNROLL for (int at = 0; at < COUNT; at += Run<T>::LENGTH) (Run<T>&)x[at] = (const Run<T>&)from[at];
}
template <class T, int COUNT> DEVICE void store_runs(T* to, const T (&x)[COUNT]) {
  UNROLL for (int at = 0; at < COUNT; at += Run<T>::LENGTH) (Run<T>&)to[at] = (const Run<T>&)x[at];
}

// Divides x by the lower triangle at `corner`, whose rows are PITCH apart and aligned for pairs. Unless UNIT, it has
// the reciprocals of its diagonal.
template <bool UNIT, int PITCH, class E, int ORDER, class T> DEVICE void divide_by_corner(E (&x)[ORDER], const T* corner) {
  UNROLL for (int c = 0; c < ORDER; c += 2) UNROLL for (int k = c + UNIT; k < ORDER; ++k) {
    const Pair<T> pair = (const Pair<T>&)corner[k * PITCH + c];
    UNROLL for (int e = 0; e < 2; ++e) {
      const E entry = cast<E>(e ? pair.right : pair.left);
      if (k > c + e) x[k] = minus_product(x[k], entry, x[c + e]);
      if (k == c + e && !UNIT) x[k] = x[k] * entry;
    }
  }
}
