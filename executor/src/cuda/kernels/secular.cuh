// The roots of the secular equation 1 + Σ weight / (pole - λ) = 0, of which one follows each pole.
//
// A pole is its value, or with SQUARES the square of that, plus a shift of its rank times a tiny spacing. Shifts are
// kept apart from values, so that the poles are distinct and every difference of two is accurate.

struct alignas(16) Pole { double value, weight; };

template <bool SQUARES> DEVICE double pole_difference(double a, double b) { return SQUARES ? (a - b) * (a + b) : a - b; }

// A root is `offset` from the nearer of its two poles.
template <bool SQUARES> struct alignas(16) Root {
  double value, shift, offset;

  DEVICE double beyond(double other_value, double other_shift) const { return pole_difference<SQUARES>(value, other_value) + (shift - other_shift) + offset; }
  DEVICE double as_value() const { return SQUARES ? sqrt(fma(value, value, shift + offset)) : value + (shift + offset); }
};

// Deals out `first` ≤ j < `end` to the LANES threads that share a sum.
template <int LANES, class Body> DEVICE void each_term(int first, int end, Body body) {
  _Pragma("unroll 4") for (int j = first + threadIdx.x % LANES; j < end; j += LANES) body(j);
}

// The root after pole i of `count` in ascending order, to the precision of R. Their weights sum to less than `bound`.
// The whole warp calls, and lanes with a count of 0 only go through the motions.
//
// Each step keeps the nearer pole's term, and fits one more pole to the rest, which converges cubically. A step that
// leaves the bracket, and every other one if they are slow, halves the bracket's logarithm instead. So it cannot fail.
template <class R, bool SQUARES, int LANES> DEVICE Root<SQUARES> root_after(int i, const Pole* poles, int count, double spacing, double bound) {
  constexpr double LAST_STEP = power_of_two<double>(sizeof(R) == 8 ? -19 : -10), NOISE = power_of_two<double>(sizeof(R) == 8 ? -51 : -30);
  constexpr double TINY = power_of_two<double>(-1000);
  constexpr int FREE_STEPS = 8, MAX_STEPS = FREE_STEPS + 2 * 64;
  Pole near = count ? poles[i] : Pole{}, far = i + 1 < count ? poles[i + 1] : Pole{};
  const double gap = i + 1 < count ? pole_difference<SQUARES>(far.value, near.value) + spacing : 2 * bound;
  // The root is x from pole `origin` towards `side`, and the function is mirrored so that it rises with x.
  double x = gap / 2, low = 0, high = x, side = 1;
  int origin = i;
  bool done = count == 0;
  ROLLED for (int step = 0; step < MAX_STEPS && __any_sync(WHOLE_WARP, !done); ++step) {
    double rest = 0, slope = 0, bend = 0, size = 0, shift = (int(threadIdx.x % LANES) - origin) * spacing;
    auto add = [&](double weight, double distance) {
      const double inverse = quick_reciprocal(distance), term = weight * inverse, derivative = term * inverse;
      rest += term, size += fabs(term), slope += derivative, bend = fma(derivative, inverse, bend);
    };
    each_term<LANES>(0, done ? 0 : count, [&, offset = side * x](int j) {
      const Pole pole = poles[j];
      add(unsigned(j - i) < 2 ? 0 : pole.weight, pole_difference<SQUARES>(pole.value, near.value) + shift - offset);
      shift += LANES * spacing;
    });
    rest = 1 + sum_lanes<LANES>(rest), slope = TINY + sum_lanes<LANES>(slope), bend = sum_lanes<LANES>(bend), size = 1 + sum_lanes<LANES>(size);
    if (done) continue;
    if (step == 0 && fma(rest, x, far.weight - near.weight) < 0) swap_if(true, near, far), origin = i + 1, side = -1;
    rest *= side, bend *= side;
    add(far.weight, gap - x);

    const double excess = fma(rest, x, -near.weight);
    if (excess < 0) low = x;
    else high = x, low = greatest(low, 0.5 * near.weight * quick_reciprocal(rest));
    // With the fitted pole 1 / `fitted` beyond x, the next x solves a x² + b x = c.
    const double fitted = bend * quick_reciprocal(slope), reach = fma(fitted, x, 1.0);
    const double a = fma(-rest, fitted, slope), b = fma(rest, reach, fma(near.weight, fitted, -slope * x)), c = near.weight * reach;
    const double discriminant = fma(b, b, 4 * a * c), sum = fma(discriminant, quick_reciprocal_root(discriminant), fabs(b));
    const double next = (b > 0 ? 2 * c : sum) * quick_reciprocal(b > 0 ? sum : 2 * a);
    if (fabs(next - x) <= LAST_STEP * x) x = next, done = true;
    else if (fabs(excess) <= NOISE * size * x || high - low <= NOISE * high) done = true;
    else if (next > low && next < high && (step < FREE_STEPS || step % 2)) x = next;
    else x = sqrt(low * high);
  }
  return {near.value, origin * spacing, side * x};
}
