// Real and complex scalars, and the arithmetic that factorizations share.

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using i64 = long long;
using u64 = unsigned long long;

// The negative values of `info`, as in the planner.
constexpr int NOT_FINITE = -1, NO_CONVERGENCE = -2, BAD_PIVOT = -3;

template <class R> struct alignas(2 * sizeof(R)) Complex { R re, im; };
using cf32 = Complex<float>;
using cf64 = Complex<double>;

template <class T> struct Traits { using Real = T; static constexpr bool complex = false; };
template <class R> struct Traits<Complex<R>> { using Real = R; static constexpr bool complex = true; };
template <class T> using Real = typename Traits<T>::Real;
template <class T> constexpr bool is_complex = Traits<T>::complex;

template <class T> struct Doubled { using Type = double; };
template <class R> struct Doubled<Complex<R>> { using Type = cf64; };
template <class T> using Double = typename Doubled<T>::Type;

DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
template <class T> DEVICE constexpr T least(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE constexpr T greatest(T a, T b) { return a < b ? b : a; }

template <class T> DEVICE T from_real(Real<T> x) { if constexpr (is_complex<T>) return {x, 0}; else return x; }
template <class T> DEVICE T not_a_number() {
  const Real<T> x = __longlong_as_double(0x7ff8000000000000ll);
  if constexpr (is_complex<T>) return {x, x}; else return x;
}

template <class T> DEVICE Real<T> real_part(T x) { if constexpr (is_complex<T>) return x.re; else return x; }
template <class T> DEVICE Real<T> imag_part(T x) { if constexpr (is_complex<T>) return x.im; else return 0; }
// The real part is part 0 and the imaginary part 1. Every part of a real number is itself.
template <class T> DEVICE Real<T> part_of(T x, int part) { return is_complex<T> && part ? imag_part(x) : real_part(x); }
template <class T, class Part> DEVICE T from_parts(Part part) { if constexpr (is_complex<T>) return {part(0), part(1)}; else return part(0); }
template <class T> DEVICE T conjugate(T x) { if constexpr (is_complex<T>) return {x.re, -x.im}; else return x; }

template <class R> DEVICE Complex<R> operator-(Complex<R> a) { return {-a.re, -a.im}; }
template <class R> DEVICE Complex<R> operator+(Complex<R> a, Complex<R> b) { return {a.re + b.re, a.im + b.im}; }
template <class R> DEVICE Complex<R> operator-(Complex<R> a, Complex<R> b) { return {a.re - b.re, a.im - b.im}; }
template <class R> DEVICE Complex<R> operator*(Complex<R> a, R b) { return {a.re * b, a.im * b}; }
template <class R> DEVICE Complex<R> operator*(Complex<R> a, Complex<R> b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
template <class R> DEVICE bool operator==(Complex<R> a, Complex<R> b) { return a.re == b.re && a.im == b.im; }
template <class R> DEVICE bool operator!=(Complex<R> a, Complex<R> b) { return !(a == b); }

// c + a b and c - a b, as chains of fused multiply-adds.
template <class T> DEVICE T plus_product(T c, T a, T b) {
  if constexpr (is_complex<T>) return {fma(-a.im, b.im, fma(a.re, b.re, c.re)), fma(a.im, b.re, fma(a.re, b.im, c.im))};
  else return fma(a, b, c);
}
template <class T> DEVICE T minus_product(T c, T a, T b) { return plus_product(c, -a, b); }

// |re| + |im|, the size by which LAPACK chooses pivots.
template <class T> DEVICE Real<T> pivot_size(T x) { if constexpr (is_complex<T>) return fabs(x.re) + fabs(x.im); else return fabs(x); }
// |x|², unscaled.
template <class T> DEVICE Real<T> norm_squared(T x) { if constexpr (is_complex<T>) return fma(x.re, x.re, x.im * x.im); else return x * x; }
template <class T> DEVICE Real<T> magnitude(T x) { if constexpr (is_complex<T>) return hypot(x.re, x.im); else return fabs(x); }

// The word that holds the sign, the exponent and the leading bits. It orders non-negative floats, with NaN last.
DEVICE unsigned high_bits(double x) { return __double2hiint(x); }
DEVICE unsigned high_bits(float x) { return __float_as_uint(x); }
template <class R> constexpr unsigned EXPONENT_MASK = sizeof(R) == 8 ? 0x7ff00000u : 0x7f800000u;
template <class R> constexpr int EXPONENT_SHIFT = sizeof(R) == 8 ? 20 : 23;
template <class R> DEVICE R from_high_bits(unsigned bits) { if constexpr (sizeof(R) == 8) return __hiloint2double(bits, 0); else return __uint_as_float(bits); }

DEVICE u64 to_bits(double x) { return __double_as_longlong(x); }
DEVICE unsigned to_bits(float x) { return __float_as_uint(x); }
DEVICE double from_bits(u64 bits) { return __longlong_as_double(bits); }
DEVICE float from_bits(unsigned bits) { return __uint_as_float(bits); }

template <class T> DEVICE bool is_finite(T x) {
  if constexpr (is_complex<T>) return is_finite(x.re) && is_finite(x.im);
  else return (high_bits(x) & EXPONENT_MASK<T>) != EXPONENT_MASK<T>;
}

// A power of two that brings the larger part of x into [2, 4), or as near as a finite factor can.
template <class T> DEVICE Real<T> unit_scale(T x) {
  using R = Real<T>;
  constexpr unsigned mask = EXPONENT_MASK<R>, one = 1u << EXPONENT_SHIFT<R>;
  const unsigned exponent = greatest(high_bits(real_part(x)) & mask, high_bits(imag_part(x)) & mask);
  return from_high_bits<R>(mask - least(greatest(exponent, one), mask - one));
}

// 1 / x to just over half an ulp, from an estimate. Unlike division this has no branch, so other work can overlap it.
template <class R> DEVICE R refine_reciprocal(R x, R estimate) {
  const R error = fma(-x, estimate, R(1));
  return fma(estimate, sizeof(R) == 8 ? fma(error, error, error) : error, estimate);
}

// Whether a double with these high bits, of either sign, is within 2⁴⁸⁰ of 1.
DEVICE bool is_moderate(unsigned high) { return (high << 1) - (543u << 21) < (960u << 21); }

// 1 / x, if that and x are normal numbers, and for a complex x its square too.
template <class T> DEVICE T quick_reciprocal(T x) {
  if constexpr (is_complex<T>) return conjugate(x) * quick_reciprocal(norm_squared(x));
  else return refine_reciprocal(x, estimate_reciprocal(x));
}

// 1 / x. It is not finite if x is zero, if x is not finite, or if it overflows, and is finite otherwise.
template <class T> DEVICE T reciprocal(T x) {
  if constexpr (is_complex<T>) {
    const Real<T> scale = unit_scale(x);
    return quick_reciprocal(x * scale) * scale;
  } else {
    // The top bit of the exponent tells which end of the range to move away from.
    const T scale = high_bits(x) & 0x40000000u ? 0.125 : 8;
    return refine_reciprocal(x, estimate_reciprocal(x * scale) * scale);
  }
}

// 1 / √x, to about an ulp and with no branch. It is NaN unless x is positive and finite. The result comes sooner if x is
// what a subtraction left of `before`.
DEVICE double reciprocal_root(double x, double before) {
  // The hardware takes a subnormal number for zero.
  const bool tiny = high_bits(before) < 0x40000000u;
  const double scaled = x * (tiny ? 0x1p64 : 1), estimate = estimate_reciprocal_root(scaled);
  const double r = estimate * (tiny ? 0x1p32 : 1), error = fma(-scaled * estimate, estimate, 1.0);
  return fma(r * error, fma(0.375, error, 0.5), r);
}
DEVICE double reciprocal_root(double x) { return reciprocal_root(x, x); }
DEVICE float reciprocal_root(float x) {
  const float r = rsqrtf(x);
  return fma(fma(-x * r, r, 1.0f), 0.5f * r, r);
}

// The same for a normal number, sooner, and to an ulp or two.
DEVICE float quick_reciprocal_root(float x) { return estimate_reciprocal_root(x); }
DEVICE double quick_reciprocal_root(double x) {
  const double r = estimate_reciprocal_root(x), error = fma(-x * r, r, 1.0);
  return fma(r * error, fma(0.375, error, 0.5), r);
}
