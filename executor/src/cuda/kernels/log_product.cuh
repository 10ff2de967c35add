// The logarithm and the sign of a product. Its exponent is kept apart, so there is one logarithm and no overflow.

// Scales x by a power of two to near 1, and adds what it took out to `exponent`.
template <class T> DEVICE T split_exponent(T x, int& exponent) {
  const double scale = unit_scale(x);
  exponent += 1023 - int(high_bits(scale) >> 20);
  return x * scale;
}

template <class T, int N, int ROWS, int COLUMNS, class Team, class D, class LogAbs, class Sign>
DEVICE void log_product(Team team, char*, D d, LogAbs log_abs, Sign sign) {
  using W = Double<T>;
  if (team.warp_number() > 0) return;
  W product = from_real<W>(1);
  int exponent = 0;
  for (int k = team.lane; k < N; k += Team::warp) product = split_exponent(product * split_exponent(cast<W>(d(k)), exponent), exponent);
  product = fold_lanes<Team::warp>(product, [](W a, W b) { return a * b; });
  exponent = sum_lanes<Team::warp>(exponent) + 1;
  product = split_exponent(product, exponent) * 0.5;
  if (!is_finite(product)) product = not_a_number<W>();
  if (team.lane > 0) return;
  const double size = magnitude(product);
  if constexpr (is_used<LogAbs>) log_abs() = fma(double(exponent), 0.6931471805599453, log(size));
  if constexpr (is_used<Sign> && is_complex<T>) sign() = size == 0 ? W{} : W{product.re / size, product.im / size};
  else if constexpr (is_used<Sign>) sign() = product > 0 ? 1 : product < 0 ? -1 : size;
}
