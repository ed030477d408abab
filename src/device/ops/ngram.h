#pragma once

#include <cstring>

#include "device/ops/recurrent.h"
#include "device/stored_matrix.h"

// Ops of n-gram embeddings, in which a hash of the last few tokens picks a row of a very large table.
namespace talus {

constexpr int kMaxNgram = 4;

struct NgramHash {
  uint64_t multipliers[kMaxNgram];  // for the token itself, the one before it, and so on
  int separator;                    // a token that stands in for all those before it, and for those before position 0
};

// id = first_row + (XOR over the last `length` tokens of token * its multiplier) mod rows, in signed 64-bit integers.
struct NgramIdOp {
  static constexpr const char* kName = "NgramIdOp";
  Tensor id;
  Tensor tokens;
  RowHistory history;  // of `tokens`, whose bits it keeps
  const AttentionMetadata* metadata;
  NgramHash hash;
  int length;
  int first_row;
  int rows;

  void operands(Operands& op) const {
    op.writes(id);
    op.reads_any_row(tokens);
    op.reads(history);
  }

  TALUS_PORTABLE void apply(const MetadataView& batch, int row) const {
    uint64_t mixed = *tokens.ints(row) * hash.multipliers[0];
    bool separated = false;
    for (int back = 1; back < kMaxNgram && back < length; ++back) {
      const int position = batch.positions[row] - back;
      int32_t token = hash.separator;
      if (position >= 0 && !separated) {
        memcpy(&token, history.row_at(batch, tokens, batch.request_of[row], position), sizeof token);
      }
      separated = token == hash.separator;
      mixed ^= token * hash.multipliers[back];
    }
    const auto rest = static_cast<int>(static_cast<int64_t>(mixed) % rows);
    *id.ints(row) = first_row + (rest < 0 ? rest + rows : rest);
  }

  void reference(int row) const { apply(metadata->host, row); }
};

// A row of `out` is the table's rows for each of the ids, side by side. The table stays in the checkpoint's files, of
// which only the pages that are used get read. That needs a device that reads_host_memory().
struct MappedEmbedOp {
  static constexpr const char* kName = "MappedEmbedOp";
  Tensor ids;
  Tensor out;
  const StoredMatrix* shards;  // all but the last have as many rows as the first

  void operands(Operands& op) const {
    op.reads(ids);
    op.writes(out);
  }

  void reference(int row) const {
    for (int i = 0; i < ids.cols; ++i) {
      const int id = ids.ints(row)[i];
      shards[id / shards->rows].decode_row(id % shards->rows, out.floats(row) + i * shards->cols);
    }
  }
};

using NgramOps = std::variant<NgramIdOp, MappedEmbedOp>;

}  // namespace talus
