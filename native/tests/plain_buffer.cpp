// Buffers for the conformance test as WebAssembly, which has no mutex to guard a shelf with.
#include <new>

#include "../buffer.h"

namespace glassformer {

constexpr std::align_val_t kLine{64};

Buffer::Buffer(std::size_t bytes) : data_(::operator new(bytes, kLine)), bytes_(bytes) {}
Buffer::~Buffer() { ::operator delete(data_, kLine); }

}  // namespace glassformer
