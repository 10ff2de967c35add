// LAPACK's swaps as a permutation.

// Stores which row the swaps bring to place i, by undoing them from the last. Every row can do so at once.
template <int N, class Pivots, class Order, class Info> DEVICE void trace_row(int i, Pivots pivots, Order order, Info info) {
  int row = i;
  bool valid = true;
  for (int k = N - 1; k >= 0; --k) {
    const int other = int(unsigned(pivots(k)) - 1);
    valid &= unsigned(other) < N;
    row = row == k ? other : row == other ? k : row;
  }
  if constexpr (is_used<Order>) order(i) = valid ? row : i;
  if constexpr (is_used<Info>) if (i == 0) info() = valid ? 0 : BAD_PIVOT;
}

template <class T, int N, int ROWS, int COLUMNS, class Team, class Pivots, class Order, class Info>
DEVICE void order_rows(Team team, char*, Pivots pivots, Order order, Info info) {
  for (int i = team.lane; i < N; i += Team::size) trace_row<N>(i, pivots, order, info);
}

template <class T, int N, class Pivots, class Order, class Info>
DEVICE void order_rows_grid(i64 items, char*, char*, Pivots pivots, Order order, Info info) {
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, item = thread / N;
  if (item < items) trace_row<N>(thread % N, of_item(pivots, item), of_item(order, item), of_item(info, item));
}
