// A crew is the threads that synchronize with each other: a warp of small teams, or the block of one large team.
// It copies and reduces for all its items together, so that neighbouring threads touch neighbouring memory.
//
// `slot` numbers an item within the crew. The last block may have slots beyond the batch: they repeat its last
// item, and store nothing outside the crew. Skipping them would cost more, since the compiler could then no longer
// prove that a warp reaches its shuffles together.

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

  // store(slot, e, load(slot, e)) for each of every item's ELEMENTS. Each thread has AHEAD loads in flight.
  template <unsigned ELEMENTS, int AHEAD, class Load, class Store> DEVICE void copy(Load load, Store store) const {
    constexpr unsigned total = ITEMS * ELEMENTS;
    constexpr int rounds = ceil_div(total, size), turns = ceil_div(rounds, AHEAD), ahead = ceil_div(rounds, turns);
    constexpr int unrolled = turns <= 4 ? turns : 1;
#pragma unroll unrolled
    for (int turn = 0; turn < turns; ++turn) {
      decltype(load(0, 0)) values[ahead];
      const unsigned start = turn * ahead * size;
      UNROLL for (int k = 0; k < ahead; ++k) {
        const unsigned at = start + k * size + lane;
        if (start + (k + 1) * size <= total || at < total) values[k] = load(ITEMS == 1 ? 0 : at / ELEMENTS, ITEMS == 1 ? at : at % ELEMENTS);
      }
      UNROLL for (int k = 0; k < ahead; ++k) {
        const unsigned at = start + k * size + lane;
        if (start + (k + 1) * size <= total || at < total) store(ITEMS == 1 ? 0 : at / ELEMENTS, ITEMS == 1 ? at : at % ELEMENTS, values[k]);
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

  // Asks the second-level cache for the matrices, or their lower triangles, of the crew that is `ahead` items on.
  template <unsigned ROWS, unsigned COLUMNS, bool LOWER, class Address> DEVICE void fetch_ahead(Item ahead, Address address) const {
    constexpr unsigned step = 64 / sizeof(*address(0, 0, 0)), lines = ceil_div(COLUMNS, step), total = ITEMS * ROWS * lines;
    UNROLL for (unsigned start = 0; start < total; start += size) {
      const unsigned at = start + lane, row = at / lines % ROWS, column = at % lines * step;
      const Item item = first + ahead + at / (ROWS * lines);
      if (at < total && item < items && (!LOWER || column <= row)) prefetch(address(item, row, column));
    }
  }
};

// Where element (i, j) of a lower triangle of order N lies, packed by columns. Any j > i gives another's place.
template <int N> DEVICE int packed_lower(int i, int j) { return int(unsigned(j * (2 * N - 1 - j)) / 2) + i; }
