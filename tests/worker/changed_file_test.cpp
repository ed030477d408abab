#include <gmock/gmock.h>

#include "worker/serving.h"

namespace talus::test {
namespace {

TEST(ChangedFile, OneThatIsCutOffDuringTheLoadIsNamed) {
  const TemporaryFolder folder(checkpoint_path("llama"));
  const std::filesystem::path file = folder.path() / "model.safetensors";
  Checkpoint checkpoint = open_checkpoint({.model = folder.path()});
  std::filesystem::resize_file(file, file_size(file) / 2);
  WorkerConfig config = small_config(Precision::fast);
  config.device.threads = 3;
  EXPECT_THAT(error_of([&] { const LocalWorker worker(checkpoint, config); }),
              testing::HasSubstr(file.string() + ": the file changed while it was being loaded"));
}

TEST(ChangedFile, OneThatIsDeletedStillLoads) {
  const TemporaryFolder folder(checkpoint_path("llama"));
  Checkpoint checkpoint = open_checkpoint({.model = folder.path()});
  std::filesystem::remove(folder.path() / "model.safetensors");
  Engine engine(std::make_unique<LocalWorker>(checkpoint, small_config()), nullptr, {});
  const Json expected = expected_cases("llama").at(0);
  const auto greedy = expected.at("greedy").get<std::vector<Token>>();
  const Request request = greedy_request(expected.at("prompt"), static_cast<int>(greedy.size()));
  EXPECT_EQ(serve(engine, {request}).front().tokens, greedy);
}

}  // namespace
}  // namespace talus::test
