// One-sided Jacobi, for the SVD and the Hermitian eigenproblem alike: its rotations, and when it stops.
//
// Start from B = A and V = I, and rotate pairs of columns of both, so that B = A V throughout. The SVD makes Bᴴ B
// diagonal, and then B = U Σ. The eigensolver makes Vᴴ B diagonal. Neither matrix is ever formed: a rotation needs
// only one off-diagonal entry of it, the pair's coupling, and two diagonal ones, the columns' weights.
//
// A column of B that vanishes has no direction to give U. It is replaced by a seed far below A's rounding errors,
// which later sweeps make orthogonal to the rest like any other column, and its singular value is reported as 0.

// (x, y) ← cosine (x - conj(t) y, y + t x), where the tangent t is `slope` times the coupling.
template <class R> struct Rotation {
  R slope, sine_squared;
  R transfer;  // the weight that passes from x to y
};

// What a sweep met. Another is needed only if it met both: rotations below √ε leave couplings of order ε.
struct Sweep {
  bool coupled;  // a coupling above rounding error
  bool large;    // a rotation above √ε
};

template <class T, int M, int N, bool HERMITIAN> struct Jacobi {
  using R = Real<T>;
  static constexpr bool DOUBLE = sizeof(R) == 8;
  static constexpr int MAX_SWEEPS = 100;
  static constexpr R EPSILON = power_of_two<R>(DOUBLE ? -52 : -23), TINY = power_of_two<R>(DOUBLE ? -1000 : -124);
  // Keeps ‖A‖² below 2⁶², since rotations square it.
  static constexpr int EXPONENT = (57 - ceil_log2(i64(M) * N)) / 2;
  static constexpr R TOP = power_of_two<R>(EXPONENT);
  using Scale = Scaling<R, EXPONENT>;
  // The norm of a seed, and the weight below which a column gets one.
  static constexpr R SEED = TOP * power_of_two<R>(DOUBLE ? -200 : -25), VANISHED = SEED * SEED * power_of_two<R>(-28);

  // Unit vectors first, which settle a diagonal matrix at once, and then noise.
  static DEVICE T seed(int i, int j, int sweep) {
    if (sweep == 0) return from_real<T>(i == j ? SEED : 0);
    unsigned hash = i * 0x9e3779b1u + j * 0x85ebca6bu + sweep * 0xc2b2ae35u;
    hash = (hash ^ hash >> 16) * 0x7feb352du;
    hash = (hash ^ hash >> 15) * 0x846ca68bu;
    constexpr R unit = SEED * power_of_two<R>(-31 - ceil_log2(M) / 2);
    return from_real<T>(int(hash ^ hash >> 16) * unit);
  }

  // The rotation of at most 45° that uncouples two columns, given their coupling's `squared` magnitude. It is the
  // identity if they need none or it is not `wanted`.
  static DEVICE Rotation<R> rotation(R x_weight, R y_weight, R squared, bool wanted, Sweep& sweep) {
    const R gap = R(0.5) * (y_weight - x_weight), gap_squared = gap * gap;
    const R heavier = greatest(greatest(fabs(x_weight), fabs(y_weight)), TOP);
    const R reference = HERMITIAN ? heavier * heavier : x_weight * y_weight;
    // Among equal values any coupling asks for a large angle, which stirs up the others. So none is taken for mere
    // noise, and the bar for stopping is higher than that for turning, or some coupling would always be just over it.
    constexpr R noise = EPSILON * EPSILON * greatest(1, M / 32);
    const bool large = (squared > EPSILON / 2 * reference) | (squared > 2 * EPSILON * gap_squared);
    const bool turns = wanted & (squared > TINY) & (!large | (squared > noise * reference));
    sweep.coupled |= turns & (squared > 16 * noise * reference);
    sweep.large |= turns & large;
    const R radius_squared = gap_squared + squared, inverse_radius = quick_reciprocal_root(radius_squared);
    const R inverse_adjacent = quick_reciprocal(fma(radius_squared, inverse_radius, fabs(gap)));
    const R slope = turns ? copysign(inverse_adjacent, gap) : 0, transfer = squared * slope;
    return {slope, turns ? fabs(transfer) * (R(0.5) * inverse_radius) : 0, transfer};
  }

  // A column's singular value or eigenvalue, still scaled. Dividing by ‖v‖² undoes the drift of their common length.
  static DEVICE R value(R weight, R v_squared, bool seeded) {
    if constexpr (HERMITIAN) return weight / v_squared;
    else return seeded && weight < 16 * SEED * SEED ? 0 : sqrt(weight / v_squared);
  }

  // Whether column i comes before column j in the results.
  static DEVICE bool precedes(R i_value, int i, R j_value, int j) {
    return i_value == j_value ? i < j : HERMITIAN ? i_value < j_value : i_value > j_value;
  }
};
