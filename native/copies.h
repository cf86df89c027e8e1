// Moves numbers within and out of the packed layouts. Nothing here checks a size.
#pragma once

#include <cstring>
#include <span>

#include "kernels.h"

namespace glassformer {

// Fills a matrix with these outputs of another, their weights unchanged.
inline void select_outputs(const Packed& from, std::span<const size_t> outputs, const Packed& to) {
  std::memset(to.weights, 0, to.bytes());
  for (size_t place = 0; place < outputs.size(); ++place) {
    for (size_t line = 0; line < from.lines(); ++line) {
      std::memcpy(to.cell(line, place), from.cell(line, outputs[place]), from.layout.cell_bytes);
    }
    for (size_t group = 0; group < from.groups(); ++group) {
      *to.scale(group, place) = *from.scale(group, outputs[place]);
    }
  }
}

// Keys go in whole panels of positions.
inline void copy_positions(const CacheView& from, const CacheView& to, size_t begin, size_t end) {
  if (begin == end) return;
  const size_t first = begin / kFloatPanel * kFloatPanel;
  for (size_t head = 0; head < from.heads; ++head) {
    const Packed keys = from.keys(head), values = from.values(head);
    std::memcpy(to.keys(head).cell(0, first), keys.cell(0, first),
                ceil_div(end - first, kFloatPanel) * keys.panel_bytes());
    for (size_t d = 0; d < from.head_width; d += kFloatPanel) {
      std::memcpy(to.values(head).cell(begin, d), values.cell(begin, d),
                  (end - begin) * kLineBytes);
    }
  }
}

// The first keys, or else values, as [position][head * head_width].
inline void unpack_cache(const CacheView& cache, bool keys, Output out) {
  for (size_t head = 0; head < cache.heads; ++head) {
    const Packed matrix = keys ? cache.keys(head) : cache.values(head);
    const Output part = out.column_range(head * cache.head_width, cache.head_width);
    for (size_t position = 0; position < part.rows; ++position) {
      for (size_t d = 0; d < part.columns; ++d) {
        const std::byte* cell = keys ? matrix.cell(d, position) : matrix.cell(position, d);
        std::memcpy(&part[position][d], cell, sizeof(float));
      }
    }
  }
}

}  // namespace glassformer
