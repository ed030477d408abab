#pragma once

#include "backends/cpu/simd/simd.h"
#include "device/ops/recurrent.h"

// An item is a few consecutive tokens and a share of the channels. Its weights and its last input rows then stay in the
// L1 cache from one token to the next, and a decode of one token still spreads over the threads.
namespace talus::cpu::TALUS_ISA {

constexpr int kConvItemTokens = 16;
constexpr int kConvItemChannels = 512;
constexpr int kConvPassTaps = 4;  // a longer filter takes several passes, which keep their sums in the output

// out = activation((first_pass ? 0 : out) + sum over t of weights[t] * inputs[t]), for `channels` channels.
template <int kTaps>
void add_conv_taps(const float* const (&inputs)[kTaps], const float* const (&weights)[kTaps], int channels,
                   bool first_pass, Activation activation, float* out) {
  const auto convolve = [&](int col, int count) __attribute__((always_inline)) {
    Floats sum = first_pass ? Floats{} : load_first(out + col, count);
    TALUS_UNROLL
    for (int t = 0; t < kTaps; ++t)
      sum = fma(load_first(weights[t] + col, count), load_first(inputs[t] + col, count), sum);
    store_first(out + col, count, activate<VectorMath>(activation, sum));
  };
  int col = 0;
  for (; col + kLanes <= channels; col += kLanes) convolve(col, kLanes);
  if (col < channels) convolve(col, channels - col);
}

inline void convolve_token(const CausalConvOp& op, int token, int first_channel, int channels) {
  const MetadataView& batch = op.metadata->host;
  const int position = batch.positions[token];
  const int first_tap = op.first_tap(position);
  for (int tap = first_tap; tap < op.taps; tap += kConvPassTaps) {
    with_count<kConvPassTaps>(op.taps - tap, [&]<int kTaps>(std::integral_constant<int, kTaps>) {
      const float* inputs[kTaps];
      const float* weights[kTaps];
      for (int t = 0; t < kTaps; ++t) {
        inputs[t] = op.history.row_at(batch, op.in, batch.request_of[token], op.position_of_tap(position, tap + t)) +
                    first_channel;
        weights[t] = op.weight + (tap + t) * op.in.cols + first_channel;
      }
      add_conv_taps(inputs, weights, channels, tap == first_tap,
                    tap + kTaps == op.taps ? op.activation : Activation::identity,
                    op.out.floats(token) + first_channel);
    });
  }
}

inline int conv_channel_shares(const CausalConvOp& op) {
  return (op.in.cols + kConvItemChannels - 1) / kConvItemChannels;
}

inline int count_items(const CausalConvOp& op) {
  return (*op.out.rows.live + kConvItemTokens - 1) / kConvItemTokens * conv_channel_shares(op);
}

inline void run_item(const CausalConvOp& op, int item, std::byte* /*scratch*/) {
  const int first_token = item / conv_channel_shares(op) * kConvItemTokens;
  const int first_channel = item % conv_channel_shares(op) * kConvItemChannels;
  const int end_token = min(first_token + kConvItemTokens, *op.out.rows.live);
  for (int token = first_token; token < end_token; ++token) {
    convolve_token(op, token, first_channel, min(kConvItemChannels, op.in.cols - first_channel));
  }
}

}  // namespace talus::cpu::TALUS_ISA
