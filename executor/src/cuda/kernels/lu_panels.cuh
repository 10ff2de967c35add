// LU and Gauss-Jordan elimination by panels, of a square matrix that a team of whole warps holds for the tensor cores.
//
// A panel is 8 real or 4 complex columns, and the warps own panels in turn. The owner eliminates within its panel, a
// row to each lane, and publishes the multipliers. Every warp then finds its part of the pivot rows by substitution,
// and subtracts their multiples with one product. That is the arithmetic of one column at a time, in the same order,
// and always in double precision. As in lu.cuh, rows are never moved.

// visit(index), with a copy of its code for each index below COUNT, since registers cannot be indexed at run time.
template <int COUNT, int LOW = 0, class Visit> DEVICE void branch_to(unsigned index, Visit visit) {
  if constexpr (COUNT == 1) visit(LOW);
  else if (index < LOW + COUNT / 2) branch_to<COUNT / 2, LOW>(index, visit);
  else branch_to<COUNT - COUNT / 2, LOW + COUNT / 2>(index, visit);
}

template <class T, int N, int WARPS, bool JORDAN> struct PanelElimination {
  using W = Double<T>;
  static constexpr int PARTS = 1 + is_complex<T>, WIDTH = 8 / PARTS, PANELS = ceil_div(N, WIDTH), OWNED = ceil_div(PANELS, WARPS);
  static constexpr int BANDS = ceil_div(N, 16), ROWS = 16 * BANDS, EIGHTS = ceil_div(N, 8), DOWN = ceil_div(N, 32), SIZE = 32 * WARPS;
  static constexpr unsigned UNUSED = 255;  // the step of a row that has not been a pivot
  // Whether the next panel's owner updates that panel alone, and puts off its others until it has published. That pays
  // once warps share schedulers.
  static constexpr bool AHEAD = WARPS > 4;

  // What the owner of a panel tells the others. Panels use these in turn, so that one barrier each is enough.
  struct alignas(16) Published {
    W corner[WIDTH][WIDTH];       // the panel's part of its pivot rows, in order
    double columns[8][ROWS + 4];  // the multipliers, with a complex one's parts in neighbouring columns
    unsigned char step_of_row[ROWS];
    int odd;  // the parity of `crossings` so far
    // Where the panel passes through on its way from the owner's registers.
    DEVICE double& entry(int i, int j, int e) { return columns[j + 4 * e][i]; }
  };
  static constexpr int IN_USE = 1 + (WARPS > 1) + AHEAD;
  struct Scratch {
    Published published[IN_USE];
    alignas(16) double pivot_rows[WARPS][WIDTH][8 * OWNED + 4];
    W pivot[N], inverse[N];
    unsigned char row_of_step[N];
  };

  Team<SIZE> team;
  Scratch& shared;
  int warp, lane, row, column;
  // Of each 16 rows of each of its panels, a lane holds a pair in rows `row` and `row` + 8: the real entries in
  // `column` and `column` + 4, or the parts of the complex entry in `column`.
  double a[OWNED][BANDS][4];

  template <class A> DEVICE PanelElimination(Team<SIZE> team, char* scratch, A load)
      : team(team), shared(*(Scratch*)scratch), warp(team.warp_number()), lane(team.lane % 32), row(lane / 4), column(lane % 4) {
    UNROLL for (int o = 0; o < OWNED; ++o) UNROLL for (int i = 0; i < 2 * BANDS; ++i) UNROLL for (int e = 0; e < 2 / PARTS; ++e)
      set(o, i, e, has_row(i) && has_column(o, e) ? cast<W>(load(row_at(i), column_at(o, e))) : W{});
    team.sync();
  }

  DEVICE int row_at(int i) const { return 8 * i + row; }
  DEVICE int column_at(int o, int e) const { return (o * WARPS + warp) * WIDTH + column + 4 * e; }
  DEVICE bool has_row(int i) const { return 8 * (i + 1) <= N || (i < EIGHTS && row_at(i) < N); }
  DEVICE bool has_column(int o, int e) const { return (o + 1) * WARPS * WIDTH <= N || column_at(o, e) < N; }
  DEVICE double& part(int o, int i, int e) { return a[o][i / 2][i % 2 * 2 + e]; }
  DEVICE W get(int o, int i, int e) { return from_parts<W>([&](int p) { return part(o, i, e + p); }); }
  DEVICE void set(int o, int i, int e, W x) { UNROLL for (int p = 0; p < PARTS; ++p) part(o, i, e + p) = part_of(x, p); }
  DEVICE Published& published(unsigned panel) const { return shared.published[panel % IN_USE]; }
  DEVICE bool owns(unsigned panel) const { return panel % WARPS == warp; }

  // With JORDAN, `a` ends as the inverse with its rows unscaled. Without, it ends as L and U.
  DEVICE void run() {
    ROLLED for (int panel = 0; panel < PANELS; ++panel) {
      const unsigned next = owns(panel) ? 1u << panel / WARPS : 0;
      if (panel > 0) update(panel - 1, AHEAD && next ? next : changed_by(panel - 1));
      if (next) eliminate(panel);
      team.sync();
      if (AHEAD && next && panel > 0) update(panel - 1, changed_by(panel - 1) & ~next);
      if (next) replace(panel);
    }
    if (JORDAN) update(PANELS - 1, changed_by(PANELS - 1));
    team.sync();
    for (int k = team.lane; k < N; k += SIZE) shared.inverse[k] = reciprocal(shared.pivot[k]), shared.row_of_step[published(PANELS - 1).step_of_row[k]] = k;
    team.sync();
  }

  // This warp's slots that a panel changes, as bits.
  DEVICE unsigned changed_by(int panel) const {
    auto before = [&](unsigned end) { return (1u << (end + WARPS - 1 - warp) / WARPS) - 1; };
    return (PANELS % WARPS ? before(PANELS) : (1u << OWNED) - 1) & ~(JORDAN ? 0 : before(panel + 1));
  }

  DEVICE void eliminate(int panel) {
    Published &now = published(panel), &before = published(panel + IN_USE - 1);
    auto in_panel = [&](int i) { return 32 * (i + 1) <= ROWS || lane < 16; };
    branch_to<OWNED>(panel / WARPS, [&](int o) {
      UNROLL for (int i = 0; i < 2 * BANDS; ++i) UNROLL for (int e = 0; e < 2; ++e) now.entry(row_at(i), column, e) = part(o, i, e);
      opaque(o);  // or the branches would become a selection for every register
    });
    __syncwarp();

    W v[DOWN][WIDTH];
    unsigned tag[DOWN];  // the complement of a row that can still be a pivot, or else its step
    UNROLL for (int i = 0; i < DOWN; ++i) {
      const int r = 32 * i + (in_panel(i) ? lane : lane % 16);
      const unsigned step = panel > 0 ? before.step_of_row[r] : UNUSED;
      tag[i] = 32 * (i + 1) > N && 32 * i + lane >= N ? UNUSED : step == UNUSED ? ~r : step;
      UNROLL for (int j = 0; j < WIDTH; ++j) v[i][j] = from_parts<W>([&](int e) { return now.entry(r, j, e); });
    }
    // Its sign flips for each candidate in a lower row than the pivot, and for each row that is no candidate.
    unsigned crossings = panel > 0 && lane == 0 ? before.odd << 31 : 0;

    UNROLL for (int j = 0; j < WIDTH; ++j) {
      if (N % WIDTH && j == N % WIDTH && panel == PANELS - 1) break;
      RoughKey key = RoughKey::of<N>(v[0][j], tag[0], 0);
      W best = v[0][j], across[WIDTH];
      UNROLL for (int i = 1; i < DOWN; ++i) {
        const RoughKey other = RoughKey::of<N>(v[i][j], tag[i], 0);
        best = other.beats(key) ? v[i][j] : best;
        key.bits = greatest(key.bits, other.bits);
      }
      // Every lane's candidate is inverted while the lanes compare theirs. A zero pivot eliminates nothing.
      W scale = quick_reciprocal(best);
      key = key.best<32>();
      const unsigned p = key.row<N>();
      scale = shuffle<32>(scale, p);
      UNROLL for (int i = 0; i < DOWN; ++i) {
        crossings ^= ~p - tag[i];
        if (tag[i] != ~p) continue;
        UNROLL for (int c = 0; c < WIDTH; c += 2 / PARTS) (cf64&)now.corner[j][c] = {real_part(v[i][c]), part_of(v[i][c + 2 / PARTS - 1], 1)};
        tag[i] = panel * WIDTH + j, v[i][j] = W{};
      }
      __syncwarp();
      UNROLL for (int c = j + 1; c < WIDTH; ++c) across[c] = now.corner[j][c];
      if (__builtin_expect(!is_moderate(key.bits), 0)) scale = now.corner[j][j] == W{} ? W{} : reciprocal(now.corner[j][j]);
      UNROLL for (int i = 0; i < DOWN; ++i) {
        v[i][j] = (JORDAN || int(tag[i]) < 0 ? v[i][j] : W{}) * scale;
        UNROLL for (int c = j + 1; c < WIDTH; ++c) v[i][c] = minus_product(v[i][c], v[i][j], across[c]);
      }
    }

    UNROLL for (int i = 0; i < DOWN; ++i) {
      if (!in_panel(i)) continue;
      now.step_of_row[32 * i + lane] = least(tag[i], UNUSED);
      UNROLL for (int j = 0; j < WIDTH; ++j) UNROLL for (int e = 0; e < PARTS; ++e) now.columns[j * PARTS + e][32 * i + lane] = part_of(v[i][j], e);
    }
    const int odd = __popc(__ballot_sync(WHOLE_WARP, crossings >> 31)) & 1;
    if (lane == 0) now.odd = odd;
  }

  // Each row's step, counted from a panel's first.
  DEVICE void read_steps(int panel, int (&step)[EIGHTS]) const {
    UNROLL for (int i = 0; i < EIGHTS; ++i) step[i] = published(panel).step_of_row[row_at(i)] - panel * WIDTH;
  }

  // Fills a slot with what takes a panel's place: the columns of the identity that its pivots stand for, or L and U.
  DEVICE void replace(int panel) {
    Published& now = published(panel);
    int step[EIGHTS];
    read_steps(panel, step);
    const W pivot = now.corner[lane % WIDTH][lane % WIDTH];
    branch_to<OWNED>(panel / WARPS, [&](int o) {
      const int first = opaque(column);
      UNROLL for (int i = 0; i < EIGHTS; ++i) UNROLL for (int e = 0; e < 2 / PARTS; ++e) {
        const int j = first + 4 * e;
        if (JORDAN) set(o, i, e, from_real<W>(step[i] == j));
        else UNROLL for (int p = 0; p < PARTS; ++p) {
          const double* const from = step[i] > j ? &now.columns[j * PARTS + p][row_at(i)] : (double*)&now.corner[step[i] & (WIDTH - 1)][j] + p;
          const double entry = *from;
          if (step[i] >= 0) part(o, i, e + p) = entry;
        }
      }
    });
    if (lane < WIDTH && panel * WIDTH + lane < N) shared.pivot[panel * WIDTH + lane] = pivot;
  }

  // visit(o) for each bit of `slots`. An `if` would become predicates, under which a product takes its full time anyway.
  template <class Visit> static DEVICE void for_slots(unsigned slots, Visit visit) {
    UNROLL for (int o = 0; o < OWNED; ++o) {
      if (OWNED == 1 || (JORDAN && WARPS == 1)) visit(o);
      else ROLLED for (unsigned left = slots & 1u << o; left; left &= left - 1) visit(o);
    }
  }

  // Applies a panel to some slots.
  DEVICE void update(int panel, unsigned slots) {
    if (!slots) return;
    const Published& now = published(panel);
    auto& pivot_rows = shared.pivot_rows[warp];
    int step[EIGHTS];
    read_steps(panel, step);
    // From here on a step is its place in `pivot_rows`, in bytes, and only this panel's lie within that.
    UNROLL for (int i = 0; i < EIGHTS; ++i) step[i] = opaque(step[i] * int(sizeof pivot_rows[0]) + 16 * column);
    for_slots(slots, [&](int o) {
      UNROLL for (int i = 0; i < EIGHTS; ++i) if (unsigned(step[i]) < sizeof pivot_rows) ((cf64*)((char*)pivot_rows + step[i]))[4 * o] = {part(o, i, 0), part(o, i, 1)};
    });
    __syncwarp();

    // Takes each pivot row out of the later ones, a column to each lane.
    UNROLL for (int first = 0; first < OWNED * WIDTH; first += 32) {
      const int at = first + lane;
      if (first + 32 > OWNED * WIDTH && at >= OWNED * WIDTH) break;
      W u[WIDTH];
      UNROLL for (int k = 0; k < WIDTH; ++k) {
        u[k] = ((W*)pivot_rows[k])[at];
        UNROLL for (int j = 0; j < k; ++j) u[k] = minus_product(u[k], now.corner[k][j], u[j]);
        if (N % WIDTH && k >= N % WIDTH && panel == PANELS - 1) u[k] = W{};
      }
      UNROLL for (int k = 1; k < WIDTH; ++k) ((W*)pivot_rows[k])[at] = u[k];
    }
    double multipliers[BANDS][4], u[OWNED][2];
    UNROLL for (int b = 0; b < BANDS; ++b) UNROLL for (int e = 0; e < 4; ++e) multipliers[b][e] = now.columns[column + e / 2 * 4][row_at(2 * b + e % 2)];
    __syncwarp();

    // A multiplier's imaginary part meets the pivot row times i.
    const int turned = is_complex<T> && column % 2;
    UNROLL for (int o = 0; o < OWNED; ++o) UNROLL for (int e = 0; e < 2; ++e) {
      const double x = pivot_rows[(column + 4 * e) / PARTS][8 * o + (row ^ turned)];
      u[o][e] = is_complex<T> ? __hiloint2double(high_bits(x) ^ (turned && row % 2 == 0 ? 0 : 1u << 31), to_bits(x)) : -x;
    }
    for_slots(slots, [&](int o) { UNROLL for (int b = 0; b < BANDS; ++b) multiply_add_16x8x8(a[o][b], multipliers[b], u[o]); });
    __syncwarp();
  }

  DEVICE int step_of(int i) const { return published(PANELS - 1).step_of_row[has_row(i) ? row_at(i) : 0]; }

  // What `Elimination` would give for `info` and `diagonal`, taken from the scratch before results overwrite it.
  struct Outcome {
    int info;
    T pivot[ceil_div(N, SIZE)];

    template <class Diagonal, class Info> DEVICE void store(Team<SIZE> team, Diagonal diagonal, Info code) const {
      if constexpr (is_used<Diagonal>) {
        UNROLL for (int i = 0; i * SIZE < N; ++i) if (i * SIZE + team.lane < N) diagonal(i * SIZE + team.lane) = info < 0 ? not_a_number<T>() : pivot[i];
      }
      if constexpr (is_used<Info>) if (team.lane == 0) code() = info;
    }
  };

  DEVICE Outcome outcome() const {
    Outcome outcome{first_failure<N>(team, [&](int k) { return classify_pivot(k, cast<T>(shared.pivot[k]), cast<T>(shared.inverse[k])); })};
    UNROLL for (int i = 0; i * SIZE < N; ++i) outcome.pivot[i] = cast<T>(shared.pivot[least(i * SIZE + team.lane, N - 1)]);
    // Modulo 2, the rows that were no candidates add up to N (N + 1) / 2.
    if (team.lane == 0 && published(PANELS - 1).odd != N * (N + 1) / 2 % 2) outcome.pivot[0] = -outcome.pivot[0];
    return outcome;
  }
};

