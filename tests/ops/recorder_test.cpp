#include "device/recorder.h"

#include <gmock/gmock.h>

#include "ops/rig.h"
#include "support/files.h"

namespace talus::test {
namespace {

// The names of the ops that reach the device when a LinearOp with this epilogue and dtype is submitted.
std::vector<std::string> ops_for_linear(const DeviceOptions& options, Epilogue epilogue, DType dtype = DType::float32) {
  OpRig rig(options);
  const Weight& weight = rig.random_weight({.rows = 4, .cols = 4, .paired = true}, kFloat32);
  std::vector<std::string> names;
  Recorder recorder(rig.device(), nullptr, [&](const Call& call) { names.emplace_back(name_of(call.op)); });
  const Rows rows = rig.rows(1);
  const Tensor out = recorder.tensor(rows, epilogue.gated ? 4 : 8, dtype);
  recorder.submit("projection", LinearOp{recorder.activations(rows, 4), out, &weight, nullptr, epilogue});
  return names;
}

TEST(Recorder, DecomposesOnlyWhatTheDeviceCannotFuse) {
  using testing::ElementsAre;
  const DeviceOptions cpu{.threads = 1};
  EXPECT_THAT(ops_for_linear(cpu, {Activation::gelu_tanh}), ElementsAre("LinearOp"));
  EXPECT_THAT(ops_for_linear(cpu, {Activation::gelu_tanh, true}), ElementsAre("LinearOp"));
  EXPECT_THAT(ops_for_linear(cpu, {.accumulate = true}), ElementsAre("LinearOp"));
  EXPECT_THAT(ops_for_linear(cpu, {Activation::silu, true, true}), ElementsAre("LinearOp", "GateOp", "AddOp"));
  EXPECT_THAT(ops_for_linear({.name = "reference"}, {Activation::silu}), ElementsAre("LinearOp", "ActivationOp"));
}

// The host devices have no kernels for 16-bit tensors.
TEST(Recorder, NamesTheOpThatTheDeviceCannotRun) {
  for (const char* const device : {"cpu", "reference"}) {
    const auto refusal = [&](Epilogue epilogue) {
      return error_of([&] { ops_for_linear({.name = device, .threads = 1}, epilogue, DType::bfloat16); });
    };
    EXPECT_THAT(refusal({}), testing::HasSubstr("LinearOp (in projection)"));
    EXPECT_THAT(refusal({Activation::silu, true}), testing::HasSubstr("GateOp"));
  }
}

}  // namespace
}  // namespace talus::test
