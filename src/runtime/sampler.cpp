#include "runtime/sampler.h"

#include <algorithm>

namespace talus {

Sampler::Sampler(Runtime& runtime, const TokenTable& head, const Matrix& states)
    : device_(runtime.device()),
      vocab_size_(head.size()),
      adjustment_capacity_(std::max(vocab_size_, 1 << 17)),
      inputs_(device_.allocate_mirrored(sizeof(Tile) + sizeof(LogitAdjustment) * adjustment_capacity_)),
      masks_(device_.allocate_mirrored(sizeof(uint32_t) * mask_words(vocab_size_) * kTileRows)),
      outputs_(device_.allocate_mirrored(sizeof(SampleResult) * kTileRows)),
      tile_(*reinterpret_cast<Tile*>(inputs_.host)),
      adjustments_(reinterpret_cast<LogitAdjustment*>(&tile_ + 1)),
      pass_(runtime.add_pass(*this, {kTileRows, kTileRows}, [this, &head, states](Stream& stream, int capacity) {
        submit(stream, capacity, head, states);
      })) {
  results_.reserve(states.rows.capacity);
}

void Sampler::begin(bool decode) {
  clear();
  results_.clear();
  decode_ = decode;
}

void Sampler::add(int state_row, SampleRequest request, std::span<const LogitAdjustment> adjustments,
                  std::span<const uint32_t> mask) {
  request.adjustments = static_cast<int>(adjustments.size());
  if (tile_.rows == kTileRows || adjustment_count_ + request.adjustments > adjustment_capacity_) run_tile();
  request.first_adjustment = adjustment_count_;
  request.top_tokens = std::min(request.top_tokens, vocab_size_);
  std::ranges::copy(adjustments, adjustments_ + adjustment_count_);
  adjustment_count_ += request.adjustments;
  request.mask = mask.empty() ? -1 : mask_count_++;
  if (!mask.empty()) std::ranges::copy(mask, reinterpret_cast<uint32_t*>(masks_.host) + request.mask * mask.size());
  tile_.state_rows[tile_.rows] = state_row;
  tile_.requests[tile_.rows++] = request;
}

std::span<const SampleResult> Sampler::finish() {
  if (tile_.rows > 0) run_tile();
  return results_;
}

void Sampler::clear() { tile_.rows = adjustment_count_ = mask_count_ = 0; }

void Sampler::upload() {
  device_.upload(inputs_, sizeof(Tile) + sizeof(LogitAdjustment) * adjustment_count_);
  if (mask_count_ > 0) device_.upload(masks_, sizeof(uint32_t) * mask_words(vocab_size_) * mask_count_);
}

void Sampler::submit(Stream& stream, int capacity, const TokenTable& head, const Matrix& states) const {
  const Rows rows{capacity, inputs_.on_device(&tile_.rows)};
  const Matrix gathered = stream.matrix(rows, states.cols);
  stream.submit("gather", GatherOp<float>{states, index_column(inputs_.on_device(tile_.state_rows), rows), gathered});
  const Matrix logits = stream.matrix(rows, vocab_size_);
  head.write_to(stream, gathered, logits);
  stream.submit("sample", SampleOp{logits, inputs_.on_device(tile_.requests), inputs_.on_device(adjustments_),
                                   reinterpret_cast<const uint32_t*>(masks_.device),
                                   reinterpret_cast<SampleResult*>(outputs_.device)});
}

void Sampler::run_tile() {
  pass_.run({tile_.rows, decode_});
  device_.download(outputs_, sizeof(SampleResult) * tile_.rows);
  const auto* const results = reinterpret_cast<const SampleResult*>(outputs_.host);
  results_.insert(results_.end(), results, results + tile_.rows);
  clear();
}

}  // namespace talus
