#include <array>

#include "ops/rig.h"
#include "runtime/batch_builder.h"

namespace talus::test {
namespace {

// Each token lands in a byte of its own, so an id spells its n-gram with the token itself last.
constexpr NgramHash kSpellingHash{{1, 1 << 8, 1 << 16}, 0xee};

Values ngram_ids(OpRig& rig, const std::vector<Token>& tokens, int chunk, const NgramHash& hash, int length, int rows) {
  const int count = static_cast<int>(tokens.size());
  BatchBuilder builder(rig.device(), {1, count, count});
  builder.allocate(std::array{CacheSpec{CacheSpec::Kind::state}}, kTileSlots);
  const RowHistory history{{{.data = reinterpret_cast<std::byte*>(rig.copy_in(Values(2, NAN)))}, 2, 1, 0, 2}};
  Values all;
  for (int cached = 0; cached < count; cached += chunk) {
    const std::vector<Token> fed(tokens.begin() + cached, tokens.begin() + std::min(cached + chunk, count));
    builder.clear();
    builder.add({.cached = cached, .tokens = fed, .tables = std::array{PageTable{{0}}}});
    builder.upload();
    const Tensor in = rig.tensor(rig.rows(static_cast<int>(fed.size())), 1, fed);
    const Tensor ids = rig.tensor<int32_t>(in.rows, 1);
    rig.run_graph({NgramIdOp{ids, in, history, &builder.metadata(), hash, length, 0, rows},
                   RememberOp{in, history, &builder.metadata()}});
    for (const float id : rig.read(ids)) all.push_back(id);
  }
  return all;
}

TEST_P(OpTest, NgramsRestartAfterTheSeparatorInAnyChunks) {
  OpRig rig(options(Precision::fast));
  const std::vector<Token> tokens{1, 2, 3, 0xee, 4, 5, 6};
  for (const int chunk : {1, 3, 7}) {
    EXPECT_EQ(ngram_ids(rig, tokens, chunk, kSpellingHash, 2, 1 << 24),
              (Values{0xee01, 0x0102, 0x0203, 0x03ee, 0xee04, 0x0405, 0x0506}));
    EXPECT_EQ(ngram_ids(rig, tokens, chunk, kSpellingHash, 3, 1 << 24),
              (Values{0xeeee01, 0xee0102, 0x010203, 0x0203ee, 0xeeee04, 0xee0405, 0x040506}));
  }
}

// 2^62 is 4 modulo 7. Twice that overflows to -2^63, which is 6 modulo 7.
TEST_P(OpTest, AnNgramsHashHas64BitsAndItsIdIsNeverNegative) {
  OpRig rig(options(Precision::fast));
  EXPECT_EQ(ngram_ids(rig, {1, 2}, 2, {{uint64_t{1} << 62}, 0}, 2, 7), (Values{4, 6}));
}

}  // namespace
}  // namespace talus::test
