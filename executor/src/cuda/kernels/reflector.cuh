// Householder's reflector H = I - factor u uᴴ, where Hᴴ takes a column to a real multiple of its first axis.
//
// It is LAPACK's, but u is not normalized: below its first entry it is the column itself, which can so be shared
// before its norm is known. QR commutes with scaling a column, so each is scaled by itself and no norm can overflow.

template <class R> using ColumnScale = Scaling<R, sizeof(R) == 8 ? 300 : 30>;

template <class T> struct Reflector {
  T head, factor;    // u's first entry, and 0 if H is the identity
  Real<T> diagonal;  // what the column becomes
};

// From the column's first entry, and the squared norm of the rest.
template <class T> DEVICE Reflector<T> reflector_of(T first, Real<T> rest) {
  using R = Real<T>;
  constexpr R negligible = power_of_two<R>(sizeof(R) == 8 ? -900 : -100);
  const R squared = norm_squared(first) + rest;
  if ((rest == 0 && imag_part(first) == 0) || squared < negligible) return {T{}, T{}, real_part(first)};
  const R diagonal = -copysign(sqrt(squared), real_part(first));
  const T head = first - from_real<T>(diagonal);
  return {head, reciprocal(conjugate(head) * -diagonal), diagonal};
}

// The same with u divided by its first entry, as LAPACK has it.
template <class T> struct UnitReflector { T inverse_head, factor; Real<T> diagonal; };

template <class T> DEVICE UnitReflector<T> unit_reflector_of(T first, Real<T> rest) {
  const Reflector<T> plain = reflector_of(first, rest);
  const T inverse_head = reciprocal(plain.head), factor = plain.head * -quick_reciprocal(plain.diagonal);
  return {plain.head == T{} ? T{} : inverse_head, plain.head == T{} ? T{} : factor, plain.diagonal};
}
