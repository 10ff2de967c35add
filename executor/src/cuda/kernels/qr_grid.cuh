// Householder QR by a squad of blocks, one reflector at a time: with pivoting, or for columns too long for strips.
//
// A group of LANES threads takes a column into registers, HEIGHT entries each. A column too long for a group is cut
// into slices, whose inner products meet in global memory. If there are none, Q is applied in one pass.

template <class T, int M, int N, int Q_COLUMNS, bool PIVOTING, int LANES, int HEIGHT, class Squad> struct Householder {
  using R = Real<T>;
  static constexpr int STEPS = least(M, N), SLICE = LANES * HEIGHT, SLICES = (M - 1) / SLICE + 1;

  // What is left of a slice for step k: the squared norm below row k, and the unscaled norm from row k.
  struct Remainder { R rest, norm; int column; };
  struct Work {
    T columns[N][M];  // in A's order, scaled: R above the diagonal and the reflectors below
    T products[greatest(N, Q_COLUMNS)][SLICES];
    Reflector<T> reflectors[STEPS];
    Remainder remainders[2][N][SLICES];  // by the parity of the step, and the column's place
    unsigned slice_bits[N][SLICES];
    ColumnScale<R> scales[N];
    int order[N];
  };
  Squad& squad;
  Work& work;

  // The share of a slice that one thread holds.
  struct Part {
    int place, slice;
    bool live;
    T x[HEIGHT];

    DEVICE int row(int l) const { return slice * SLICE + l * LANES + threadIdx.x % LANES; }
    DEVICE bool leads() const { return live && threadIdx.x % LANES == 0; }
    template <class Column> DEVICE void load(Column column) { UNROLL for (int l = 0; l < HEIGHT; ++l) x[l] = live && row(l) < M ? column(row(l)) : T{}; }
    template <class Column> DEVICE void store(Column column) const { UNROLL for (int l = 0; l < HEIGHT; ++l) if (live && row(l) < M) column(row(l)) = x[l]; }
  };

  template <class Body> DEVICE void each_part(int first, int last, Body body) {
    squad.template each_task<LANES>((last - first) * SLICES, [&](int task, bool live, int end) {
      Part part{first + task / SLICES, task % SLICES, live};
      body(part, first + ceil_div(end, SLICES));
    });
  }
  template <class X> DEVICE X sum_group(X x) { return squad.folder.template sum<1, LANES>(x); }
  template <class X, class Term> DEVICE X sum_slices(Term term) {
    if constexpr (SLICES == 1) return term(0);
    X sum{};
    for (int slice = threadIdx.x % LANES; slice < SLICES; slice += LANES) sum = sum + term(slice);
    return sum_group(sum);
  }
  DEVICE auto stored(int j) const { return [column = work.columns[j]](int i) -> T& { return column[i]; }; }

  // Sets down what step k needs to know of a part.
  DEVICE void measure(const Part& part, int column, int k) {
    Complex<R> sums{};
    UNROLL for (int l = 0; l < HEIGHT; ++l) {
      const R squared = norm_squared(part.x[l]);
      sums = sums + Complex<R>{part.row(l) > k ? squared : 0, PIVOTING && part.row(l) == k ? squared : 0};
    }
    const R rest = sum_group(sums.re), norm = PIVOTING ? work.scales[column].unscaled(sqrt(rest + sum_group(sums.im))) : 0;
    if (part.leads()) work.remainders[k % 2][part.place][part.slice] = {rest, norm, column};
  }

  struct Step { Reflector<T> reflector; int column; };
  DEVICE Step recorded(int k) const { return {work.reflectors[k], PIVOTING ? work.order[k] : k}; }

  // Applies steps `low` to `high` to the columns in places `first` to `last`, and then calls `finish(part)`. Going
  // backward applies Q and not Qᴴ. If the columns are the `identity`'s, later steps do nothing to earlier places.
  template <bool BACKWARD, class Columns, class Steps, class Finish>
  DEVICE void reflect(int first, int last, int low, int high, bool identity, Columns columns, Steps steps, Finish finish) {
    T u[HEIGHT];
    auto fetch = [&](const Part& part, int k) {
      const Step step = steps(k);
      UNROLL for (int l = 0; l < HEIGHT; ++l) {
        const int i = part.row(l);
        u[l] = i > k && i < M ? work.columns[step.column][i] : i == k ? step.reflector.head : T{};
      }
      return BACKWARD ? step.reflector.factor : conjugate(step.reflector.factor);
    };
    if constexpr (SLICES > 1) {
      each_part(first, last, [&](Part& part, int) {
        part.load(columns(part.place));
        fetch(part, low);
        const T product = sum_group(inner_product(u, part.x, 0, HEIGHT));
        if (part.leads()) work.products[part.place][part.slice] = product;
      });
      squad.sync();
    }
    each_part(first, last, [&](Part& part, int end) {
      const auto column = columns(part.place);
      part.load(column);
      const int count = (identity ? least(high, end) : high) - low;
      ROLLED for (int done = 0; done < count; ++done) {
        T multiple = fetch(part, BACKWARD ? low + count - 1 - done : low + done);
        if constexpr (SLICES > 1) multiple = multiple * sum_slices<T>([&](int slice) { return work.products[part.place][slice]; });
        else multiple = multiple * sum_group(inner_product(u, part.x, 0, HEIGHT));
        UNROLL for (int l = 0; l < HEIGHT; ++l) part.x[l] = minus_product(part.x[l], u[l], multiple);
      }
      part.store(column);
      finish(part);
    });
    squad.sync();
  }

  // The first place from k on whose column has the largest remaining norm.
  DEVICE int pivot(int k) {
    R best = -1;
    int chosen = N;
    for (int place = k + threadIdx.x; place < N; place += Squad::threads) {
      const Remainder* slices = work.remainders[k % 2][place];
      R norm = slices[0].norm;
      for (int slice = 1; slice < SLICES; ++slice) norm = hypot(norm, slices[slice].norm);
      if (norm > best) best = norm, chosen = place;
    }
    return squad.folder.template largest<1, Squad::threads>(best, chosen);
  }

  // Copies A in and scales it. Returns whether it is finite.
  template <class A> DEVICE bool load(A a) {
    bool failed = false;
    each_part(0, N, [&](Part& part, int) {
      part.load([&](int i) { return a(i, part.place); });
      part.store(stored(part.place));
      unsigned bits = 0;
      UNROLL for (int l = 0; l < HEIGHT; ++l) bits = greatest(bits, exponent_bits(part.x[l]));
      bits = squad.folder.template most<1, LANES>(bits);
      failed |= !ColumnScale<R>{bits}.finite();
      if (part.leads()) work.slice_bits[part.place][part.slice] = bits;
    });
    squad.each_entry(1, N, [&](int, int j) { work.order[j] = j; });
    if (squad.any(failed)) return false;
    squad.each_entry(1, N, [&](int, int j) {
      unsigned bits = 0;
      for (int slice = 0; slice < SLICES; ++slice) bits = greatest(bits, work.slice_bits[j][slice]);
      work.scales[j] = {bits};
    });
    squad.sync();
    each_part(0, N, [&](Part& part, int) {
      const ColumnScale<R> scale = work.scales[part.place];
      part.load([&](int i) { return scale.scaled(work.columns[part.place][i]); });
      part.store(stored(part.place));
      measure(part, part.place, 0);
    });
    squad.sync();
    return true;
  }

  // Factors A. Returns whether it and R are finite.
  template <class A> DEVICE bool factor(A a) {
    if (!load(a)) return false;
    ROLLED for (int k = 0; k < STEPS; ++k) {
      const auto& remainders = work.remainders[k % 2];
      const int chosen = PIVOTING ? pivot(k) : k, column = PIVOTING ? remainders[chosen][0].column : k;
      const Step step{reflector_of(work.columns[column][k], sum_slices<R>([&](int slice) { return remainders[chosen][slice].rest; })), column};
      if (squad.lane() == 0) work.reflectors[k] = step.reflector, work.order[k] = column;
      auto column_at = [&](int place) { return PIVOTING ? remainders[place == chosen ? k : place][0].column : place; };
      reflect<false>(k + 1, N, k, k + 1, false, [&](int place) { return stored(column_at(place)); }, [&](int) { return step; }, [&](const Part& part) {
        measure(part, column_at(part.place), k + 1);
        if (PIVOTING && N > M && part.leads()) work.order[part.place] = column_at(part.place);
      });
    }
    bool overflowed = false;
    squad.each_entry(N, STEPS, [&](int place, int i) { overflowed |= !is_finite(upper(i, place)); });
    return !squad.any(overflowed);
  }

  // An entry of R.
  DEVICE T upper(int i, int place) const {
    if (i > place) return T{};
    const int j = work.order[place];
    return work.scales[j].unscaled(i == place ? from_real<T>(work.reflectors[i].diagonal) : work.columns[j][i]);
  }

  // Multiplies the M × Q_COLUMNS matrix `x`, which the squad has just written, by Q.
  template <class X> DEVICE void multiply(X x, bool identity) {
    constexpr int AT_ONCE = SLICES > 1 ? 1 : STEPS;
    squad.sync();
    ROLLED for (int low = STEPS - AT_ONCE; low >= 0; low -= AT_ONCE) {
      reflect<true>(identity ? low : 0, Q_COLUMNS, low, low + AT_ONCE, identity, [&](int j) { return [=](int i) -> T& { return x(i, j); }; },
                    [&](int k) { return recorded(k); }, [](const Part&) {});
    }
  }
};

