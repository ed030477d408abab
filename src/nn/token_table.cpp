#include "nn/token_table.h"

namespace talus {

TokenTable::TokenTable(const LoadContext& load, const std::string& module)
    : ranks_(load.placement.tensor),
      size_(load.config.vocab_size),
      rows_per_rank_(ceil_div(size_, ranks_->size())),
      own_(load.placement.tensor_share().of(size_, rows_per_rank_)),
      rows_(load, "head", {{module, size_, false, own_}}, load.config.hidden_size) {}

void TokenTable::embed(const ForwardPass& pass, const Matrix& out) const {
  Stream& stream = pass.stream;
  const Indices tokens = pass.token_column(pass.metadata.device.token_ids);
  if (ranks_->size() == 1) return stream.submit("embed", EmbedOp{&rows_.weight(), tokens, out});
  const Stream::Scope scope(stream);
  const Indices own_tokens = stream.indices(tokens.rows, 1);
  stream.submit("local_ids", LocalIdsOp{tokens, own_tokens, own_.first, own_.count});
  stream.submit("embed", EmbedOp{&rows_.weight(), own_tokens, out});
  stream.submit("all_reduce", AllReduceOp{out, ranks_});
}

void TokenTable::write_to(Stream& stream, const Matrix& states, const Matrix& logits) const {
  if (ranks_->size() == 1) return rows_.write_to(stream, states, logits);
  const Matrix own = stream.matrix(states.rows, rows_per_rank_);
  rows_.write_to(stream, states, own);
  stream.submit("all_gather", AllGatherColumnsOp{own, logits, ranks_});
}

}  // namespace talus
