// A crew is the threads that synchronize with each other: a warp of small teams, or the block of one large team.
// It copies and reduces for all its items together, so that neighbouring threads touch neighbouring memory.
//
// `slot` numbers an item within the crew. The last block may have slots beyond the batch: they repeat its last
// item, and store nothing outside the crew. Skipping them would cost more, since the compiler could then no longer
// prove that a warp reaches its shuffles together.

DEVICE constexpr unsigned power_of_two_above(unsigned x) { return x <= 1 ? 1 : 2 * power_of_two_above((x + 1) / 2); }

// At most `most`, and a divisor of `steps` if a large one is, so that no turn of a loop has to look for the end.
DEVICE constexpr int steps_in_turn(int steps, int most) {
  for (int length = most; 2 * length > most; --length) if (steps % length == 0) return length;
  return ceil_div(steps, ceil_div(steps, most));
}

// All of an item's elements, each named by its number.
template <unsigned COUNT> struct Dense {
  static constexpr unsigned count = COUNT;
  static DEVICE unsigned at(unsigned e) { return e; }
};

// The same as LINES of LENGTH. Each index comes in two parts, the thread's and the step's, so that a thread's
// addresses differ by constants.
template <unsigned LINES, unsigned LENGTH> struct Lines { int slow, fast, first_slow, first_fast; };

// The elements of a matrix of order N with `fast` ≤ `slow`, or the others if MIRRORED. Each short line is joined
// to a long one, which makes a rectangle.
template <unsigned N, bool MIRRORED> struct Triangle {
  static constexpr unsigned count = N * (N + 1) / 2, even = 1 - N % 2;
  int slow, fast;
  static DEVICE Triangle of(int line, int along) { return {MIRRORED ? int(N) - 1 - line : line, MIRRORED ? int(N) - 1 - along : along}; }
  static DEVICE Triangle at(unsigned e) {
    const unsigned pair = e / (N + even), along = e % (N + even), head = pair + even;
    return of(along < head ? head - 1 : N - 1 - pair, along < head ? along : along - head);
  }
};

template <class Elements> constexpr unsigned triangle_order = 0;
template <unsigned N, bool MIRRORED> constexpr unsigned triangle_order<Triangle<N, MIRRORED>> = N;

