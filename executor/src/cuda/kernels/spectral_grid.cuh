// The Hermitian eigensolver and the SVD of a square matrix, by a squad of blocks. Reflectors condense the matrix,
// divide and conquer decomposes what is left, and the reflectors are applied to its vectors.

template <class T, int N, int SIDES, int SHARED_BYTES, int LANES, int HELD, class Squad, class A, class U, class Values, class V, class Info>
DEVICE void decompose(Squad squad, i64 items, char* shared, A a, U u, Values values, V v, Info info) {
  using R = Real<T>;
  using Reduction = Condenser<T, N, SIDES, LANES, HELD, SHARED_BYTES - Squad::SHARED_BYTES, Squad>;
  using Solver = Divide<R, N, SIDES, Squad>;
  using Block = Strip<T, N, Squad::threads, SHARED_BYTES - Squad::SHARED_BYTES>;
  struct Work {
    typename Reduction::Work reduction;
    typename Solver::Work solver;
    union { typename Reduction::Spill rows; typename Block::Chunks::Spill strip; } spills[Squad::blocks];
  };
  Work& work = squad.template work<Work>();
  Reduction reduction(squad, work.reduction, (T*)(shared + Squad::SHARED_BYTES), work.spills[squad.block()].rows);
  Solver solver{squad, work.solver};
  const Block strip(shared + Squad::SHARED_BYTES, work.spills[squad.block()].strip);

  // Calls `body(side, panels, s, vectors)` for this block's strips of the vectors that are used. The sides start from opposite ends of the squad.
  auto each_strip = [&](auto body) {
    auto of_side = [&](int side, auto vectors) {
      if constexpr (is_used<decltype(vectors)>) {
        ROLLED for (int s = side ? Squad::blocks - 1 - squad.block() : squad.block(); s < Reduction::PANELS; s += Squad::blocks) body(side, work.reduction.panels[side], s, vectors);
      }
    };
    of_side(0, u), of_side(SIDES - 1, v);
  };
  squad.each_item(items, [&](i64 item) {
    const auto scale = reduction.load(of_item(a, item));
    auto value = [&](int k) { return scale.unscaled(R(solver.value(k))); };
    if (scale.finite()) {
      reduction.reduce(work.solver.diagonal, work.solver.beside);
      each_strip([&](int, auto* panels, int s, auto) { strip.complete(panels[s], s * STRIP); });
      solver.template solve<is_used<U>, is_used<V>>();
    }
    const bool failed = !scale.finite() || !is_finite(value(0)) || !is_finite(value(N - 1));
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = failed ? NOT_FINITE : 0;
    if constexpr (is_used<Values>) squad.each_entry(1, N, [&](int, int k) { values(item, k) = failed ? not_a_number<R>() : value(k); });
    each_strip([&](int side, auto* panels, int s, auto vectors) {
      const int k = s * STRIP + strip.column();
      if (failed) strip.fill(true, [](int) { return not_a_number<T>(); });
      else strip.fill(k < N, [x = solver.vector(side, least(k, N - 1))](int i) { return from_real<T>(x(i)); });
      strip.finish(panels, failed ? 0 : Reduction::PANELS, k < N, [&](int i) -> T& { return vectors(item, i, k); });
    });
  });
}

template <class T, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int SHARED_BYTES, int LANES, int HELD, class A, class Values, class Vectors, class Info>
DEVICE void eigh_grid(i64 items, char* shared, char* scratch, A a, Values values, Vectors vectors, Info info) {
  decompose<T, N, 1, SHARED_BYTES, LANES, HELD>(Squad<THREADS, BLOCKS, WORK_BYTES>{{shared}, scratch}, items, shared, a, Unused{}, values, vectors, info);
}

template <class T, int M, int N, int THREADS, int BLOCKS, i64 WORK_BYTES, int SHARED_BYTES, int LANES, int HELD, class A, class U, class S, class V, class Info>
DEVICE void svd_grid(i64 items, char* shared, char* scratch, A a, U u, S s, V v, Info info) {
  static_assert(M == N, "the planner takes a tall matrix through QR");
  decompose<T, N, 2, SHARED_BYTES, LANES, HELD>(Squad<THREADS, BLOCKS, WORK_BYTES>{{shared}, scratch}, items, shared, a, u, s, v, info);
}
