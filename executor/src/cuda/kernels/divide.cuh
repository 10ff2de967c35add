// Divide and conquer by a squad: the eigenproblem of a real tridiagonal matrix, or with two SIDES, the SVD of an upper
// bidiagonal one. Side 0 has the left vectors, and the last side the right.
//
// The matrix is torn into single columns, and neighbouring pieces are merged level by level. In the eigenvectors of its
// two halves a piece is D + ρ z zᵀ, whose eigenvalues solve a secular equation. As Gu and Eisenstat showed, the
// eigenvectors are orthogonal if z is first changed to make the roots that were found exact.
//
// A bidiagonal piece B lacks its last row, unless it ends the matrix, so its last right vector is null and its last left
// vector an axis. Merging adds the row between the halves, which makes Bᵀ B equal D² + z zᵀ. The two null vectors are
// turned so that one, the `joint`, is a pole at 0, and the other, the `spare`, stays null.
//
// Nothing is deflated, which would be sequential. Two changes far below rounding error rule out what deflation is for:
// no z is let be zero, and the poles are shifted apart. All scalar work is in double precision, for its range.

template <class R, int N, int SIDES, class Squad> struct Divide {
  static constexpr bool SINGULAR = SIDES == 2;
  static constexpr int RIGHT = SIDES - 1, PADDED = ceil_div(N, 16) * 16, LEVELS = ceil_log2(N);
  // Threads that share the sums for one pole or root.
  static constexpr int LANES = 1 << ceil_log2(least(32, Squad::size / N) / 2 + 1);
  // The least ρ, if the largest entry is at least 1; and relative to ρ, the least weight and the poles' spacing.
  static constexpr double NEGLIGIBLE = power_of_two<double>(-200), LEAST_WEIGHT = power_of_two<double>(-120), SPACING = power_of_two<double>(-70 * SIDES);

  using Matrix = R[PADDED][PADDED];
  struct alignas(16) Column { double value, shift, z[SIDES]; };
  struct Work {
    alignas(16) Matrix vectors[2][SIDES];  // by the parity of the level
    double diagonal[N], beside[N], values[N], normalizers[N][SIDES];
    Pole poles[N];      // sorted within each piece
    Column columns[N];  // the same, in the order of the halves' vectors
    Root<SINGULAR> roots[N];
    cf64 turns[N];  // a cosine and a sine for each joint
    int order[N];
  };
  Squad& squad;
  Work& work;

  // Its poles lie before `end`. Each z is its half's factor times an entry next to the tear.
  struct Piece { int first, middle, end, joint, spare; double factors[2], rho, spacing; };
  static DEVICE double kept(double rho) { return rho < NEGLIGIBLE ? 0 : rho; }
  DEVICE Piece piece_of(int i, int half) const {
    const int first = i & -2 * half, middle = first + half, spare = SINGULAR && middle + half < N ? middle + half - 1 : -1;
    const double on = middle < N ? work.diagonal[middle - 1] : 0, beside = middle < N ? work.beside[middle - 1] : 0;
    const double rho = kept(SINGULAR ? fma(on, on, beside * beside) : fabs(beside));
    return {first, middle, spare < 0 ? least(middle + half, N) : spare, SINGULAR ? middle - 1 : -1, spare,
            {SINGULAR ? on : copysign(1.0, beside), SINGULAR ? beside : 1}, rho, from_high_bits<double>(exponent_bits(rho)) * SPACING};
  }

  // Calls `body(i, piece, writes)` for each index. One with nothing to do gets an empty piece, and no lane that writes.
  template <class Body> DEVICE void each_index(int half, Body body) {
    squad.template each_task<LANES>(N, [&](int i, bool live, int) {
      Piece piece = piece_of(i, half);
      if (!live || piece.rho == 0 || i == piece.spare) piece.end = piece.first;
      body(i, piece, piece.end > piece.first && threadIdx.x % LANES == 0);
    });
    squad.sync();
  }

  // How many of these values come before value i. The `joint` goes before its equals.
  DEVICE int rank(int i, int first, int end, int joint) const {
    const double own = work.values[i];
    const int place = i == joint ? -1 : i;
    int count = 0;
    each_term<LANES>(first, end, [&](int j) { count += work.values[j] < own || (work.values[j] == own && (j == joint ? -1 : j) < place); });
    return sum_lanes<LANES>(count);
  }

  DEVICE void find_poles(int half, const Matrix& vectors) {
    each_index(half, [&](int j, const Piece& piece, bool writes) {
      auto z_of = [&](int j) { return (j < piece.middle ? piece.factors[0] : piece.factors[1]) * vectors[piece.middle - (j < piece.middle)][j]; };
      double z = writes ? z_of(j) : 0;
      const int place = rank(j, piece.first, piece.end, piece.joint);
      if (!writes) return;
      if (j == piece.joint) {
        const cf64 both{z, piece.spare < 0 ? 0 : z_of(piece.spare)};
        z = sqrt(norm_squared(both));
        work.turns[j] = z * z < piece.rho * LEAST_WEIGHT ? cf64{1, 0} : both * quick_reciprocal(z);
      }
      work.poles[piece.first + place] = {work.values[j], greatest(z * z * (SINGULAR ? 1 : piece.rho), piece.rho * LEAST_WEIGHT)};
      work.columns[j] = {work.values[j], place * piece.spacing, {z}};
    });
  }

  DEVICE void find_roots(int half) {
    each_index(half, [&](int i, const Piece& piece, bool writes) {
      const auto root = root_after<R, SINGULAR, LANES>(i - piece.first, work.poles + piece.first, piece.end - piece.first, piece.spacing, 2.5 * piece.rho);
      if (writes) work.roots[i] = root, work.values[i] = root.as_value();
    });
  }

  // Entry j of vector i is its normalizer times z / (root i - pole j), but 1 at the joint of a left vector.
  DEVICE void find_vectors(int half) {
    each_index(half, [&](int j, const Piece& piece, bool writes) {
      Column& column = work.columns[j];
      const double value = column.value, shift = column.shift;
      double product = 1, between = int(threadIdx.x % LANES) * piece.spacing - shift;
      each_term<LANES>(piece.first, piece.end, [&](int i) {
        const double distance = pole_difference<SINGULAR>(work.poles[i].value, value) + between;
        product *= work.roots[i].beyond(value, shift) * quick_reciprocal(distance == 0 ? 1 : distance);
        between += LANES * piece.spacing;
      });
      product = fold_lanes<LANES>(product, [](double a, double b) { return a * b; });
      if (writes) column.z[RIGHT] = copysign(sqrt(product), column.z[0]);
      if (writes && SINGULAR) column.z[0] = column.z[RIGHT] * sqrt(fma(value, value, shift));
    });
    each_index(half, [&](int i, const Piece& piece, bool writes) {
      const auto root = work.roots[i];
      double sums[SIDES] = {};
      each_term<LANES>(piece.first, piece.end, [&](int j) {
        UNROLL for (int side = 0; side < SIDES; ++side) sums[side] += norm_squared(entry(work.columns[j], root, side));
      });
      UNROLL for (int side = 0; side < SIDES; ++side) {
        const double squared = sum_lanes<LANES>(sums[side]) + (side < RIGHT);
        if (writes) work.normalizers[i][side] = reciprocal_root(squared);
      }
    });
  }
  static DEVICE double entry(const Column& column, const Root<SINGULAR>& root, int side) {
    return column.z[side] * quick_reciprocal(root.beyond(column.value, column.shift));
  }

  // Multiplies the halves' vectors by the piece's, which are never stored. A warp takes 16 of them, as the rows of a
  // band, and WIDTH of their entries. Pieces smaller than that share a tile, with zeros between them.
  template <int SIDE> DEVICE void multiply(int half, const Matrix& from, Matrix& to) {
    constexpr int WIDTH = N > 128 ? 64 : 32;
    const int span = greatest(half, 16), width = least(span, WIDTH), reach = greatest(2 * half, 16), bands = least(reach, PADDED) / 16;
    squad.template each_task<32>(ceil_div(PADDED, width) * bands, [&](int task, bool live, int) {
      const int top = task / bands * width, left = (top & -reach) + task % bands * 16;
      if (!live || left >= N) return;
      const int across = threadIdx.x % 32 / 4, down = threadIdx.x % 4 * 2, own = left + 2 * across, held[2] = {least(own, N - 1), least(own + 1, N - 1)};
      const Piece piece = piece_of(own, half);
      const Root<SINGULAR> roots[2] = {work.roots[held[0]], work.roots[held[1]]};
      const double normalizers[2] = {work.normalizers[held[0]][SIDE], work.normalizers[held[1]][SIDE]};
      const cf64 turn = SINGULAR && piece.rho > 0 ? work.turns[piece.joint] : cf64{};
      auto factor = [&](int h, int j) -> double {
        const int i = own + h;
        const bool to_spare = SINGULAR && i == piece.spare, of_spare = SINGULAR && j == piece.spare, of_joint = SINGULAR && j == piece.joint;
        double x = entry(work.columns[of_spare ? piece.joint : least(j, N - 1)], roots[h], SIDE) * normalizers[h];
        if (SIDE < RIGHT) x = to_spare || of_spare ? i == j : of_joint ? normalizers[h] : x;
        else if (to_spare) x = of_joint ? -turn.im : of_spare ? turn.re : 0;
        else x *= of_joint ? turn.re : of_spare ? turn.im : 1;
        return greatest(i, j) >= N || (i ^ j) >= 2 * half ? 0 : piece.rho > 0 ? x : i == j;
      };
      double sums[WIDTH / 8][4] = {};
      _Pragma("unroll 2") for (int first = top & -span; first < least((top & -span) + span, PADDED); first += 8) {
        Pair<R> old[WIDTH / 8];
        UNROLL for (int q = 0; q < WIDTH / 8; ++q) old[q] = (const Pair<R>&)from[least(top + 8 * q + across, least(top + width, +PADDED) - 1)][first + down];
        double factors[4];
        UNROLL for (int e = 0; e < 4; ++e) factors[e] = factor(e / 2, first + down + e % 2);
        UNROLL for (int q = 0; q < WIDTH / 8; ++q) if (8 * q < width) add_block<double>(sums[q], factors, old[q].left, old[q].right);
      }
      UNROLL for (int q = 0; q < WIDTH / 8; ++q) UNROLL for (int e = 0; e < 2; ++e) {
        if (8 * q < width && top + 8 * q < PADDED) store_pair(to[top + 8 * q + down + e][own], {R(sums[q][e]), R(sums[q][2 + e])});
      }
    });
  }

  template <class Record> static DEVICE void clear(Record& record) {
    UNROLL for (int word = 0; word < int(sizeof(Record) / sizeof(double)); ++word) ((double*)&record)[word] = 0;
  }

  // Starts from the `diagonal` and the entries `beside` it, of which the last is 0.
  template <bool WITH_LEFT, bool WITH_RIGHT> DEVICE void solve() {
    const double corner = work.diagonal[N - 1];
    squad.each_entry(1, N, [&](int, int i) {
      if constexpr (SINGULAR) work.values[i] = i == N - 1 ? fabs(corner) : 0;
      else work.values[i] = work.diagonal[i] - kept(fabs(work.beside[i])) - (i ? kept(fabs(work.beside[i - 1])) : 0);
      // An index with nothing to do still loads these, and discards them.
      clear(work.columns[i]), clear(work.roots[i]), clear(work.normalizers[i]);
    });
    UNROLL for (int side = 0; side < SIDES; ++side) squad.each_entry(PADDED, 16, [&](int i, int j) {
      work.vectors[0][side][i][i / 16 * 16 + j] = i % 16 != j ? 0 : side < RIGHT && i == N - 1 && corner < 0 ? -1 : 1;
    });
    squad.sync();
    ROLLED for (int level = 0; level < LEVELS; ++level) {
      const int half = 1 << level;
      auto &from = work.vectors[level % 2], &to = work.vectors[1 - level % 2];
      find_poles(half, from[RIGHT]), find_roots(half);
      if (!WITH_LEFT && !WITH_RIGHT && level + 1 == LEVELS) break;
      find_vectors(half);
      if constexpr (WITH_LEFT) multiply<0>(half, from[0], to[0]);
      multiply<RIGHT>(half, from[RIGHT], to[RIGHT]);
      squad.sync();
    }
    squad.template each_task<LANES>(N, [&](int i, bool live, int) {
      const int place = rank(i, 0, N, -1);
      if (live && threadIdx.x % LANES == 0) work.order[SINGULAR ? N - 1 - place : place] = i;
    });
    squad.sync();
  }

  // The results: eigenvalues ascend, and singular values descend.
  DEVICE double value(int k) const { return work.values[work.order[k]]; }
  DEVICE auto vector(int side, int k) const { return [first = &work.vectors[LEVELS % 2][side][0][work.order[k]]](int i) { return first[i64(i) * PADDED]; }; }
};