template <class T, int M, int N, bool EXACT, int ROWS, int WARPS, class A, class Factors, class Order, class Diagonal, class Info>
DEVICE void getrf_panels(Team<32 * WARPS> team, char* scratch, A a, Factors factors, Unused, Order order, Diagonal diagonal, Info info) {
  static_assert(M == N && !EXACT);
  PanelElimination<T, N, WARPS, false> lu(team, scratch, a);
  lu.run();
  const auto outcome = lu.outcome();
  int step[2 * lu.BANDS];
  UNROLL for (int i = 0; i < 2 * lu.BANDS; ++i) step[i] = lu.step_of(i);
  team.sync();
  UNROLL for (int i = 0; i < 2 * lu.BANDS; ++i) {
    if (!lu.has_row(i)) continue;
    if constexpr (is_used<Factors>) {
      UNROLL for (int o = 0; o < lu.OWNED; ++o) UNROLL for (int e = 0; e < 2 / lu.PARTS; ++e)
        if (lu.has_column(o, e)) factors(step[i], lu.column_at(o, e)) = outcome.info < 0 ? not_a_number<T>() : cast<T>(lu.get(o, i, e));
    }
    if constexpr (is_used<Order>) if (lu.column_at(0, 0) == 0) order(step[i]) = lu.row_at(i);
  }
  outcome.store(team, diagonal, info);
}

