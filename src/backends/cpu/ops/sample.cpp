#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/cpu/lowering.h"
#include "backends/cpu/ops/threshold.h"

// Nothing here sorts the vocabulary. Vector passes find the maximum and the sum of each slice of 256 tokens, and scalar
// code looks only into the slices that matter.
namespace talus::cpu {
namespace {

constexpr int kSliceTokens = 256;
constexpr float kImpossible = -std::numeric_limits<float>::infinity();

class RowSampler {
 public:
  static size_t scratch_floats(int vocab) { return 2 * static_cast<size_t>(vocab + ceil_div(vocab, kSliceTokens)) + 1; }

  RowSampler(const Kernels& kernels, int vocab, float* scratch)
      : kernels_(kernels),
        vocab_(vocab),
        weights_(scratch),
        maxima_(weights_ + vocab, ceil_div(vocab, kSliceTokens)),
        sums_(maxima_.data() + maxima_.size(), maxima_.size()),
        candidates_(sums_.data() + sums_.size()) {}

  Token choose(const float* logits, const SampleRequest& request, const SampleOp& op) {
    if (request.adjustments > 0 || request.mask >= 0) {
      std::copy_n(logits, vocab_, weights_);
      for (const LogitAdjustment& adjustment :
           std::span(op.adjustments + request.first_adjustment, request.adjustments)) {
        weights_[adjustment.token] = adjustment.apply(logits[adjustment.token]);
      }
      if (request.mask >= 0) apply_mask(op.masks + request.mask * mask_words(vocab_));
      logits = weights_;
    }
    const float largest = summarise(logits);
    const Token best = first_at_least(logits, largest);
    if (request.temperature == 0 || !std::isfinite(largest)) return best;

    kernels_.exponentiate(logits, weights_, vocab_, largest, 1 / request.temperature);
    return draw(cut_off(request), request.uniform, best);
  }

  void report(const float* logits, int top_tokens, SampleResult& result) {
    const float largest = summarise(logits);
    kernels_.exponentiate(logits, weights_, vocab_, largest, 1);
    const auto log_total = static_cast<float>(std::log(total_weight(0)));
    const float chosen = logits[result.token];
    result.logprob = chosen - largest - log_total;
    result.rank = 1;
    for_each_in_slices_reaching(chosen, [&](Token token) { result.rank += logits[token] > chosen ? 1 : 0; });
    if (top_tokens == 0) return;

    std::fill_n(result.top_tokens, top_tokens, 0);
    std::fill_n(result.top_logprobs, top_tokens, kImpossible);
    for_each_in_slices_reaching(bound_on_kth(top_tokens), [&](Token token) {
      int place = top_tokens;
      for (; place > 0 && logits[token] > result.top_logprobs[place - 1]; --place) {
        if (place == top_tokens) continue;
        result.top_tokens[place] = result.top_tokens[place - 1];
        result.top_logprobs[place] = result.top_logprobs[place - 1];
      }
      if (place == top_tokens) return;
      result.top_tokens[place] = token;
      result.top_logprobs[place] = logits[token];
    });
    for (float& logit : std::span(result.top_logprobs, top_tokens)) logit = logit - largest - log_total;
  }

 private:
  int slice_size(size_t slice) const { return std::min(kSliceTokens, vocab_ - static_cast<int>(slice) * kSliceTokens); }

  void apply_mask(const uint32_t* mask) {
    for (Token first = 0; first < vocab_; first += 32) {
      const uint32_t word = mask[first / 32];
      const int count = std::min(32, vocab_ - first);
      if (word == 0) std::fill_n(weights_ + first, count, kImpossible);
      for (int bit = 0; word != 0 && word != UINT32_MAX && bit < count; ++bit) {
        if ((word >> bit) % 2 == 0) weights_[first + bit] = kImpossible;
      }
    }
  }

  // Finds each slice's largest value, and returns the largest of all.
  float summarise(const float* values) {
    for (size_t slice = 0; slice < maxima_.size(); ++slice) {
      maxima_[slice] = kernels_.largest(values + slice * kSliceTokens, slice_size(slice));
    }
    return kernels_.largest(maxima_.data(), static_cast<int>(maxima_.size()));
  }

