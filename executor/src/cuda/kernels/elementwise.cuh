// The planner's `Function`s and `Fold`s, with NumPy's meaning. Half precision reaches them as float.

struct f16 { unsigned short bits; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_integer = is_same<T, int> || is_same<T, i64> || is_same<T, bool>;

template <class To, class From> DEVICE To cast(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_same<From, f16>) return cast<To>(half_to_float(x.bits));
  else if constexpr (is_same<To, bool>) return x != From{};
  else if constexpr (is_complex<To>) return {Real<To>(real_part(x)), Real<To>(imag_part(x))};
  else if constexpr (is_complex<From>) return cast<To>(x.re);
  else if constexpr (is_same<To, f16> && is_same<From, float>) return {round_to_half(x)};
  else if constexpr (is_same<To, f16>) return {round_to_half(double(x))};
  else if constexpr (is_integer<To> && !is_integer<From>) {
    constexpr To top = ~0ull >> (65 - 8 * sizeof(To));
    return x != x ? 0 : x >= From(top) ? top : x <= From(-top - 1) ? -top - 1 : To(x);
  } else return To(x);
}

namespace function {

// Integers wrap, which C++ promises only of unsigned ones.
template <class T> DEVICE T add(T a, T b) { if constexpr (is_integer<T>) return T(u64(a) + u64(b)); else return a + b; }
template <class T> DEVICE T subtract(T a, T b) { if constexpr (is_integer<T>) return T(u64(a) - u64(b)); else return a - b; }
template <class T> DEVICE T multiply(T a, T b) { if constexpr (is_integer<T>) return T(u64(a) * u64(b)); else return a * b; }
template <class T> DEVICE T negative(T x) { if constexpr (is_integer<T>) return subtract(T{}, x); else return -x; }

// Smith's method, with both sides halved where a sum of their parts could overflow.
template <class T> DEVICE T divide(T a, T b) {
  if constexpr (is_complex<T>) {
    using R = Real<T>;
    if (b == T{}) return {a.re / fabs(b.re), a.im / fabs(b.im)};
    if (!is_finite(pivot_size(a) + pivot_size(b))) a = a * R(0.5), b = b * R(0.5);
    if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    const R ratio = b.im / b.re, scale = fma(b.im, ratio, b.re);
    return {fma(a.im, ratio, a.re) / scale, fma(-a.re, ratio, a.im) / scale};
  } else {
    return a / b;
  }
}

template <class T> DEVICE T remainder(T a, T b) {
  T rest;
  if constexpr (is_integer<T>) rest = b == 0 || b == T(-1) ? 0 : a % b;
  else rest = fmod(a, b), rest = rest == 0 ? copysign(rest, b) : rest;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> DEVICE T floor_divide(T a, T b) {
  if constexpr (is_integer<T>) {
    return b == 0 ? 0 : b == T(-1) ? negative(a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    const T rest = fmod(a, b);
    return b == 0 ? a / b : rint((a - rest) / b) - T(rest != 0 && (rest < 0) != (b < 0));
  }
}

template <class T> DEVICE Real<T> abs(T x) { if constexpr (is_integer<T>) return x < T{} ? negative(x) : x; else return magnitude(x); }
template <class T> DEVICE Real<T> real(T x) { return real_part(x); }
template <class T> DEVICE Real<T> imag(T x) { return imag_part(x); }
template <class T> DEVICE T conj(T x) { return conjugate(x); }
template <class T> DEVICE Real<T> angle(T x) { return atan2(imag_part(x), real_part(x)); }
template <class R> DEVICE Complex<R> complex(R re, R im) { return {re, im}; }
template <class T> DEVICE bool finite(T x) { if constexpr (is_integer<T>) return true; else return is_finite(x); }

template <class T> DEVICE T sqrt(T x) {
  if constexpr (is_complex<T>) {
    using R = Real<T>;
    if (x == T{}) return {0, x.im};
    if (x.im == x.im && !is_finite(x.im)) return {fabs(x.im), x.im};
    const R shrink = pivot_size(x) > 1 ? 0.25 : 4, grow = pivot_size(x) > 1 ? 2 : 0.5;
    const R large = grow * ::sqrt((fabs(x.re) * shrink + magnitude(x * shrink)) / 2), small = fabs(x.im) / large / 2;
    return x.re >= 0 ? T{large, copysign(small, x.im)} : T{small, copysign(large, x.im)};
  } else {
    return ::sqrt(x);
  }
}

template <class T> DEVICE T exp(T x) {
  if constexpr (is_complex<T>) {
    const Real<T> size = ::exp(x.re);
    return x.im == 0 || size == 0 ? T{size, x.im == 0 ? x.im : 0} : T{size * ::cos(x.im), size * ::sin(x.im)};
  } else {
    return ::exp(x);
  }
}

template <class T> DEVICE T log(T x) { if constexpr (is_complex<T>) return {::log(magnitude(x)), angle(x)}; else return ::log(x); }
template <class T> DEVICE T sin(T x) { if constexpr (is_complex<T>) return {::sin(x.re) * cosh(x.im), ::cos(x.re) * sinh(x.im)}; else return ::sin(x); }
template <class T> DEVICE T cos(T x) { if constexpr (is_complex<T>) return {::cos(x.re) * cosh(x.im), -::sin(x.re) * sinh(x.im)}; else return ::cos(x); }

template <class T> DEVICE T power(T a, T b) {
  if constexpr (is_integer<T>) {
    if (b < T{} && abs(a) != 1) return 0;
    T product = 1;
    for (u64 bits = b < T{} ? u64(b) & 1 : u64(b); bits; bits /= 2, a = multiply(a, a)) product = bits & 1 ? multiply(product, a) : product;
    return product;
  } else if constexpr (is_complex<T>) {
    return b == T{} ? from_real<T>(1) : a == T{} && b.re > 0 ? T{} : exp(b * log(a));
  } else {
    return pow(a, b);
  }
}

template <class T> DEVICE T invert(T x) { if constexpr (is_same<T, bool>) return !x; else return ~x; }
template <class T> DEVICE T both(T a, T b) { return a & b; }
template <class T> DEVICE T either(T a, T b) { return a | b; }

// Complex numbers are ordered by real part, then by imaginary part.
template <class T> DEVICE bool less(T a, T b) { if constexpr (is_complex<T>) return a.re < b.re || (a.re == b.re && a.im < b.im); else return a < b; }
template <class T> DEVICE bool less_equal(T a, T b) { if constexpr (is_complex<T>) return less(a, b) || a == b; else return a <= b; }
template <class T> DEVICE bool equal(T a, T b) { return a == b; }
template <class T> DEVICE bool not_equal(T a, T b) { return a != b; }
template <class T> DEVICE T minimum(T a, T b) { return b != b || less(b, a) ? b : a; }
template <class T> DEVICE T maximum(T a, T b) { return b != b || less(a, b) ? b : a; }

}  // namespace function

// What arithmetic on T is done in.
template <class T> struct Widen { using Type = T; };
template <> struct Widen<f16> { using Type = float; };
template <class T> using Wide = typename Widen<T>::Type;

// Index arithmetic, in as few bits as its operand has.
template <class Index, class Last> DEVICE auto clamp_index(Index index, Last last) { return index < 0 ? 0 : index > last ? last : index; }
DEVICE unsigned as_unsigned(int index) { return index; }
DEVICE u64 as_unsigned(i64 index) { return index; }
