#include "nn/embedding.h"

namespace talus::nn {

Embedding::Embedding(const Loader& load, int size, int hidden_size, const LinearOptions& options)
    : ranks_(load.placement.tensor),
      size_(size),
      rows_per_rank_(ceil_div(size_, ranks_->size())),
      own_(load.share().of(size_, rows_per_rank_)),
      rows_(load, "head", {{"", size_, false, {own_}}}, hidden_size, options) {}

void Embedding::look_up(Recorder& recorder, const Tensor& ids, const Tensor& out) const {
  if (ranks_->size() == 1) return recorder.submit("embed", EmbedOp{&rows_.weight(), ids, out});
  const Recorder::Scope scope(recorder);
  const Tensor own_ids = recorder.tensor(ids.rows, 1, DType::int32);
  recorder.submit("local_ids", LocalIdsOp{ids, own_ids, own_.first, own_.count});
  recorder.submit("embed", EmbedOp{&rows_.weight(), own_ids, out});
  recorder.submit("all_reduce", AllReduceOp{out, ranks_});
}

void Embedding::compute_logits(Recorder& recorder, const Tensor& hidden, const Tensor& logits) const {
  const bool split = ranks_->size() > 1;
  const Tensor own = split ? recorder.tensor(hidden.rows, rows_per_rank_, logits.dtype) : logits;
  rows_.write_to(recorder, hidden, own);
  if (split) recorder.submit("all_gather", AllGatherColumnsOp{own, logits, ranks_});
  if (logit_cap_ > 0) recorder.submit("logit_cap", SoftCapOp{{logits, logits}, logit_cap_});
}

}  // namespace talus::nn
