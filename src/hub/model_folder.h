#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/checkpoint_options.h"
#include "hub/hub_client.h"

namespace talus {

// The user's own folder, or a snapshot in Hugging Face's cache that fills as files are asked for. The hub is asked
// only what the cache cannot answer, so a cached revision stays at its commit.
class ModelFolder {
 public:
  // A hub model must have `first_file`. Fetching it settles which commit the revision means.
  ModelFolder(const CheckpointOptions& options, const std::string& first_file);

  const std::filesystem::path& path() const { return path_; }

  // Whether the model has the file, which is then in the folder. If the hub cannot be asked, a snapshot that was
  // cached already is taken as it is.
  bool fetch_if_present(const std::string& name);

  // As fetch_if_present, but a hub model must have the file.
  void fetch(const std::string& name);

  // Throws the reason why the hub could not be asked about some file, if there is one.
  void refuse_if_unanswered(const std::string& wanted) const;

 private:
  void open_snapshot(const std::string& revision, const std::string& first_file);
  void store(const HubFile& file);

  std::filesystem::path path_;

  std::string model_;
  std::optional<HubClient> hub_;
  std::filesystem::path repository_;
  std::string commit_;
  bool was_cached_ = false;
  std::string hub_failure_;  // once set, the hub is left alone
};

}  // namespace talus
