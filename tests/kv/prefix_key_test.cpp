#include "kv/prefix_key.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

namespace talus::test {
namespace {

// The expected values come from Python:
//   root = hashlib.sha256(b"\0" + salt).digest()[:16]
//   child = hashlib.sha256(b"\1" + parent + struct.pack(f"<{len(tokens)}i", *tokens)).digest()[:16]
const std::vector<Token> kHashedTokens = {1, 258, 151645, 4, 5};

std::string hex(const PrefixKey& key) { return fmt::format("{:02x}", fmt::join(key.bytes, "")); }

std::vector<std::string> hex(PrefixKeys keys) {
  std::vector<std::string> texts;
  for (const PrefixKey& key : keys) texts.push_back(hex(key));
  return texts;
}

TEST(PrefixKey, TheSaltChangesTheRootAndEveryKeyAfterIt) {
  EXPECT_EQ(hex(root_key("")), "6e340b9cffb37a989ca544e6bb780a2c");
  EXPECT_EQ(hex(root_key("tenant")), "640fffd4aa9c7d093712287272578d35");
  EXPECT_EQ(hex(PrefixChain("tenant").extend(kHashedTokens, 2, 0)[1]), "cb134ef340133c70f313cb669f1c29eb");
}

TEST(PrefixKey, ChainsOverFullBlocks) {
  EXPECT_THAT(hex(PrefixChain().extend(kHashedTokens, 2, 0)),
              testing::ElementsAre("c1644c18e56513b09922e9d74b9da708", "f2c8b63210a503bef3a62c71618d5427"));
}

TEST(PrefixKey, WithLookaheadAKeyWaitsForTheNextToken) {
  PrefixChain chain;
  EXPECT_EQ(chain.extend(std::span(kHashedTokens).first(4), 2, 1).size(), 1);
  EXPECT_THAT(hex(chain.extend(kHashedTokens, 2, 1)),
              testing::ElementsAre("d494cc6abc62177d2ee8a3cdad54a12d", "8f404b60a30f17fe2d751d3f015f88cd"));
}

}  // namespace
}  // namespace talus::test
