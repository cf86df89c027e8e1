// The matrix product, for every precision and shape, from one register tile.
//
// Every output is summed in one order: the inputs of a group in sequence, from zero, and then the
// groups' subtotals in sequence, onto the bias. Tiles of any shape therefore give the same bits.
#pragma once

#include <iterator>
#include <type_traits>
#include <utility>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "formats.h"
#include "rows.h"

namespace glassformer {
namespace {

constexpr size_t kStrip = 64;   // outputs in the widest tile
constexpr size_t kShare = 32;   // outputs in the smallest share of work: whole panels in any format
constexpr size_t kDepth = 768;  // lines in a block of weights
constexpr size_t kBand = 96;    // rows whose inputs to one block stay in the second-level cache
constexpr size_t kTileRows = smaller(kAccumulators / (kFloatPanel / kLanes), 6);

template <class Format>
constexpr size_t kPanelWidth = kLineBytes / Format::kLayout.cell_bytes;

// The most outputs whose sums for `rows` rows fit in registers.
constexpr size_t tile_width(size_t rows) {
  size_t width = kStrip;
  while (rows * width > kAccumulators * kLanes) width /= 2;
  return width;
}

struct Product {
  Input x;  // an element for each line of the matrix
  Packed matrix;
  const float* bias;  // may be null
  Output out;
  Grid<const InputGroup> groups{};  // [row][run], if the inputs are rounded
  size_t first_line = 0;            // earlier inputs are zero, and are not read

  Product row_range(size_t first, size_t count) const {
    return {x.row_range(first, count),      matrix,    bias, out.row_range(first, count),
            groups.row_range(first, count), first_line};
  }
};

// Memory to request while a tile runs: for each line, `step` bytes further on from `offset`, which
// counts from the tile's own first weight.
struct Prefetch {
  size_t offset, step;
};

// Into the cache of that level. A request may point past the matrix, which a pointer may not.
template <int Level>
inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<void*>(address), 0, 4 - Level);
}

// Calls body(row, vector) over a tile with no loop left, so that the tile's sums stay in registers.
// The shorter side runs fastest, as its operands are those that must be held in registers too.
template <size_t Rows, size_t Vectors, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
  [&]<size_t... I>(std::index_sequence<I...>) __attribute__((always_inline)) {
    ((Rows < Vectors ? body(I % Rows, I / Rows) : body(I / Vectors, I % Vectors)), ...);
  }(std::make_index_sequence<Rows * Vectors>{});
}

// Adds lines [begin, end) to Rows x Width outputs. `begin` is the start of a group, or the
// first line. A ragged tile hangs over the last output.
template <class Format, size_t Rows, size_t Width, bool Ragged = false>
[[gnu::noinline, gnu::flatten]] void tile(const Product& p, size_t row, size_t output, size_t begin,
                                          size_t end, Prefetch ahead) {
  constexpr size_t kVectors = Width / kLanes, kPanel = kPanelWidth<Format>;
  const Product part = p.row_range(row, Rows);  // a copy, which stores cannot alias
  const Input& x = part.x;
  const Output& out = part.out;
  const Packed matrix = part.matrix.known_as(Format::kLayout);
  constexpr bool kIsScaled = Format::kLayout.scale_inputs > 0;
  constexpr size_t kRuns = Format::kGroupLines / Format::kRunLines;
  const size_t panel_bytes = matrix.panel_bytes();
  const std::byte* cells = matrix.cell(begin, output);
  uintptr_t wanted = reinterpret_cast<uintptr_t>(cells) + ahead.offset;

  const uintptr_t panel_end = reinterpret_cast<uintptr_t>(matrix.panel_of(output)) + panel_bytes;
  const auto next_line = [&] {
    if constexpr (Rows == 1 && Width > kPanel) {  // Requests go on into the next tile's panels.
      if (wanted == panel_end) wanted += (Width / kPanel - 1) * panel_bytes;
    }
    for (size_t i = 0; i * kPanel < Width; ++i)
      prefetch<Rows == 1 ? 2 : 1>(wanted + i * panel_bytes);
    cells += kLineBytes;
    wanted += ahead.step;
  };

  const auto add_line = [&](auto& sums, size_t line) {
    unrolled<Rows, kVectors>([&](size_t r, size_t v) {
      const size_t at =
          v * kLanes / kPanel * panel_bytes + v * kLanes % kPanel * Format::kLayout.cell_bytes;
      sums[r][v] = pinned(Format::add(sums[r][v], x[r] + line, cells + at));
    });
    next_line();
  };

  for (size_t start = begin; start < end; start = round_up(start + 1, Format::kGroupLines)) {
    const size_t group = start / Format::kGroupLines;
    const auto inputs = [&](size_t r) {
      return kIsScaled ? part.groups[r] + group * kRuns : nullptr;
    };
    typename Format::Sums sums[Rows][kVectors];
    unrolled<Rows, kVectors>([&](size_t r, size_t v) { sums[r][v] = Format::start(inputs(r)); });
    if constexpr (kRuns == 1) {
      const size_t stop = smaller(round_up(start + 1, Format::kGroupLines), end);
      for (size_t line = start; line < stop; ++line) add_line(sums, line);
    } else {
#pragma GCC unroll kUnrolled
      for (size_t run = 0; run < kRuns; ++run) {
        Ints exact[Rows][kVectors] = {};
#pragma GCC unroll kUnrolled
        for (size_t line = 0; line < Format::kRunLines; ++line) {
          add_line(exact, start + run * Format::kRunLines + line);
        }
        unrolled<Rows, kVectors>([&](size_t r, size_t v) {
          sums[r][v] = pinned(Format::join(sums[r][v], exact[r][v], inputs(r)[run].scale));
        });
      }
    }

    static constexpr float kNoBias[Width] = {};
    const Input so_far = start > part.first_line
                             ? out.column_range(output, Width)
                             : Input{p.bias ? p.bias + output : kNoBias, Rows, Width, 0};
    unrolled<Rows, kVectors>([&](size_t r, size_t v) {
      const size_t at = v * kLanes, lanes = Ragged ? larger(out.columns - output, at) - at : kLanes;
      if (lanes == 0) return;
      const float* scales =
          kIsScaled ? matrix.scale(group, output + at / kPanel * kPanel) + at % kPanel : nullptr;
      const Vec total = load_some(so_far[r] + at, lanes);
      store_some(out[r] + output + at, lanes, Format::finish(total, sums[r][v], scales, inputs(r)));
    });
    for (size_t line = 0; line < Format::kLayout.scale_lines(); ++line) next_line();
  }
}

