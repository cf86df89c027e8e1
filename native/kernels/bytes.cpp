// The 8-bit format alone, for a processor that has a dot product of bytes. The build compiles it
// once for each such instruction, and the rest of that processor's kernels are table.cpp's.
#include "pack.h"
#include "product.h"

namespace glassformer::GLASSFORMER_SET {

extern const Format int8{Int8::kName, Int8::kLayout, pack<Int8>, linear<Int8>};

}  // namespace glassformer::GLASSFORMER_SET
