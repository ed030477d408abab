#include <future>
#include <limits>
#include <thread>

#include "base/files.h"
#include "engine/rig.h"

namespace talus::test {
namespace {

TEST(Engine, StopsAtAnyEosUnlessAllAreIgnored) {
  Rig rig(kRoomyLimits, {.eos_tokens = {9, 3, 5000}});
  rig.worker->script = counting(10);
  Request request = greedy({1}, 10);
  EXPECT_EQ(rig.run(request).tokens, counting(3));
  EXPECT_EQ(rig.replies.back()[0].summary->stopped_by.index(), 0);
  request.sampling.min_tokens = 3;
  EXPECT_EQ(rig.run(request).tokens, counting(9));
  request.ignore_eos = true;
  EXPECT_EQ(rig.run(request).summary->reason, FinishReason::length);
  request.stop_tokens = {7};
  EXPECT_EQ(std::get<Token>(rig.run(request).summary->stopped_by), 7);
}

TEST(Engine, DrawsMissingSeedsFromItsOwn) {
  const auto two_replies = [](uint64_t seed) {
    Rig rig(kRoomyLimits, {.seed = seed});
    const Request request{.prompt = {1}, .max_tokens = 4};
    return std::vector{rig.run(request).tokens, rig.run(request).tokens};
  };
  const auto replies = two_replies(1);
  EXPECT_NE(replies[0], replies[1]);
  EXPECT_EQ(two_replies(1), replies);
  EXPECT_NE(two_replies(2), replies);
}

TEST(Engine, AFailedStepFailsOpenAndLaterRequests) {
  Rig rig;
  rig.worker->on_plan = [](const StepPlan& plan) {
    if (plan.steps.size() == 2) throw Error("out of memory");
  };
  EXPECT_FALSE(rig.engine->fault(1000));
  rig.submit_together({greedy({1}, 4), greedy({2}, 4)});
  rig.wait();
  rig.run(greedy({3}, 4));
  for (const auto& choices : rig.replies) {
    EXPECT_EQ(choices[0].summary->reason, FinishReason::error);
    EXPECT_THAT(choices[0].summary->error, testing::HasSubstr("out of memory"));
  }
  EXPECT_THAT(rig.engine->fault(1000).value_or(""), testing::HasSubstr("out of memory"));
}

TEST(Engine, AnswersDuringAStepAndAbortsAWaitingRequest) {
  std::promise<void> entered, resume;
  WorkerLimits limits = kRoomyLimits;
  limits.max_num_seqs = 1;
  Rig rig(limits);
  rig.worker->on_plan = [&](const StepPlan& plan) {
    if (plan.started.empty()) return;
    entered.set_value();
    resume.get_future().wait();
  };
  rig.submit(greedy({1}, 4));
  entered.get_future().wait();
  rig.engine->abort(rig.submit({.prompt = {2}, .choices = 2}));
  rig.engine->abort(12345);
  EXPECT_EQ(rig.engine->stats().running, 1);
  EXPECT_EQ(rig.engine->stats().waiting, 2);
  EXPECT_TRUE(rig.engine->fault(0));
  EXPECT_FALSE(rig.engine->fault(1000));
  resume.set_value();
  rig.wait();
  EXPECT_EQ(rig.replies[0][0].tokens.size(), 4);
  EXPECT_EQ(rig.replies[1][1].summary->reason, FinishReason::abort);
}

TEST(Engine, ManyThreadsMayCallItAndDestructionEndsWhatIsLeft) {
  Rig rig;
  std::vector<std::jthread> clients;
  for (int client = 0; client < 4; ++client) {
    clients.emplace_back([&] {
      for (int i = 0; i < 25; ++i) {
        const RequestId id = rig.submit(greedy(counting(5), 20));
        if (i % 3 == 0) rig.engine->abort(id);
        EXPECT_LE(rig.engine->stats().running, kRoomyLimits.max_num_seqs);
        rig.engine->take_profile();
      }
    });
  }
  clients.clear();
  rig.engine.reset();
  for (const auto& choices : rig.replies) {
    ASSERT_TRUE(choices[0].summary);
    EXPECT_EQ(choices[0].summary->reason, choices[0].tokens.size() == 20 ? FinishReason::length : FinishReason::abort);
  }
}

TEST(Engine, WritesATraceInMicroseconds) {
  const TemporaryFolder folder;
  const auto file = folder.path() / "trace.json";
  Rig(kRoomyLimits, {.profile_file = file}).run(greedy({1, 2}, 1));
  EXPECT_THAT(read_file(file), testing::EndsWith(R"("ph":"X","pid":1,"tid":1,"ts":2.500,"dur":1.500,)"
                                                 R"("args":{"operations":16,"bytes":64}})"
                                                 "\n]\n"));
  EXPECT_THAT(error_of([&] { Rig rig(kRoomyLimits, {.profile_file = folder.path() / "no/trace.json"}); }),
              testing::HasSubstr("no/trace.json"));
}

TEST(Engine, NamesTheFieldOfABadRequest) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<std::pair<std::string, Request>> cases = {
      {"prompt", {}},
      {"prompt", {.prompt = {1000}}},
      {"prompt", {.prompt = {-1}}},
      {"prompt", {.prompt = counting(256)}},
      {"max_tokens", {.prompt = {1}, .max_tokens = 256}},
      {"max_tokens", {.prompt = {1}, .max_tokens = std::numeric_limits<int>::max()}},
      {"max_tokens", {.prompt = {1}, .max_tokens = -1}},
      {"n", {.prompt = {1}, .choices = 0}},
      {"n", {.prompt = {1}, .choices = kMaxChoices + 1}},
      {"stop", {.prompt = {1}, .stop = {"no tokenizer"}}},
      {"stop_token_ids", {.prompt = {1}, .stop_tokens = {151645}}},
      {"min_tokens", {.prompt = {1}, .sampling = {.min_tokens = 5}, .max_tokens = 4}},
      {"min_tokens", {.prompt = {1}, .sampling = {.min_tokens = 1}, .stop_tokens = counting(1000, 0)}},
      {"temperature", {.prompt = {1}, .sampling = {.temperature = kNan}}},
      {"top_k", {.prompt = {1}, .sampling = {.top_k = -2}}},
      {"top_p", {.prompt = {1}, .sampling = {.top_p = 0}}},
      {"min_p", {.prompt = {1}, .sampling = {.min_p = kNan}}},
      {"repetition_penalty", {.prompt = {1}, .sampling = {.repetition_penalty = 0}}},
      {"frequency_penalty", {.prompt = {1}, .sampling = {.frequency_penalty = 3}}},
      {"presence_penalty", {.prompt = {1}, .sampling = {.presence_penalty = kNan}}},
      {"logit_bias", {.prompt = {1}, .sampling = {.logit_bias = {{1000, 1.0f}}}}},
      {"logit_bias", {.prompt = {1}, .sampling = {.logit_bias = {{1, kNan}}}}},
      {"logprobs", {.prompt = {1}, .sampling = {.logprobs = kMaxLogprobs + 1}}},
      {"prompt_logprobs", {.prompt = {1}, .sampling = {.prompt_logprobs = -1}}},
  };
  Rig rig;
  for (const auto& [field, request] : cases) {
    try {
      rig.engine->submit(request, [](ChoiceOutput&&) {});
      ADD_FAILURE() << "accepted a bad " << field;
    } catch (const InvalidRequest& error) {
      EXPECT_EQ(error.parameter(), field) << error.what();
    }
  }
  EXPECT_EQ(rig.run({.prompt = counting(250)}).tokens.size(), 6);
}

}  // namespace
}  // namespace talus::test
