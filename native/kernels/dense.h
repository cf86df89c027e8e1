// The product of two plain arrays, either of them transposed. Training's weights change at every
// step, and its gradients are used once, so nothing is packed beforehand.
//
// Every output is summed in one order, along the shared axis, however the work is cut up.
#pragma once

#include "product.h"

namespace glassformer {
namespace {

constexpr size_t kDenseRows = smaller(kAccumulators / 2, 6),
                 kDenseVectors = kAccumulators / kDenseRows;
constexpr size_t kDenseWidth = kDenseVectors * kLanes;

// A matrix with any distance between its rows, its columns, and its tiles of rows.
struct Strided {
  const float* data;
  size_t row_step, column_step, tile_step;

  static Strided of(Input x) { return {x.data, x.stride, 1, kDenseRows * x.stride}; }
  static Strided transpose_of(Input x) { return {x.data, 1, x.stride, kDenseRows}; }
};

// out = start + a b, a tile of Rows rows at a time. `start` may have no data, for zeros. A ragged
// tile has one vector, which hangs over the last column.
template <size_t Vectors, bool Ragged, size_t Rows = kDenseRows>
[[gnu::noinline]] void dense_tiles(Strided a, Input b, Input start, Output out) {
  const size_t lanes = Ragged ? out.columns : kLanes;
  for (; out.rows >= Rows; out = out.row_range(Rows, out.rows - Rows)) {
    Vec sums[Rows][Vectors];
    unrolled<Rows, Vectors>([&](size_t r, size_t v) __attribute__((always_inline)) {
      sums[r][v] = start.data ? load_some(start[r] + v * kLanes, lanes) : Vec{};
      if (v * kLanes % kFloatPanel == 0) {  // the next tile's outputs
        prefetch<1>(reinterpret_cast<uintptr_t>(out[r] + v * kLanes) +
                    Rows * out.stride * sizeof(float));
      }
    });
    const float *left = a.data, *right = b.data;
#pragma GCC unroll 4
    for (size_t k = b.rows; k > 0; --k, left += a.column_step, right += b.stride) {
      unrolled<Rows, Vectors>([&](size_t r, size_t v) __attribute__((always_inline)) {
        const Vec factor = splat(left[r * a.row_step]);
        sums[r][v] = pinned(fma(factor, load_some(right + v * kLanes, lanes), sums[r][v]));
      });
    }
    unrolled<Rows, Vectors>([&](size_t r, size_t v) __attribute__((always_inline)) {
      store_some(out[r] + v * kLanes, lanes, sums[r][v]);
    });
    if (out.rows == Rows) return;
    a.data += a.tile_step;
    if (start.data) start.data += Rows * start.stride;
  }
  if constexpr (Rows > 1) dense_tiles<Vectors, Ragged, Rows - 1>(a, b, start, out);
}

// out = start + a b, on this thread and straight from the arrays, which should be in its cache.
template <size_t Vectors = kDenseVectors>
void dense(Strided a, Input b, Input start, Output out, size_t column = 0) {
  constexpr size_t kWidth = larger(Vectors, 1) * kLanes;
  for (; Vectors ? column + kWidth <= out.columns : column < out.columns; column += kWidth) {
    const size_t width = smaller(kWidth, out.columns - column);
    dense_tiles<larger(Vectors, 1), Vectors == 0>(
        a, b.column_range(column, width), start.data ? start.column_range(column, width) : start,
        out.column_range(column, width));
  }
  if constexpr (Vectors > 0) dense<Vectors / 2>(a, b, start, out, column);
}

// Transposes a square of vectors, by interleaving its halves once for each bit of a lane's number.
inline void transpose_square(Vec (&square)[kLanes]) {
  [&]<size_t... Lane>(std::index_sequence<Lane...>) {
    constexpr size_t kHalf = kLanes / 2;
#pragma GCC unroll 4
    for (size_t bit = 1; bit < kLanes; bit *= 2) {
      Vec next[kLanes];
#pragma GCC unroll 8
      for (size_t i = 0; i < kHalf; ++i) {
        const Vec a = square[i], b = square[i + kHalf];
        next[2 * i] = Vec{(Lane % 2 ? b : a)[Lane / 2]...};
        next[2 * i + 1] = Vec{(Lane % 2 ? b : a)[kHalf + Lane / 2]...};
      }
      ((square[Lane] = next[Lane]), ...);
    }
  }(std::make_index_sequence<kLanes>{});
}

void transpose(Input x, Output out) {
  const size_t rows = x.rows / kLanes * kLanes, columns = x.columns / kLanes * kLanes;
  for (size_t row = 0; row < rows; row += kLanes) {
    for (size_t column = 0; column < columns; column += kLanes) {
      Vec square[kLanes];
      unrolled<kLanes, 1>([&](size_t i, size_t) { square[i] = load(x[row + i] + column); });
      transpose_square(square);
      unrolled<kLanes, 1>([&](size_t i, size_t) { store(out[column + i] + row, square[i]); });
    }
  }
  for (size_t row = 0; row < x.rows; ++row) {
    for (size_t i = row < rows ? columns : 0; i < x.columns; ++i) out[i][row] = x[row][i];
  }
}

// Copies into strips of this many columns, each [row][Width], so that a tile reads one run.
template <size_t Width>
void copy_to_strips(Input x, float* strips) {
  const size_t whole = x.columns / Width * Width;
  for (size_t row = 0; row < x.rows; ++row) {
    const float* from = x[row];
    float* to = strips + row * Width;
    for (size_t i = 0; i < whole; i += Width) {
      std::memcpy(to + i * x.rows, from + i, Width * sizeof(float));
    }
    for (size_t i = whole; i < x.columns; ++i) to[whole * x.rows + i - whole] = from[i];
  }
}

constexpr size_t kBlockDepth = 256, kBlockRows = 264, kBlockColumns = 128;

// One task of `product`: the outputs from this row and column. A block of each side is copied into
// the second-level cache, and a strip of the right side stays in the first.
void dense_block(Factor a, Factor b, Input start, Output out, size_t row, size_t column) {
  const size_t shared = a.columns();
  float* const strips = scratch(kBlockDepth * (kBlockColumns + kBlockRows));
  float* const lefts = strips + kBlockDepth * kBlockColumns;
  for (size_t k = 0; k < shared; k += kBlockDepth, start = out) {
    const size_t depth = smaller(kBlockDepth, shared - k);
    const Input left = a.block(row, out.rows, k, depth);
    if (a.is_transposed) copy_to_strips<kDenseRows>(left, lefts);
    const Strided tiles =
        a.is_transposed ? Strided{lefts, 1, kDenseRows, kDenseRows * depth} : Strided::of(left);
    for (size_t first = 0; first < out.columns; first += kBlockColumns) {
      const size_t columns = smaller(kBlockColumns, out.columns - first);
      const Input right = b.block(k, depth, column + first, columns);
      if (!b.is_transposed) copy_to_strips<kDenseWidth>(right, strips);
      for (size_t i = 0; i < columns; i += kDenseWidth) {
        const size_t width = smaller(kDenseWidth, columns - i);
        const Output strip{strips + (b.is_transposed ? 0 : i * depth), depth, width, kDenseWidth};
        if (b.is_transposed) transpose(right.row_range(i, width), strip);
        dense(tiles, strip, start.data ? start.column_range(first + i, width) : start,
              out.column_range(first + i, width));
      }
    }
  }
}

void product(Pool& pool, Factor a, Factor b, const float* bias, Output out) {
  if (out.rows == 0) return;
  // As few blocks as give every thread the same number, and as square as can be.
  size_t down = ceil_div(out.rows, kBlockRows), across = ceil_div(out.columns, 8 * kBlockColumns);
  while (down * across % pool.threads() && down * across < 8 * pool.threads()) {
    ++(out.rows / down >= out.columns / across ? down : across);
  }
  const size_t band = round_up(ceil_div(out.rows, down), kDenseRows);
  const size_t span = round_up(ceil_div(out.columns, across), kDenseWidth);
  across = ceil_div(out.columns, span);
  pool.for_each(ceil_div(out.rows, band) * across, [&](size_t task) {
    const size_t row = task / across * band, column = task % across * span;
    const size_t rows = smaller(band, out.rows - row),
                 columns = smaller(span, out.columns - column);
    const Input start{bias ? bias + column : nullptr, rows, columns, 0};
    dense_block(a, b, start, out.row_range(row, rows).column_range(column, columns), row, column);
  });
}

}  // namespace
}  // namespace glassformer
