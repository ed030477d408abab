#pragma once

#include <variant>

#include "device/attention_metadata.h"
#include "device/cache.h"
#include "device/collective_ops.h"
#include "device/sampling.h"
#include "device/tensor.h"
#include "device/weight.h"

// Every pointer in an op is a device address that stays valid while any recording of the op does, except those to
// weights and metadata, which are host objects. Each row of a result depends on that token's own inputs and cached
// prefix alone, bit for bit.
namespace talus {

// A negative token gives a row of zeros.
struct EmbedOp {
  const Weight* table;
  Indices tokens;
  Matrix out;
};

// out[r] = in[rows[r]]
template <class T>
struct GatherOp {
  View<T> in;
  Indices rows;
  View<T> out;
};

// Normalises each run of `width` columns: RMS norm, or layer norm if there is a bias. May work in place.
struct NormOp {
  Matrix in;
  Matrix out;
  const float* weight;
  const float* bias;
  int width;
  float eps;
};

// With a stack of matrices, `in` and `out` are cut into equal runs of columns, and matrix i maps the start of the
// one's run i to the other's.
struct LinearOp {
  Matrix in;
  Matrix out;
  const Weight* weight;
  const float* bias;  // [stored_rows], or null
  bool accumulate;    // adds to `out`
};

// Each row of `out` becomes the position's cosines, then its sines.
struct RopeAnglesOp {
  Indices positions;
  Matrix out;
  const float* inverse_frequencies;  // [out.cols / 2]
  float magnitude;
};

// Rotates, in place, columns [offset, offset + angles.cols) of every head.
struct RopeOp {
  Matrix heads;
  Matrix angles;
  int head_dim;
  int offset;
  bool interleaved;
};

struct StoreKvOp {
  Matrix keys;
  Matrix values;
  KvCache cache;
  const AttentionMetadata* metadata;
};

struct StoreLatentOp {
  Matrix rows;
  LatentCache cache;
  const AttentionMetadata* metadata;
};

struct StoreIndexKeysOp {
  Matrix keys;
  IndexKeyCache cache;
  const AttentionMetadata* metadata;
};

// Causal grouped-query attention over the cache.
struct AttentionOp {
  Matrix queries;
  Matrix out;
  KvCache cache;
  const AttentionMetadata* metadata;
  float scale;
};

// The indexer: scores each earlier position by sum over heads of head_weight * relu(query . key), and keeps the best
// selection.cols, ties going to the earlier position. A row lists them in ascending order, padded with -1.
struct SelectOp {
  Matrix queries;
  Matrix head_weights;
  Indices selection;
  IndexKeyCache cache;
  const AttentionMetadata* metadata;
};

// Attention with absorbed projections, in which a cache row's first `rank` values serve as the value too.
struct LatentAttentionOp {
  Matrix absorbed_queries;  // heads x rank
  Matrix queries;           // each head ends in its rope_dim rotated values
  Matrix out;               // heads x rank
  Indices selection;        // without data: every earlier position
  LatentCache cache;
  const AttentionMetadata* metadata;
  float scale;
};

// Picks experts.cols experts a token, best first, ties going to the lower id.
struct RouteOp {
  Matrix logits;
  Indices experts;
  Matrix weights;
  const float* choice_bias;  // or null; affects the choice but not the weights
  bool sigmoid;              // else softmax
  int groups;                // a group's score is the sum of its best two
  int kept_groups;
  bool normalize;
  float scale;
};

// out += weight * down(gate_up(in)) for each of a token's experts, in ascending order of id.
// A negative id is another rank's expert, and adds nothing. A token's other ids are distinct.
struct ExpertsOp {
  Matrix in;
  Matrix out;
  Indices experts;
  Matrix weights;
  const Weight* gate_up;
  const Weight* down;
};

// Renumbers ids for a rank that holds [first, first + count): those become 0 to count - 1, and all others -1.
struct LocalIdsOp {
  Indices in;
  Indices out;
  int first;
  int count;
};

// Writes zeros.
struct ClearOp {
  Matrix out;
};

struct SampleOp {
  Matrix logits;
  const SampleRequest* requests;
  const LogitAdjustment* adjustments;
  const uint32_t* masks;  // rows of mask_words(logits.cols)
  SampleResult* results;
};

using Op = std::variant<EmbedOp, GatherOp<float>, GatherOp<int32_t>, NormOp, LinearOp, RopeAnglesOp, RopeOp, StoreKvOp,
                        StoreLatentOp, StoreIndexKeysOp, AttentionOp, SelectOp, LatentAttentionOp, RouteOp, ExpertsOp,
                        SampleOp, LocalIdsOp, ClearOp, AllReduceOp, AllGatherColumnsOp, AllGatherRowsOp,
                        ReduceScatterRowsOp, SendOp, ReceiveOp>;

// The ops whose work follows the context's length. Piecewise graphs leave them out.
inline bool reads_cache(const Op& op) {
  return std::holds_alternative<AttentionOp>(op) || std::holds_alternative<SelectOp>(op) ||
         std::holds_alternative<LatentAttentionOp>(op);
}

struct Call {
  const char* name;  // a string literal, for profiles
  Op op;
  std::byte* scratch;  // Device::scratch_bytes(op) of workspace
};

}  // namespace talus