template <class T, int M, int N, bool PIVOTING, bool FULL, int THREADS, int BLOCKS, i64 WORK_BYTES, int LANES, int HEIGHT,
          class A, class Q, class Upper, class Columns, class Info>
DEVICE void qr_grid(i64 items, char* shared, char* scratch, A a, Q q, Upper r, Columns columns, Info info) {
  constexpr int STEPS = least(M, N), Q_COLUMNS = FULL ? M : STEPS;
  Squad<THREADS, BLOCKS, WORK_BYTES> squad{{shared}, scratch};
  using Factors = Householder<T, M, N, Q_COLUMNS, PIVOTING, LANES, HEIGHT, decltype(squad)>;
  Factors factors{squad, squad.template work<typename Factors::Work>()};
  squad.each_item(items, [&](i64 item) {
    const bool finite = factors.factor([&](int i, int j) { return a(item, i, j); });
    if constexpr (is_used<Info>) if (squad.lane() == 0) info(item) = finite ? 0 : NOT_FINITE;
    if constexpr (is_used<Columns>) squad.each_entry(1, N, [&](int, int j) { columns(item, j) = factors.work.order[j]; });
    if constexpr (is_used<Upper>) squad.each_entry(STEPS, N, [&](int i, int j) { r(item, i, j) = finite ? factors.upper(i, j) : not_a_number<T>(); });
    if constexpr (is_used<Q>) {
      squad.each_entry(M, Q_COLUMNS, [&](int i, int j) { q(item, i, j) = finite ? from_real<T>(i == j) : not_a_number<T>(); });
      if (finite) factors.multiply([&](int i, int j) -> T& { return q(item, i, j); }, true);
    }
  });
}