template <int TEAM, int ITEMS, int CREWS, class Item> struct Crew {
  static constexpr unsigned size = greatest(TEAM, 32);
  unsigned lane;
  Item first, items;
  char* shared;

  DEVICE Crew(Item items, int bytes) : lane(threadIdx.x % size), items(items) {
    const unsigned crew = CREWS == 1 ? 0 : threadIdx.x / size;
    first = (Item(blockIdx.x) * CREWS + crew) * ITEMS;
    shared = dynamic_shared() + crew * bytes;
  }

  // Spreads the starts of the first BLOCKS over the CYCLES that memory needs to serve them. Crews that start together
  // stay in step, so that all wait for memory at once and then all leave it idle.
  template <unsigned BLOCKS, unsigned CYCLES> DEVICE void stagger() const {
    if (blockIdx.x < BLOCKS) wait_cycles(blockIdx.x * CYCLES / BLOCKS);
  }

  DEVICE bool has(unsigned slot) const { return items % (ITEMS * CREWS) == 0 || first + slot < items; }
  DEVICE Item item(unsigned slot) const { return has(slot) ? first + slot : items - 1; }
  DEVICE Team<TEAM> team() const { return {int(lane % TEAM)}; }
  DEVICE unsigned team_slot() const { return lane / TEAM; }

  // Where a thread is on one step of a walk. One that has nothing to do is at another's element, so that it can load
  // with no branch, which would keep the compiler from gathering the loads and sharing what they have in common.
  template <class Element> struct Visit { unsigned slot; Element e; bool live; };

  // How the crew walks the Elements in its first SLOTS: `lanes` threads to an item, and all slots in turn before the
  // next elements, so that the arithmetic on an element's indices is done once.
  template <int SLOTS, class Elements> struct Walk {
    static constexpr unsigned count = Elements::count, lanes = least(power_of_two_above(count), size), slots = size / lanes;
    static constexpr unsigned busy = least(slots, unsigned(SLOTS)) * lanes, slot_steps = ceil_div(SLOTS, slots), steps = ceil_div(count, lanes) * slot_steps;

    static DEVICE Visit<decltype(Elements::at(0))> at(unsigned step, unsigned lane) {
      const unsigned slot = step % slot_steps * slots + lane / lanes, start = step / slot_steps * lanes, e = start + lane % lanes;
      const bool inside = start + lanes <= count || e < count;
      return {slot % SLOTS, Elements::at(inside ? e : count - 1), inside && lane < busy};
    }
  };

  template <int SLOTS, unsigned LINES, unsigned LENGTH> struct Walk<SLOTS, Lines<LINES, LENGTH>> {
    static constexpr unsigned width = least(LENGTH, size), together = size / width, pieces = ceil_div(LENGTH, width);
    static constexpr unsigned busy = together * width, slot_steps = SLOTS, steps = ceil_div(LINES, together) * pieces * SLOTS;

    static DEVICE Visit<Lines<LINES, LENGTH>> at(unsigned step, unsigned lane) {
      const int line = step / SLOTS / pieces * together, start = step / SLOTS % pieces * width;
      const int slow = least(lane / width, together - 1), fast = lane % width;
      const bool has_line = line + together <= LINES || line + slow < LINES, has_place = start + width <= LENGTH || start + fast < LENGTH;
      return {step % SLOTS, {has_line ? slow : 0, has_place ? fast : 0, least<int>(line, LINES - 1), start}, lane < busy && has_line && has_place};
    }
  };

  // store(slot, e, load(slot, e)) for each of the Elements in the first SLOTS. Each thread has AHEAD loads in flight.
  template <int SLOTS, class Elements, int AHEAD, class Load, class Store> DEVICE void copy(Load load, Store store) const {
    using Way = Walk<SLOTS, Elements>;
    constexpr int ahead = steps_in_turn(Way::steps, AHEAD), turns = ceil_div(Way::steps, ahead), unrolled = turns <= 4 ? turns : 1;
#pragma unroll unrolled
    for (int turn = 0; turn < turns; ++turn) {
      decltype(load(0, Way::at(0, 0).e)) values[ahead];
      UNROLL for (int k = 0; k < ahead; ++k) {
        const auto visit = Way::at(turn * ahead + k, lane);
        values[k] = load(visit.slot, visit.e);
      }
      UNROLL for (int k = 0; k < ahead; ++k) {
        if (const auto visit = Way::at(turn * ahead + k, lane); visit.live) store(visit.slot, visit.e, values[k]);
      }
    }
  }

  // start(slot, e, live) for each of the Elements in the first SLOTS, where that starts a copy which `finish_copies` waits for.
  template <int SLOTS, class Elements, class Start> DEVICE void fetch(Start start) const {
    if constexpr (constexpr int N = triangle_order<Elements>; N > 64 && SLOTS == 1) {
      // A line to a warp leaves some lanes idle, but makes the addresses differ by constants.
      constexpr int WARPS = size / 32, unrolled = N * N <= 16384 * WARPS ? N : 4;
      const int along = lane % 32, warp = lane / 32;
#pragma unroll unrolled
      for (int line = 0; line < N; line += WARPS) {
        UNROLL for (int first = 0; first < N; first += 32)
          if (first <= line) start(0, Elements::of(line + warp, first + along), first + along <= line + warp && (N % WARPS == 0 || line + warp < N));
      }
    } else {
      using Way = Walk<SLOTS, Elements>;
      // Unrolling turns addresses into constants, except in a triangle, where it only takes time to compile.
      constexpr int unrolled = N ? greatest(Way::slot_steps, 8u) : Way::steps <= 128 ? Way::steps : 32;
      if (lane >= Way::busy) return;
#pragma unroll unrolled
      for (int step = 0; step < Way::steps; ++step) {
        const auto visit = Way::at(step, lane);
        start(visit.slot, visit.e, visit.live);
      }
    }
  }

  // store(slot, e, fold of load(slot, e, r) over r below LENGTH), with LANES neighbouring threads for each element.
  template <unsigned ELEMENTS, unsigned LENGTH, int LANES, class T, class Fold, class Load, class Store>
  DEVICE void reduce(T identity, Fold fold, Load load, Store store) const {
    constexpr unsigned total = ITEMS * ELEMENTS, groups = size / LANES, rounds = ceil_div(LENGTH, LANES);
    constexpr int unrolled = least<unsigned>(ceil_div(total, groups), greatest(16 / rounds, 1u));
#pragma unroll unrolled
    for (unsigned start = 0; start < total; start += groups) {
      const unsigned at = start + lane / LANES, read = total % groups ? least(at, total - 1) : at;
      const unsigned slot = ITEMS == 1 ? 0 : read / ELEMENTS, e = ITEMS == 1 ? read : read % ELEMENTS;
      Wide<T> folded = cast<Wide<T>>(identity);
#pragma unroll 8
      for (unsigned round = 0; round < rounds; ++round) {
        const unsigned r = round * LANES + lane % LANES;
        const Wide<T> next = fold(folded, cast<Wide<T>>(load(slot, e, LENGTH % LANES ? least(r, LENGTH - 1) : r)));
        if (LENGTH % LANES == 0 || r < LENGTH) folded = next;
      }
      folded = fold_lanes<LANES>(folded, fold);
      if (lane % LANES == 0 && at == read) store(slot, e, cast<T>(folded));
    }
  }
};

// Where element (i, j) of a lower triangle of order N lies, packed by columns. Any j > i gives another's place.
template <int N> DEVICE int packed_lower(int i, int j) { return int(unsigned(j * (2 * N - 1 - j)) / 2) + i; }