  // Token 0 if there is none, as when the logits are not numbers.
  Token first_at_least(const float* values, float floor) const {
    const auto reaches = [floor](float value) { return value >= floor; };
    const size_t slice = std::ranges::find_if(maxima_, reaches) - maxima_.begin();
    const float* const found =
        std::find_if(values + std::min<size_t>(slice * kSliceTokens, vocab_), values + vocab_, reaches);
    return static_cast<Token>((found - values) % vocab_);
  }

  template <class Body>
  void for_each_in_slices_reaching(float floor, Body body) const {
    for (size_t slice = 0; slice < maxima_.size(); ++slice) {
      if (maxima_[slice] < floor) continue;
      const Token first = static_cast<Token>(slice) * kSliceTokens;
      for (Token token = first, end = first + slice_size(slice); token < end; ++token) body(token);
    }
  }

  // At least k values reach the k-th largest of the slices' maxima.
  float bound_on_kth(int k) {
    if (k > std::ssize(maxima_)) return kImpossible;
    std::ranges::copy(maxima_, candidates_);
    return kth_largest({candidates_, maxima_.size()}, k);
  }

  std::span<float> weights_reaching(float floor) {
    size_t count = 0;
    for_each_in_slices_reaching(floor, [&](Token token) {
      candidates_[count] = weights_[token];
      count += weights_[token] >= floor ? 1 : 0;
    });
    return {candidates_, count};
  }

  double total_weight(float floor) {
    for (size_t slice = 0; slice < sums_.size(); ++slice) {
      sums_[slice] = kernels_.sum_at_least(weights_ + slice * kSliceTokens, slice_size(slice), floor);
    }
    return std::accumulate(sums_.begin(), sums_.end(), 0.0);
  }

  // The least weight that stays in the draw. The largest weight is exactly one.
  float cut_off(const SampleRequest& request) {
    float floor = request.min_p;
    const bool top_k = request.top_k > 0 && request.top_k < vocab_;
    if (top_k || request.top_p < 1) summarise(weights_);
    if (top_k) floor = kth_largest(weights_reaching(std::max(floor, bound_on_kth(request.top_k))), request.top_k);
    if (request.top_p < 1) {
      const double total = total_weight(floor);
      // All the weights below this one together fall short of what top-p drops.
      const auto negligible = static_cast<float>(total * (1 - request.top_p) / vocab_);
      floor = find_threshold(weights_reaching(std::clamp(negligible, floor, 1.0f)), total * request.top_p,
                             [](float weight) { return static_cast<double>(weight); });
    }
    return floor;
  }

  Token draw(float floor, double uniform, Token fallback) {
    double remaining = uniform * total_weight(floor);
    size_t slice = 0;
    for (; slice + 1 < sums_.size() && remaining >= sums_[slice]; ++slice) remaining -= sums_[slice];
    // The slice's sum was rounded, so the walk may end just short; its last candidate then takes the draw.
    Token drawn = fallback;
    const Token first = static_cast<Token>(slice) * kSliceTokens;
    for (Token token = first; token < first + slice_size(slice) && remaining >= 0; ++token) {
      if (weights_[token] < floor || weights_[token] == 0) continue;
      drawn = token;
      remaining -= weights_[token];
    }
    return drawn;
  }

  const Kernels& kernels_;
  int vocab_;
  float* weights_;
  std::span<float> maxima_;
  std::span<float> sums_;
  float* candidates_;  // vocab + 1
};

}  // namespace

void lower(const SampleOp& op, Lowering& to) {
  const auto scratch = to.per_thread<float>(RowSampler::scratch_floats(op.logits.cols));
  to.for_rows(to.rows, to.operands() + any_row(writes(scratch)), [=, &kernels = to.kernels](int row, int thread) {
    const SampleRequest& request = op.requests[row];
    SampleResult& result = op.results[row];
    RowSampler sampler(kernels, op.logits.cols, scratch.row(thread));
    result.finite = kernels.all_finite(op.logits.floats(row), op.logits.cols);
    result.token = request.given_token >= 0 ? request.given_token : sampler.choose(op.logits.floats(row), request, op);
    if (request.top_tokens >= 0) sampler.report(op.logits.floats(row), request.top_tokens, result);
  });
}

}  // namespace talus::cpu
