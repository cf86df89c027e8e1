// The one kernel source. The build compiles it once for each instruction set, with that set's flags
// and its name in GLASSFORMER_SET.
#include "attention.h"
#include "gradients.h"
#include "limits.h"
#include "pack.h"
#include "product.h"
#include "rows.h"

#define GLASSFORMER_QUOTE(text) #text
#define GLASSFORMER_NAME(set) GLASSFORMER_QUOTE(set)

namespace glassformer::GLASSFORMER_SET {

template <class Kind>
static constexpr Format format(const char* name) {
  return {name, Kind::kLayout, pack<Kind>, linear<Kind>};
}

extern const Kernels kernels{
    .name = GLASSFORMER_NAME(GLASSFORMER_SET),
    .f32 = format<Float32>("f32"),
    .f16 = format<Float16>("f16"),
    .bf16 = format<BFloat16>("bf16"),
    .int16 = format<Int16>("int16"),
    .int8 = format<Int8>(Int8::kName),
    .append_cache = append_cache,
    .attend = attend,
    .layer_norm = layer_norm,
    .rms_norm = rms_norm,
    .rotate = rotate,
    .activate = activate,
    .soft_cap = soft_cap,
    .softmax = softmax,
    .mean = mean,
    .root_mean_square = root_mean_square,
    .log_sum_exp = log_sum_exp,
    .top_indices = top_indices,
    .product = product,
    .sum_rows = sum_rows,
    .norm_backward = norm_backward,
    .activate_backward = activate_backward,
    .attend_backward = attend_backward,
    .adamw = adamw,
    .read_memory = read_memory,
    .multiply_add = multiply_add,
};

}  // namespace glassformer::GLASSFORMER_SET
