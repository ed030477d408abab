#include "models/config/ngrams.h"

#include "base/numeric.h"

namespace talus::models {
namespace {

constexpr int kMaxNgramRows = 1 << 30;

int first_prime_from(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return first_prime_from(number + 1);
  }
  return number;
}

}  // namespace

std::map<int, nn::NgramConfig> read_ngram_tables(const ConfigKeys& keys, const DecoderConfig& config) {
  std::map<int, nn::NgramConfig> tables;
  // These ids count from 1.
  for (const JsonField& id : keys["ple_layer_ids"].items()) tables[id.integer(1, config.layers) - 1] = {};
  if (tables.empty()) return tables;

  const int longest = keys["ngram_size"].integer(2, kMaxNgram);
  const int heads = (longest - 1) * keys["heads_per_ngram"].integer(1, kMaxHeads);
  const JsonField width = keys["ple_embed_dim"].or_else(keys["hidden_size"]);
  if (width.integer(1, kMaxDimension) % heads != 0) width.refuse("it must be a multiple of the {} n-gram heads", heads);
  const JsonField eos = keys["eos_token_id"];
  const JsonField separator = eos.is_array() && !eos.empty() ? eos.items().front() : eos;

  // The heads of all the tables take consecutive primes as their sizes.
  int size = keys["ngram_vocab_size_base"].integer(2, kMaxNgramRows) - 1;
  for (auto& [layer, table] : tables) {
    table = {.longest = longest,
             .separator = separator.integer(0, kMaxVocabulary),
             .head_dim = width.integer(1, kMaxDimension) / heads,
             .shards = keys["split_ngram_parts"].integer(1, kMaxDimension)};
    int rows = 0;
    for (int head = 0; head < heads; ++head, rows += size) {
      size = first_prime_from(size + 1);
      if (size > kMaxNgramRows - rows) keys["ngram_vocab_size_base"].refuse("a table may have {} rows", kMaxNgramRows);
      table.heads.push_back({rows, size});
    }
    table.table_rows = round_up(rows, keys["make_ngram_vocab_size_divisible_by"].integer(1, kMaxDimension));
  }
  return tables;
}

}  // namespace talus::models
