#include "cli/foreign_flags.h"

#include "base/log.h"

namespace talus {
namespace {

enum class Verdict { ignored, refused };

struct ForeignFlag {
  FlagSpec spec;
  Verdict verdict;
  std::string_view accepted;  // the value that asks for what talus does anyway, if there is one
};

std::span<const ForeignFlag> foreign_flags() {
  using enum FlagKind;
  using enum Verdict;
  constexpr std::string_view kOneRank = "talus runs on one rank";
  constexpr std::string_view kNoTls = "talus serves plain HTTP; end TLS at a proxy";
  constexpr std::string_view kNoLora = "LoRA adapters are not supported";
  constexpr std::string_view kNoRequestLog = "talus does not log each request";
  static const ForeignFlag flags[] = {
      {{"tensor-parallel-size", value, kOneRank, "-tp"}, refused, "1"},
      {{"pipeline-parallel-size", value, kOneRank, "-pp"}, refused, "1"},
      {{"data-parallel-size", value, kOneRank, "-dp"}, refused, "1"},
      {{"data-parallel-size-local", value, kOneRank, "-dpl"}, refused, "1"},
      {{"decode-context-parallel-size", value, kOneRank, "-dcp"}, refused, "1"},
      {{"prefill-context-parallel-size", value, kOneRank, "-pcp"}, refused, "1"},
      {{"data-parallel-rank", value, kOneRank, "-dpn"}, refused, "0"},
      {{"data-parallel-start-rank", value, kOneRank, "-dpr"}, refused, "0"},
      {{"headless", toggle, kOneRank}, refused, "false"},
      {{"data-parallel-address", value, kOneRank, "-dpa"}, ignored},
      {{"data-parallel-rpc-port", value, kOneRank, "-dpp"}, ignored},
      {{"enable-expert-parallel", toggle, kOneRank, "-ep"}, ignored, "false"},
      {{"distributed-executor-backend", value, kOneRank}, ignored},

      {{"kv-transfer-config", json, "moving the KV cache between servers is not supported"}, refused},
      {{"enable-lora", toggle, kNoLora}, refused, "false"},
      {{"lora-modules", list, kNoLora}, refused},
      {{"ssl-keyfile", value, kNoTls}, refused},
      {{"ssl-certfile", value, kNoTls}, refused},

      {{"trust-remote-code", toggle, "talus never runs a checkpoint's code"}, ignored, "false"},
      {{"safetensors-load-strategy", value, "talus has one way to read weights"}, ignored},
      {{"tokenizer-mode", value, "the tokenizer is chosen from the model"}, ignored, "auto"},
      {{"enable-chunked-prefill", toggle, "long prompts are always chunked, which changes no result"}, ignored, "true"},
      {{"async-scheduling", toggle, "each step is scheduled after the one before it"}, ignored, "false"},
      {{"swap-space", value, "a preempted request is recomputed, not swapped"}, ignored, "0"},
      {{"api-server-count", value, "one process serves every connection", "-asc"}, ignored, "1"},
      {{"enable-auto-tool-choice", toggle, "tool calls are parsed unless --tool-call-parser is none"}, ignored, "true"},
      {{"enable-prompt-tokens-details", toggle, "usage always counts cached tokens"}, ignored, "true"},
      {{"enable-log-requests", toggle, kNoRequestLog}, ignored, "false"},
      {{"disable-log-requests", toggle, kNoRequestLog}, ignored, "true"},
      {{"uvicorn-log-level", value, "use --log-level"}, ignored},
      {{"disable-uvicorn-access-log", toggle, kNoRequestLog}, ignored, "true"},
      {{"disable-custom-all-reduce", toggle, "talus has one all-reduce for each device"}, ignored},
      {{"long-prefill-token-threshold", value, "a chunk's size follows --max-num-batched-tokens"}, ignored, "0"},
      {{"chat-template-content-format", value, "the format is found by trying the template"}, ignored, "auto"},
      {{"max-logprobs", value, "a request may ask for up to 20"}, ignored, "20"},
      {{"scheduling-policy", value, "requests are served in order of arrival"}, refused, "fcfs"},
      {{"cpu-offload-gb", value, "weights stay on their device"}, refused, "0"},
      {{"logprobs-mode", value, "logprobs are those of the unadjusted logits"}, refused, "raw_logprobs"},
      {{"runner", value, "talus only generates"}, refused, "generate"},
      {{"kv-cache-memory-bytes", value, "use --num-gpu-blocks-override or --gpu-memory-utilization"}, refused},
      {{"rope-scaling", json, "put rope_scaling in --hf-overrides"}, refused},
  };
  return flags;
}

}  // namespace

std::vector<FlagSpec> foreign_flag_specs() { return specs_of(foreign_flags()); }

void check_foreign_flags(const FlagValues& values) {
  // Refusals come first, so that one is the only line printed.
  for (const Verdict verdict : {Verdict::refused, Verdict::ignored}) {
    for (const ForeignFlag& flag : foreign_flags()) {
      const auto given = values.find(flag.spec.name);
      if (flag.verdict != verdict || given == values.end() || given->second.back() == flag.accepted) continue;
      if (verdict == Verdict::ignored) {
        log_warning("--{} is ignored: {}", flag.spec.name, flag.spec.help);
      } else if (flag.spec.kind == FlagKind::value && !flag.accepted.empty()) {
        fail("--{} other than {} is unsupported: {}", flag.spec.name, flag.accepted, flag.spec.help);
      } else {
        fail("--{} is unsupported: {}", flag.spec.name, flag.spec.help);
      }
    }
  }
}

}  // namespace talus
