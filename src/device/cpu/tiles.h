// How a linear layer's result is cut into tiles, and shared among threads.

#pragma once

#include <type_traits>

#include "kernels.h"

namespace {

constexpr int kPanelWidth = 2 * kLanes;
// Two registers of sums for each row, which with the operands fill the registers.
constexpr int kTileRows = kLanes == 16 ? 12 : 6;
// A group of rows stays in the L2 cache while every panel passes over it.
constexpr int64_t kGroupBytes = 192 << 10;

// One tile of the result. A few tokens are bound by reading the weights, so at each of its steps a
// tile prefetches `ahead_step` more bytes of the next panel.
struct Tile {
  int64_t first_row, column;
  const char *panel, *ahead;
  int64_t ahead_step;
};

template <int kRows = kTileRows, typename Compute>
void with_rows(int64_t rows, const Tile &tile, Compute compute) {
  if (rows == kRows) return compute(std::integral_constant<int, kRows>(), tile);
  if constexpr (kRows > 1) with_rows<kRows - 1>(rows, tile, compute);
}

// Calls `compute(rows, tile)` for each tile, with `rows` as a constant. A token takes `row_bytes`,
// and a panel `steps` times `step_bytes`.
template <typename Compute>
void for_each_tile(const QuantizedLinear &layer, int64_t tokens, int64_t row_bytes, int64_t steps,
                   int64_t step_bytes, Compute compute) {
  const int64_t panels = layer.outputs / kPanelWidth, tiles = (tokens + kTileRows - 1) / kTileRows;
  const int64_t group_tiles = larger<int64_t>(1, kGroupBytes / (row_bytes * kTileRows));
  const int64_t groups = (tiles + group_tiles - 1) / group_tiles;
  const auto panel_of = [&](int64_t task) {
    return static_cast<const char *>(layer.panels) + task % panels * steps * step_bytes;
  };
  const auto compute_panel = [&](int64_t task, int64_t next_task) {
    const int64_t group = task / panels;
    const int64_t first = tiles * group / groups, end = tiles * (group + 1) / groups;
    const int64_t share = (step_bytes + end - first - 1) / (end - first);
    Tile tile{0, task % panels * kPanelWidth, panel_of(task), panel_of(next_task), share};
    for (int64_t index = first; index < end; ++index, tile.ahead += share * steps) {
      // Tiles of equal height, since one of a row or two would leave the multipliers idle.
      tile.first_row = tokens * index / tiles;
      with_rows(tokens * (index + 1) / tiles - tile.first_row, tile, compute);
    }
  };
  // Threads take panels as they come free, so one that is interrupted does not hold up the rest.
  // Each takes its next pair early, to know what to prefetch.
  int64_t untaken = 0;
  const auto take_pair = [&] { return __atomic_fetch_add(&untaken, 2, __ATOMIC_RELAXED); };
#pragma omp parallel
  for (int64_t task = take_pair(), next; task < groups * panels; task = next) {
    compute_panel(task, task + 1);
    next = take_pair();
    if (task + 1 < groups * panels) compute_panel(task + 1, next);
  }
}

}  // namespace
