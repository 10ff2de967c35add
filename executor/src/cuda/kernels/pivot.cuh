// Elimination with row pivoting in a slice of a few columns, of which each thread has some rows in registers.
// Rows stay where they are, and only their positions are swapped.

// Keeps the computation of x from being put off into a branch.
template <class T> DEVICE T pinned(T x) { if constexpr (is_complex<T>) return {opaque(x.re), opaque(x.im)}; else return opaque(x); }

// A candidate pivot, which names its holder in 11 bits. The least is "none". If EXACT, the order is LAPACK's: by size,
// and then by lower position. Otherwise the size's leading bits and the holder share one word.
template <bool EXACT> struct alignas(EXACT ? 16 : 4) Claim {
  static constexpr int WORDS = EXACT ? 3 : 1, HOLDER = 0x7ff;
  unsigned words[WORDS];

  template <class T> static DEVICE Claim of(T x, int position, int holder, bool eligible) {
    Real<T> size = real_part(x);
    if constexpr (is_complex<T>) size = pivot_size(x);
    const unsigned high = high_bits(size) << 1, low = sizeof(size) == 8 ? unsigned(to_bits(size)) : 0;
    if (!eligible) return {};
    if constexpr (EXACT) return {high, low, ~(unsigned(position) << 11 | holder)}; else return {(high | HOLDER) ^ holder};
  }
  DEVICE int holder() const { return ~words[WORDS - 1] & HOLDER; }
  DEVICE Claim held_by(int other) const {
    Claim claim = *this;
    if (words[WORDS - 1]) claim.words[WORDS - 1] ^= holder() ^ other;
    return claim;
  }

  DEVICE bool beats(Claim other) const {
    bool wins = words[WORDS - 1] > other.words[WORDS - 1];
    UNROLL for (int at = WORDS - 2; at >= 0; --at) wins = (words[at] > other.words[at]) | ((words[at] == other.words[at]) & wins);
    return wins;
  }
  DEVICE Claim best_of_warp() const {
    Claim best;
    bool level = true;
    UNROLL for (int at = 0; at < WORDS; ++at) best.words[at] = max_lanes<32>(level ? words[at] : 0), level &= words[at] == best.words[at];
    return best;
  }
  // For a whole warp.
  template <int COUNT> static DEVICE Claim best_of(const Claim* claims) {
    if constexpr (COUNT > (EXACT ? 2 : 12)) return claims[least<int>(threadIdx.x % 32, COUNT - 1)].best_of_warp();
    Claim best = claims[0];
    UNROLL for (int at = 1; at < COUNT; ++at) if (const Claim claim = claims[at]; claim.beats(best)) best = claim;
    return best;
  }
};

// With JORDAN, rows above the pivots are eliminated too, and the slice ends as multipliers with zeros for the pivots.
// Without, it ends as L and U.
template <class T, bool JORDAN, bool EXACT, int THREADS, int DOWN, int WIDTH> struct Slice {
  static constexpr int WARPS = THREADS / 32;
  static_assert(THREADS <= 512 && DOWN <= 4, "a claim has too few bits for its holder");

  struct alignas(16) Offer { T row[WIDTH], scale; int position; };
  // Each warp's best row, for even and odd steps.
  struct Offers {
    static constexpr int UNITS = ceil_div(sizeof(Offer), 32);
    alignas(16) char bytes[2][THREADS * UNITS];
    alignas(16) Claim<EXACT> claims[2][ceil_div(WARPS, 4) * 4];

    DEVICE Offer& of(int holder, int k) { return (Offer&)bytes[k % 2][(holder & 0x1e0) * UNITS]; }
  };

  T a[DOWN][WIDTH];

  static DEVICE int holder(int d) { return d << 9 | threadIdx.x; }

  // Finds the block's best row in column k, whose offer is then in `shared`.
  DEVICE Claim<EXACT> seek(Offers& shared, const int (&position)[DOWN], int k, int step) const {
    Claim<EXACT> claim;
    T candidate;
    int from;
    UNROLL for (int d = 0; d < DOWN; ++d) {
      const auto next = Claim<EXACT>::of(a[d][k], position[d], holder(d), position[d] >= step);
      if (d == 0 || next.beats(claim)) claim = next, candidate = a[d][k], from = position[d];
    }
    claim = claim.best_of_warp();
    // Every thread divides while its warp compares. A zero pivot eliminates nothing.
    const T inverse = pinned(reciprocal(candidate)), scale = candidate == T{} ? T{} : inverse;
    Offer& own = shared.of(threadIdx.x, k);
    UNROLL for (int d = 0; d < DOWN; ++d) {
      if (claim.holder() == holder(d)) UNROLL for (int c = k / 2 * 2; c < WIDTH; c += 2) (Pair<T>&)own.row[c] = {a[d][c], a[d][c + 1]};
    }
    if (threadIdx.x % 32 == 0) shared.claims[k % 2][threadIdx.x / 32] = claim;
    if (claim.holder() % 512 == threadIdx.x) own.position = from, own.scale = scale;
    __syncthreads();
    return Claim<EXACT>::template best_of<WARPS>(shared.claims[k % 2]);
  }

  // `winner` is the pivot's holder, if that is in this block.
  DEVICE void eliminate(const Offer& pivot, int winner, int (&position)[DOWN], int k, int step) {
    const T scale = pinned(pivot.scale);
    const int from = pivot.position;
    T multiplier[DOWN];
    UNROLL for (int d = 0; d < DOWN; ++d) {
      const bool idle = winner == holder(d) || (!JORDAN && position[d] < step);
      position[d] = winner == holder(d) ? step : position[d] == step ? from : position[d];
      multiplier[d] = (idle ? T{} : a[d][k]) * scale;
      if (JORDAN || !idle) a[d][k] = multiplier[d];
    }
    UNROLL for (int c = k + 1; c < WIDTH; ++c) UNROLL for (int d = 0; d < DOWN; ++d) a[d][c] = minus_product(a[d][c], multiplier[d], pivot.row[c]);
  }
};
