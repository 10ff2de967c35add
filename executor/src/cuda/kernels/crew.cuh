// A crew is the threads that synchronize with each other: a warp of small teams, or the block of one large team.
// It copies and reduces for all its items together, so that neighbouring threads touch neighbouring memory.
//
// `slot` numbers an item within the crew. The last block may have slots beyond the batch: they repeat its last
// item, and store nothing outside the crew. Skipping them would cost more, since the compiler could then no longer
// prove that a warp reaches its shuffles together.

DEVICE constexpr unsigned power_of_two_above(unsigned x) { return x <= 1 ? 1 : 2 * power_of_two_above((x + 1) / 2); }

// All of an item's elements, each named by its number.
template <unsigned COUNT> struct Dense {
  static constexpr unsigned count = COUNT;
  static DEVICE unsigned at(unsigned e) { return e; }
};

// The same as LINES of LENGTH. A thread keeps to one place along the lines, so its addresses differ by constants.
template <unsigned LINES, unsigned LENGTH> struct Lines {
  unsigned slow, fast;
  static DEVICE Lines at(unsigned e) { return {e / LENGTH, e % LENGTH}; }
};

// The elements of a matrix of order N with `fast` ≤ `slow`, or the others if MIRRORED. Each short line is joined
// to a long one, which makes a rectangle.
template <unsigned N, bool MIRRORED> struct Triangle {
  static constexpr unsigned count = N * (N + 1) / 2, even = 1 - N % 2;
  unsigned slow, fast;
  static DEVICE Triangle at(unsigned e) {
    const unsigned pair = e / (N + even), along = e % (N + even), head = pair + even;
    const unsigned slow = along < head ? head - 1 : N - 1 - pair, fast = along < head ? along : along - head;
    return {MIRRORED ? N - 1 - slow : slow, MIRRORED ? N - 1 - fast : fast};
  }
};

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

  DEVICE bool has(unsigned slot) const { return items % (ITEMS * CREWS) == 0 || first + slot < items; }
  DEVICE Item item(unsigned slot) const { return has(slot) ? first + slot : items - 1; }
  DEVICE Team<TEAM> team() const { return {int(lane % TEAM)}; }
  DEVICE unsigned team_slot() const { return lane / TEAM; }

  // How the crew walks the Elements in its first SLOTS: `lanes` threads to an item, and all slots in turn before the next
  // elements, so that the arithmetic on an element's indices is done once.
  template <int SLOTS, class Elements> struct Walk {
    static constexpr unsigned lanes = least(power_of_two_above(Elements::count), size), slots = size / lanes;
    static constexpr unsigned slot_steps = ceil_div(SLOTS, slots), steps = ceil_div(Elements::count, lanes) * slot_steps;

    template <class Visit> static DEVICE void at(unsigned step, unsigned lane, Visit visit) {
      const unsigned slot = step % slot_steps * slots + lane / lanes, start = step / slot_steps * lanes, e = start + lane % lanes;
      if ((slots <= SLOTS || slot < SLOTS) && (start + lanes <= Elements::count || e < Elements::count)) visit(SLOTS == 1 ? 0 : slot, Elements::at(e));
    }
  };

  template <int SLOTS, unsigned LINES, unsigned LENGTH> struct Walk<SLOTS, Lines<LINES, LENGTH>> {
    static constexpr unsigned width = least(LENGTH, size), together = size / width, pieces = ceil_div(LENGTH, width);
    static constexpr unsigned steps = ceil_div(LINES, together) * pieces * SLOTS;

    template <class Visit> static DEVICE void at(unsigned step, unsigned lane, Visit visit) {
      const unsigned line = step / SLOTS / pieces * together, start = step / SLOTS % pieces * width;
      const Lines<LINES, LENGTH> e = {line + lane / width, start + lane % width};
      if (lane < together * width && (line + together <= LINES || e.slow < LINES) && (start + width <= LENGTH || e.fast < LENGTH)) visit(step % SLOTS, e);
    }
  };

  // store(slot, e, load(slot, e)) for each of the Elements in the first SLOTS. Each thread has AHEAD loads in flight.
  template <int SLOTS, class Elements, int AHEAD, class Load, class Store> DEVICE void copy(Load load, Store store) const {
    constexpr int steps = Walk<SLOTS, Elements>::steps, turns = ceil_div(steps, AHEAD), ahead = ceil_div(steps, turns);
    constexpr int unrolled = turns <= 4 ? turns : 1;
#pragma unroll unrolled
    for (int turn = 0; turn < turns; ++turn) {
      decltype(load(0, Elements::at(0))) values[ahead];
      UNROLL for (int k = 0; k < ahead; ++k) Walk<SLOTS, Elements>::at(turn * ahead + k, lane, [&](unsigned slot, auto e) { values[k] = load(slot, e); });
      UNROLL for (int k = 0; k < ahead; ++k) Walk<SLOTS, Elements>::at(turn * ahead + k, lane, [&](unsigned slot, auto e) { store(slot, e, values[k]); });
    }
  }

  // start(slot, e) for each of the Elements in the first SLOTS, where that starts a copy which `finish_copies` waits for.
  template <int SLOTS, class Elements, class Start> DEVICE void fetch(Start start) const {
    constexpr int steps = Walk<SLOTS, Elements>::steps, unrolled = steps <= 80 ? steps : 32;
#pragma unroll unrolled
    for (int step = 0; step < steps; ++step) Walk<SLOTS, Elements>::at(step, lane, start);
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