// Covers `rows` rows and outputs [first, last) with the widest tiles that fit.
template <class Format, size_t Rows = kTileRows>
inline void tiles(const Product& p, size_t row, size_t rows, size_t first, size_t last,
                  size_t begin, size_t end, Prefetch ahead) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tiles<Format, Rows - 1>(p, row, rows, first, last, begin, end, ahead);
  }
  constexpr size_t kWide = tile_width(Rows);
  for (; first + kWide <= last; first += kWide) {
    tile<Format, Rows, kWide>(p, row, first, begin, end, ahead);
  }
  if constexpr (kWide > kShare) {
    if (first + kShare <= last) {
      tile<Format, Rows, kShare>(p, row, first, begin, end, ahead);
      first += kShare;
    }
  }
  for (; first < last; first += kFloatPanel) {
    tile<Format, Rows, kFloatPanel, true>(p, row, first, begin, end, ahead);
  }
}

// Whether one row's panels are better read one at a time than side by side. A Zen 4 gains by it. A
// Zen 3, whose widest vectors are AVX2's, and an Ice Lake each lose a tenth of their speed.
inline bool prefers_one_run() {
#if defined(GLASSFORMER_AVX2)
  return false;
#elif defined(__x86_64__)
  static const bool is_amd = [] {
    unsigned vendor = 0;
    __get_cpuid_max(0, &vendor);
    return vendor == signature_AMD_ebx;
  }();
  return is_amd;
#else
  return true;
#endif
}

// One row, with memory read in a single run, which the processor's own prefetcher follows. Requests
// from much further ahead, or for the first-level cache, get in its way, and cost a Zen 4 up to a
// quarter of its bandwidth. Returns the first output left.
template <class Format>
size_t stream_in_order(const Product& p, size_t first, size_t last) {
  constexpr size_t kPanel = kPanelWidth<Format>;
  constexpr Prefetch kAhead{16 * kLineBytes, kLineBytes};
  for (; first + kPanel <= last; first += kPanel) {
    tile<Format, 1, kPanel>(p, 0, first, p.first_line, p.x.columns, kAhead);
  }
  return first;
}

