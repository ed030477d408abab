#include "runtime/pass.h"

#include <algorithm>
#include <bit>

namespace talus {

BatchDescriptor agree_on(BatchDescriptor own, RankGroup& replicas) {
  BatchDescriptor agreed{std::max(own.rows, 1), own.decode};
  if (replicas.size() == 1) return agreed;
  for (const BatchDescriptor& other : replicas.all_gather(own)) {
    agreed = {std::max(agreed.rows, other.rows), agreed.decode && other.decode};
  }
  return agreed;
}

Pass::Pass(Device& device, const Buffer& workspace, const GraphConfig& graphs, PassInputs& inputs,
           PassCapacity capacity, Body body)
    : device_(device),
      workspace_(workspace),
      graphs_(graphs),
      inputs_(inputs),
      capacity_(capacity),
      body_(std::move(body)) {}

bool Pass::run(BatchDescriptor batch) {
  inputs_.upload();
  const Recording* const recording = find_recording(batch);
  if (recording == nullptr) {
    launch(batch.rows);
    return false;
  }
  for (const auto& piece : *recording) {
    if (const auto* const call = std::get_if<Call>(&piece)) {
      device_.launch(*call);
    } else {
      std::get<std::unique_ptr<Graph>>(piece)->replay();
    }
  }
  return true;
}

void Pass::dummy_run(DummyRun kind) {
  inputs_.clear();
  inputs_.upload();
  const GraphMode mode = graphs_.mode;
  switch (kind) {
    case DummyRun::measure:
      workspace_bytes_ = trace(capacity_.rows, nullptr, [](const Call& /*call*/) {});
      break;
    case DummyRun::warm_up:
      launch(capacity_.rows);
      break;
    case DummyRun::capture:
      if (mode == GraphMode::piecewise || mode == GraphMode::full_and_piecewise)
        capture(piecewise_, capacity_.rows, true);
      if (mode == GraphMode::none || mode == GraphMode::piecewise) break;
      capture(whole_, mode == GraphMode::full ? capacity_.rows : capacity_.decode_rows, false);
      break;
    case DummyRun::idle:
      run({1, true});
      break;
  }
}

// Where padding is free, a few sizes are enough. Elsewhere they are vLLM's (1, 2, 4, by 8 to 256, by 16 to 512), and
// then eight to each doubling. The largest covers every batch.
std::vector<int> Pass::capture_sizes(int most_rows) const {
  std::vector<int> sizes = graphs_.capture_sizes;
  if (sizes.empty()) {
    const auto step_after = [&](int size) {
      if (device_.padding_is_free()) return 3 * size;
      if (size < 256) return std::min(size, 8);
      return size < 512 ? 16 : static_cast<int>(std::bit_floor<unsigned>(size)) / 8;
    };
    for (sizes.push_back(1); sizes.back() < most_rows;) sizes.push_back(sizes.back() + step_after(sizes.back()));
  }
  for (int& size : sizes) size = std::min(size, most_rows);
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

void Pass::capture(Recordings& recordings, int most_rows, bool piecewise) {
  for (const int size : capture_sizes(most_rows)) {
    Recording recording;
    std::vector<Call> calls;
    const auto end_graph = [&] {
      if (!calls.empty()) recording.emplace_back(device_.capture(calls));
      calls.clear();
    };
    trace(size, workspace_.device, [&](Call call) {
      if (piecewise && operands_of(call.op).reads_cache()) {
        end_graph();
        recording.emplace_back(call);
      } else {
        calls.push_back(call);
      }
    });
    end_graph();
    recordings[size] = std::move(recording);
  }
}

const Pass::Recording* Pass::find_recording(BatchDescriptor batch) const {
  const auto smallest_fit = [&](const Recordings& recordings) {
    const auto found = recordings.lower_bound(batch.rows);
    return found == recordings.end() ? nullptr : &found->second;
  };
  const Recording* const whole = batch.decode || graphs_.mode == GraphMode::full ? smallest_fit(whole_) : nullptr;
  return whole != nullptr ? whole : smallest_fit(piecewise_);
}

size_t Pass::trace(int capacity, std::byte* workspace, Recorder::Sink sink) const {
  Recorder recorder(device_, workspace, std::move(sink));
  body_(recorder, capacity);
  return recorder.peak_bytes();
}

void Pass::launch(int capacity) const {
  trace(capacity, workspace_.device, [this](const Call& call) { device_.launch(call); });
}

}  // namespace talus
