#include "backends/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "backends/host/collectives.h"
#include "backends/host/scalar_rows.h"

namespace talus::reference {
namespace {

double dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

std::vector<float> multiply(const Weight& weight, int matrix, const float* in, const float* bias) {
  const WeightShape& shape = weight.shape();
  const auto output = [&](int row) {
    return dot(static_cast<const PlainWeight&>(weight).row(matrix, row), in, shape.cols) + (bias ? bias[row] : 0);
  };
  std::vector<float> out(shape.rows);
  for (int row = 0; row < shape.rows; ++row) {
    const double value = output(row);
    out[row] = static_cast<float>(shape.gated ? value / (1 + std::exp(-value)) * output(shape.rows + row) : value);
  }
  return out;
}

float* cache_row(const PagedStorage& cache, int slot, int width) {
  return reinterpret_cast<float*>(cache.tile_of(slot)) + slot % kTileSlots * width;
}

// The cache rows of positions 0 to the token's own.
std::vector<const float*> prefix_rows(const PagedStorage& cache, int width, const MetadataView& batch, int token) {
  std::vector<const float*> rows;
  for (int position = 0; position <= batch.positions[token]; ++position) {
    rows.push_back(cache_row(cache, batch.slot(batch.request_of[token], position), width));
  }
  return rows;
}

// out = sum of softmax(score(row)) * row[value_offset ..]
template <class Score>
void attend(const std::vector<const float*>& rows, Score score, int value_offset, int value_dim, float* out) {
  std::vector<double> weights(rows.size());
  std::ranges::transform(rows, weights.begin(), score);
  const double largest = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - largest);
  for (int i = 0; i < value_dim; ++i) {
    double sum = 0;
    for (size_t key = 0; key < rows.size(); ++key) sum += weights[key] * rows[key][value_offset + i];
    out[i] = static_cast<float>(sum / total);
  }
}

void run_row(const EmbedOp& op, int row) {
  const Token token = *op.tokens.row(row);
  if (token < 0) {
    std::fill_n(op.out.row(row), op.out.cols, 0.0f);
  } else {
    std::copy_n(static_cast<const PlainWeight*>(op.table)->row(0, token), op.out.cols, op.out.row(row));
  }
}

template <class T>
void run_row(const GatherOp<T>& op, int row) {
  gather_row(op, row);
}

void run_row(const NormOp& op, int row) {
  for (int first = 0; first < op.in.cols; first += op.width) {
    const float* const in = op.in.row(row) + first;
    const double mean = op.bias ? std::accumulate(in, in + op.width, 0.0) / op.width : 0;
    const double deviation = std::sqrt(dot(in, in, op.width) / op.width - mean * mean + op.eps);
    for (int i = 0; i < op.width; ++i) {
      op.out.row(row)[first + i] =
          static_cast<float>((in[i] - mean) / deviation * op.weight[i] + (op.bias ? op.bias[i] : 0));
    }
  }
}

void run_row(const LinearOp& op, int row) {
  const int count = op.weight->shape().count;
  float* out = op.out.row(row);
  for (int matrix = 0; matrix < count; ++matrix) {
    for (const float value : multiply(*op.weight, matrix, op.in.row(row) + op.in.cols / count * matrix, op.bias)) {
      *out = op.accumulate ? *out + value : value;
      ++out;
    }
  }
}

void run_row(const RopeAnglesOp& op, int row) { rope_angles_row(op, row); }

void run_row(const RopeOp& op, int row) {
  const int pairs = op.angles.cols / 2;
  for (int first = op.offset; first < op.heads.cols; first += op.head_dim) {
    for (int pair = 0; pair < pairs; ++pair) {
      float& x = op.heads.row(row)[first + (op.interleaved ? 2 * pair : pair)];
      float& y = op.heads.row(row)[first + (op.interleaved ? 2 * pair + 1 : pairs + pair)];
      const float cos = op.angles.row(row)[pair];
      const float sin = op.angles.row(row)[pairs + pair];
      const float rotated = x * cos - y * sin;
      y = y * cos + x * sin;
      x = rotated;
    }
  }
}

void run_row(const StoreKvOp& op, int row) {
  float* const out = cache_row(op.cache, op.metadata->host.slots[row], 2 * op.keys.cols);
  std::copy_n(op.values.row(row), op.values.cols, std::copy_n(op.keys.row(row), op.keys.cols, out));
}

void run_row(const StoreLatentOp& op, int row) {
  std::copy_n(op.rows.row(row), op.rows.cols, cache_row(op.cache, op.metadata->host.slots[row], op.rows.cols));
}

void run_row(const StoreIndexKeysOp& op, int row) {
  std::copy_n(op.keys.row(row), op.keys.cols, cache_row(op.cache, op.metadata->host.slots[row], op.keys.cols));
}

void run_row(const AttentionOp& op, int row) {
  const int dim = op.cache.head_dim;
  const int heads = op.queries.cols / dim;
  const auto rows = prefix_rows(op.cache, 2 * op.cache.heads * dim, op.metadata->host, row);
  for (int head = 0; head < heads; ++head) {
    const int key_offset = head / (heads / op.cache.heads) * dim;
    const float* const query = op.queries.row(row) + head * dim;
    const auto score = [&](const float* cached) { return dot(query, cached + key_offset, dim) * op.scale; };
    attend(rows, score, op.cache.heads * dim + key_offset, dim, op.out.row(row) + head * dim);
  }
}

void run_row(const SelectOp& op, int row) {
  std::vector<std::pair<double, int>> ranked;  // negated score, position
  for (const float* key : prefix_rows(op.cache, op.cache.dim, op.metadata->host, row)) {
    double score = 0;
    for (int head = 0; head < op.head_weights.cols; ++head) {
      const double product = dot(op.queries.row(row) + head * op.cache.dim, key, op.cache.dim);
      score += op.head_weights.row(row)[head] * std::max(product, 0.0);
    }
    ranked.emplace_back(-score, ranked.size());
  }
  std::ranges::sort(ranked);
  const int kept = std::min<int>(op.selection.cols, ranked.size());
  int32_t* const out = op.selection.row(row);
  for (int i = 0; i < op.selection.cols; ++i) out[i] = i < kept ? ranked[i].second : -1;
  std::sort(out, out + kept);
}

void run_row(const LatentAttentionOp& op, int row) {
  auto rows = prefix_rows(op.cache, op.cache.width(), op.metadata->host, row);
  if (op.selection.data != nullptr) {
    std::vector<const float*> selected;
    for (int i = 0; i < op.selection.cols && op.selection.row(row)[i] >= 0; ++i) {
      selected.push_back(rows[op.selection.row(row)[i]]);
    }
    rows = selected;
  }
  const int rank = op.cache.rank;
  const int heads = op.out.cols / rank;
  for (int head = 0; head < heads; ++head) {
    const float* const absorbed = op.absorbed_queries.row(row) + head * rank;
    const float* const rotated = op.queries.row(row) + (head + 1) * (op.queries.cols / heads) - op.cache.rope_dim;
    const auto score = [&](const float* cached) {
      return (dot(absorbed, cached, rank) + dot(rotated, cached + rank, op.cache.rope_dim)) * op.scale;
    };
    attend(rows, score, 0, rank, op.out.row(row) + head * rank);
  }
}

void run_row(const RouteOp& op, int row) { route_row(op, row, std::vector<float>(route_scratch_floats(op)).data()); }

void run_row(const ExpertsOp& op, int row) {
  std::map<int, float> chosen;
  for (int i = 0; i < op.experts.cols; ++i) chosen[op.experts.row(row)[i]] = op.weights.row(row)[i];
  for (const auto& [expert, weight] : chosen) {
    if (expert < 0) continue;
    const std::vector<float> inner = multiply(*op.gate_up, expert, op.in.row(row), nullptr);
    const std::vector<float> out = multiply(*op.down, expert, inner.data(), nullptr);
    for (int i = 0; i < op.out.cols; ++i) op.out.row(row)[i] += weight * out[i];
  }
}

void run_row(const LocalIdsOp& op, int row) { local_ids_row(op, row); }

void run_row(const ClearOp& op, int row) { clear_row(op, row); }

void run_row(const SampleOp& op, int row) { sample_row(op, row); }

template <class AnyOp>
int live_rows(const AnyOp& op) {
  if constexpr (requires { op.metadata; }) {
    return op.metadata->host.counts->tokens;
  } else if constexpr (requires { op.out; }) {
    return *op.out.rows.live;
  } else if constexpr (requires { op.logits; }) {
    return *op.logits.rows.live;
  } else {
    return *op.heads.rows.live;
  }
}

}  // namespace

void run(const Op& op) {
  std::visit(
      []<class AnyOp>(const AnyOp& typed) {
        if constexpr (Collective<AnyOp>) {
          run_collective(typed, std::vector<float>(collective_scratch_floats(typed)).data());
        } else {
          for (int row = 0; row < live_rows(typed); ++row) run_row(typed, row);
        }
      },
      op);
}

}  // namespace talus::reference
