#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "engine/fake_worker.h"
#include "server/routes.h"

namespace talus {
namespace {

// Its third step fails.
LoadedModel load_failing_model(const EngineConfig& /*config*/) {
  auto worker = std::make_unique<test::FakeWorker>(WorkerLimits{.vocab_size = 100,
                                                                .max_model_len = 64,
                                                                .max_num_seqs = 4,
                                                                .max_num_batched_tokens = 64,
                                                                .block_size = 4,
                                                                .num_pages = 64});
  worker->on_plan = [steps = 0](const StepPlan& /*plan*/) mutable {
    if (++steps == 3) throw Error("device lost");
  };
  return {.engine = std::make_unique<Engine>(std::move(worker), nullptr, EngineOptions{})};
}

ReplyPiece whole_response(Service& service, HttpRequest request) {
  HttpHeaders headers;
  const std::unique_ptr<Reply> reply = route_request(service, std::move(request), headers, [] {});
  ReplyPiece piece;
  while (reply->advance(piece) != ReplyProgress::done) std::this_thread::yield();
  return piece;
}

TEST(EngineFailure, IsA500AndThenA503OnEveryRouteThatNeedsTheEngine) {
  Service service({.model_root = "fake"}, {}, load_failing_model);
  const HttpRequest health{.method = "GET", .path = "/health"};
  const HttpRequest completion{.method = "POST", .path = "/v1/completions", .body = R"({"prompt": [1], "n": 2})"};
  EXPECT_EQ(whole_response(service, health).status, 200);
  for (const auto& [request, status] : {std::pair(completion, 500), {completion, 503}, {health, 503}}) {
    const ReplyPiece response = whole_response(service, request);
    EXPECT_EQ(response.status, status);
    EXPECT_THAT(response.body, testing::AllOf(testing::StartsWith(R"({"error":)"), testing::HasSubstr("device lost")));
  }
  EXPECT_EQ(whole_response(service, {.method = "GET", .path = "/metrics"}).status, 200);
  EXPECT_EQ(service.open_choices, 0);
}

TEST(EngineFailure, EndsAStreamWithAnErrorEvent) {
  Service service({.model_root = "fake"}, {}, load_failing_model);
  const ReplyPiece response = whole_response(
      service, {.method = "POST", .path = "/v1/completions", .body = R"({"prompt": [1], "stream": true})"});
  EXPECT_EQ(response.status, 200);
  EXPECT_THAT(response.body, testing::HasSubstr(R"(data: {"error":{"message":"a step failed: device lost")"));
  EXPECT_THAT(response.body, testing::EndsWith("\n\ndata: [DONE]\n\n"));
}

}  // namespace
}  // namespace talus
