#include "runtime/page_copier.h"

namespace talus {

void PageCopier::copy(std::span<const PageCopy> copies) {
  Device& device = runtime_.device();
  Inputs& inputs = *reinterpret_cast<Inputs*>(inputs_.host);
  for (; !copies.empty(); copies = copies.subspan(inputs.count)) {
    inputs.count = static_cast<int>(std::min<size_t>(copies.size(), kCapacity));
    std::ranges::copy(copies.first(inputs.count), inputs.copies);
    device.upload(inputs_, sizeof(Inputs));
    const Rows rows{inputs.count, inputs_.on_device(&inputs.count)};
    const Tensor pairs = tensor_of(View<int32_t>{inputs_.on_device(&inputs.copies[0].from), rows, 2, 2});
    Recorder recorder(device, nullptr, [&device](const Call& call) { device.launch(call); });  // it needs no scratch
    recorder.submit("copy_pages", CopyPagesOp{pairs, {runtime_.cache_pool().device}, runtime_.caches().bytes_of(1)});
  }
}

}  // namespace talus
