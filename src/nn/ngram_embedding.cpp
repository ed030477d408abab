#include "nn/ngram_embedding.h"

#include <algorithm>

#include "nn/residual.h"

namespace talus::nn {
namespace {

// Dummy weights have no multipliers, and any odd ones serve them.
NgramHash read_ngram_hash(const Loader& load, const NgramConfig& config) {
  const std::vector<int64_t> stored = load.tensors.integers(load.name("layer_multipliers"), config.longest);
  NgramHash hash{.multipliers = {}, .separator = config.separator};
  for (int i = 0; i < config.longest; ++i) hash.multipliers[i] = stored.empty() ? mix_bits(i + 1) | 1 : stored[i];
  return hash;
}

void check_ngram_heads(const Loader& load, const char* tensor, const std::vector<Range>& heads, int Range::*field) {
  const std::vector<int64_t> stored = load.tensors.integers(load.name(tensor), static_cast<int>(heads.size()));
  if (stored.empty() || std::ranges::equal(stored, heads, {}, {}, field)) return;
  fail("tensor {} contradicts ngram_vocab_size_base in config.json", load.name(tensor));
}

}  // namespace

NgramEmbedding::NgramEmbedding(const Loader& load, const NgramConfig& config)
    : config_(config),
      hash_(read_ngram_hash(load, config)),
      history_(load.caches.declare_state<RowHistory>(config.longest - 1 + load.unsettled_tokens, 1)),
      own_heads_{0, static_cast<int>(config.heads.size())} {
  check_ngram_heads(load, "ngram_heads_offsets", config.heads, &Range::first);
  check_ngram_heads(load, "ngram_heads_vocab_sizes", config.heads, &Range::count);
  const bool whole = !load.tensors.shape_of(load.name("ngram_embedding.weight")).empty();
  const int shard_rows = ceil_div(config.table_rows, whole ? 1 : config.shards);
  for (int first = 0; first < config.table_rows; first += shard_rows) {
    shards_.push_back(load.tensors.table_shard(load.name("ngram_embedding"), first / shard_rows,
                                               std::min(shard_rows, config.table_rows - first), config.head_dim));
  }
  if (!load.device.reads_host_memory()) load_own_heads(load);
}

void NgramEmbedding::load_own_heads(const Loader& load) {
  own_heads_ = load.share().of(own_heads_.count);
  const int shard_rows = shards_.front().rows;
  for (int head = own_heads_.first; head < own_heads_.end(); ++head) {
    const Range rows = config_.heads[head];
    std::vector<StoredMatrix> parts;
    for (int row = rows.first; row < rows.end(); row += parts.back().rows) {
      const int first = row % shard_rows;
      parts.push_back(slice(shards_[row / shard_rows], {first, std::min(shard_rows - first, rows.end() - row)},
                            {0, config_.head_dim}));
    }
    loaded_.push_back(&load.device.load_weight({rows.count, config_.head_dim}, [&](int /*index*/) { return parts; }));
  }
  shards_.clear();
}

Tensor NgramEmbedding::operator()(const Forward& pass) const {
  const bool mapped = !shards_.empty();
  const int heads = static_cast<int>(config_.heads.size());
  const Tensor out = pass.recorder.activations(pass.tokens, config_.width());
  const Tensor ids = pass.recorder.tensor(pass.tokens, heads, DType::int32);
  for (int head = own_heads_.first; head < own_heads_.end(); ++head) {
    const int length = 2 + head / (heads / (config_.longest - 1));
    const Range rows = config_.heads[head];
    pass.recorder.submit("ngram_id", NgramIdOp{ids.columns(head, 1), pass.token_ids(), *history_, &pass.metadata, hash_,
                                               length, mapped ? rows.first : 0, rows.count});
  }
  pass.recorder.submit("remember", RememberOp{pass.token_ids(), *history_, &pass.metadata});
  if (mapped) {
    pass.recorder.submit("ngram_embed", MappedEmbedOp{ids, out, shards_.data()});
  } else {
    look_up_own_heads(pass, ids, out);
  }
  return out;
}

void NgramEmbedding::look_up_own_heads(const Forward& pass, const Tensor& ids, const Tensor& out) const {
  if (own_heads_.count < ids.cols) pass.recorder.submit("clear", ClearOp{out});
  for (int i = 0; i < own_heads_.count; ++i) {
    const int head = own_heads_.first + i;
    pass.recorder.submit("ngram_embed", EmbedOp{loaded_[i], ids.columns(head, 1),
                                                out.columns(head * config_.head_dim, config_.head_dim)});
  }
  sum_over_ranks(pass, out);
}

}  // namespace talus::nn
