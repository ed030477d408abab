#pragma once

#include "backends/cuda/kernels/cache_rows.cuh"
#include "backends/cuda/launcher.h"

namespace talus::cuda {

// Grouped-query or latent attention. Latent attention is one group of heads whose values are the start of their keys.
struct Attention {
  MetadataView batch;
  CacheLayout cache;
  bool latent;
  int heads;
  int group;  // query heads for each KV head
  int dim;    // of a head of `queries` and of `out`
  Matrix queries;
  Matrix rotated;  // latent: each head's run ends in rope_dim more values of its query
  int rope_dim;
  Matrix out;
  Indices selection;
  float scale;

  __device__ PaddedRow query(int token, int head) const {
    const float* const rest =
        latent ? row_of(rotated, token) + (head + 1) * (rotated.cols / heads) - rope_dim : nullptr;
    return {row_of(queries, token) + head * dim, dim, rest, rope_dim};
  }

  // A token's keys are numbered from 0: they are its prefix, or the selected part of it.
  __device__ int key_count(int token) const {
    int count = batch.positions[token] + 1;
    if (selection.data == nullptr) return count;
    count = min(count, selection.cols);
    // A drafter may reuse the selection of an earlier, shorter prefix.
    while (count > 0 && row_of(selection, token)[count - 1] < 0) --count;
    return count;
  }

  __device__ const std::byte* key_row(int token, int kv_head, int key) const {
    const int position = selection.data != nullptr ? row_of(selection, token)[key] : key;
    return cache.row(slot_of(batch, batch.request_of[token], position), 2 * kv_head);
  }

  // From a key's row to its value's.
  __device__ int value_offset() const { return latent ? 0 : cache.plane_bytes(); }
};

// For an f16 or int8 cache.
void enqueue_on_tensor_cores(const Attention& attention, Launcher& to);

}  // namespace talus::cuda