template <class T, int N, int ROWS, int WARPS, class A, class Inverse, class Diagonal, class Info>
DEVICE void invert_panels(Team<32 * WARPS> team, char* scratch, A a, Inverse inverse, Diagonal diagonal, Info info) {
  PanelElimination<T, N, WARPS, true> sweep(team, scratch, a);
  sweep.run();
  const auto outcome = sweep.outcome();
  constexpr int SIDE = 2 / sweep.PARTS;
  int step[2 * sweep.BANDS], columns[sweep.OWNED][SIDE];
  UNROLL for (int o = 0; o < sweep.OWNED; ++o) UNROLL for (int e = 0; e < SIDE; ++e) columns[o][e] = sweep.shared.row_of_step[least(sweep.column_at(o, e), N - 1)];
  UNROLL for (int i = 0; i < 2 * sweep.BANDS; ++i) {
    step[i] = sweep.step_of(i);
    const auto scale = outcome.info ? not_a_number<Double<T>>() : sweep.shared.inverse[step[i]];
    UNROLL for (int o = 0; o < sweep.OWNED; ++o) UNROLL for (int e = 0; e < SIDE; ++e) sweep.set(o, i, e, sweep.get(o, i, e) * scale);
  }
  team.sync();
  if constexpr (is_used<Inverse>) {
    UNROLL for (int i = 0; i < 2 * sweep.BANDS; ++i) UNROLL for (int o = 0; o < sweep.OWNED; ++o) UNROLL for (int e = 0; e < SIDE; ++e)
      if (sweep.has_row(i) && sweep.has_column(o, e)) inverse(step[i], columns[o][e]) = cast<T>(sweep.get(o, i, e));
  }
  outcome.store(team, diagonal, info);
}