// Few rows: each weight is used once, so the product runs at the speed of memory.
template <class Format>
void stream(const Product& p, size_t first, size_t last) {
  // Float32 matrices gain nothing from being read in order, and attention's short ones lose.
  if constexpr (!std::is_same_v<Format, Float32>) {
    if (p.x.rows == 1 && prefers_one_run()) first = stream_in_order<Format>(p, first, last);
  }
  constexpr size_t kLinesInFlight = 24;
  const size_t panels = ceil_div(tile_width(p.x.rows), kPanelWidth<Format>);
  const Prefetch ahead{kLinesInFlight / panels * kLineBytes, kLineBytes};
  tiles<Format>(p, 0, p.x.rows, first, last, p.first_line, p.x.columns, ahead);
}

// Many rows: a block of weights stays in cache while every tile of rows passes over
// it, and those tiles between them request the next block.
template <class Format>
void reuse(const Product& p, size_t first, size_t last) {
  static_assert(kDepth % Format::kGroupLines == 0);
  const Packed matrix = p.matrix.known_as(Format::kLayout);
  constexpr size_t kWidth = larger(tile_width(kTileRows), kPanelWidth<Format>);
  const size_t passes = ceil_div(p.x.rows, kTileRows), step = ceil_div(kLineBytes, passes);
  const auto offset = [&](size_t line, size_t output) {
    return output / kPanelWidth<Format> * matrix.panel_bytes() + matrix.bytes_before(line);
  };
  for (size_t begin = p.first_line, end; begin < p.x.columns; begin = end) {
    end = smaller(round_up(begin + 1, kDepth), p.x.columns);
    for (size_t output = first; output < last; output += kWidth) {
      const size_t next = output + kWidth < last ? offset(begin, output + kWidth)
                          : end < p.x.columns    ? offset(end, first)
                                                 : offset(0, last);
      Prefetch ahead{next - offset(begin, output), step};
      for (size_t pass = 0, row = 0; pass < passes; ++pass) {
        const size_t rows = (p.x.rows - row) / (passes - pass);
        tiles<Format>(p, row, rows, output, smaller(output + kWidth, last), begin, end, ahead);
        ahead.offset += step * (offset(end, 0) - offset(begin, 0)) / kLineBytes;
        row += rows;
      }
    }
  }
}

// Computes outputs [first, last) on this thread. `first` is the start of a share.
template <class Format>
void multiply(const Product& p, size_t first, size_t last) {
  p.x.rows <= kTileRows ? stream<Format>(p, first, last) : reuse<Format>(p, first, last);
}

// The same product, with its inputs rounded as the format wants. They live in this thread's
// scratch.
template <class Format>
Product with_rounded_inputs(Pool& pool, Product p) {
  const Input x = p.x;
  constexpr size_t kRunInputs = Format::kRunLines * Format::kLayout.cell_inputs;
  const size_t lines = p.matrix.lines(), runs = lines / Format::kRunLines;
  const size_t stride = round_up(lines, kFloatPanel) | kFloatPanel;  // an odd number of lines
  const Output elements{scratch(x.rows * (stride + 2 * runs)), x.rows, lines, stride};
  const Grid<InputGroup> rounding{reinterpret_cast<InputGroup*>(elements[x.rows]), x.rows, runs,
                                  runs};
  for_each_row(pool, x, [&](size_t row) {
    for (size_t run = 0; run < runs; ++run) {
      typename Format::Inputs values;
      for (size_t v = 0, at = run * kRunInputs; v < std::size(values); ++v, at += kLanes) {
        values[v] = at < x.columns ? load_some(x[row] + at, x.columns - at) : Vec{};
      }
      rounding[row][run] = Format::round_inputs(values, elements[row] + run * Format::kRunLines);
    }
  });
  p.x = elements;
  p.groups = rounding;
  return p;
}

template <class Format>
void linear(Pool& pool, Input x, const Packed& matrix, const float* bias, Output out) {
  if (x.rows == 0) return;
  Product whole{x, matrix, bias, out};
  if constexpr (Format::kLayout.scale_inputs > 0) whole = with_rounded_inputs<Format>(pool, whole);
  const size_t band = round_up(ceil_div(x.rows, ceil_div(x.rows, kBand)), kTileRows);
  // A task is a strip or half of one, mixed so that every thread has as many outputs.
  const size_t shares = ceil_div(out.columns, kShare);
  const size_t strips = smaller(shares, round_up(ceil_div(out.columns, kStrip), pool.threads()));
  pool.for_each(ceil_div(x.rows, band) * strips, [&](size_t task) {
    const size_t row = task / strips * band, strip = task % strips;
    const size_t first = strip * shares / strips * kShare;
    const size_t last = smaller((strip + 1) * shares / strips * kShare, out.columns);
    multiply<Format>(whole.row_range(row, smaller(band, x.rows - row)), first, last);
  });
}

}  // namespace
}  // namespace glassformer
