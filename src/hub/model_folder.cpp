#include "hub/model_folder.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "base/files.h"
#include "base/json_field.h"
#include "base/log.h"
#include "hub/hub_blob.h"

namespace talus {
namespace {

namespace fs = std::filesystem;

// "name" or "owner/name". The cache's folder names use "--" for the slash.
bool is_hub_name(std::string_view model) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return is_plain_relative_path(model) && std::ranges::all_of(model, allowed) && std::ranges::count(model, '/') <= 1 &&
         model.find("--") == std::string_view::npos && model.front() != '.';
}

std::string cache_folder_name(std::string model) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return "models--" + model;
}

// A name beside `path` for making its replacement, so that other processes see the old file or the new one.
fs::path staging_path(const fs::path& path) {
  fs::create_directories(path.parent_path());
  fs::path staging = fmt::format("{}.{}.tmp", path.string(), getpid());
  fs::remove(staging);
  return staging;
}

void write_ref(const fs::path& ref, const std::string& commit) {
  const fs::path staging = staging_path(ref);
  if (!(std::ofstream(staging) << commit << std::flush)) fail("{}: cannot write", ref.string());
  fs::rename(staging, ref);
}

// Only saves a later request, so a read-only cache may go without.
void leave_marker(const fs::path& marker) {
  std::error_code ignored;
  fs::create_directories(marker.parent_path(), ignored);
  std::ofstream(marker).close();
}

}  // namespace

ModelFolder::ModelFolder(const CheckpointOptions& options, const std::string& first_file) : model_(options.model) {
  if (fs::is_directory(model_)) {
    path_ = model_;
    return;
  }
  if (fs::exists(model_)) fail("{} is a file; give the folder that holds {}", quoted_text(model_), first_file);
  if (!is_hub_name(model_)) fail("{} is neither a folder nor a hub name such as owner/model", quoted_text(model_));
  if (!is_plain_relative_path(options.revision)) fail("--revision {} is not a revision", quoted_text(options.revision));

  HubSettings settings = read_hub_settings();
  if (settings.offline) hub_failure_ = "HF_HUB_OFFLINE is set";
  repository_ =
      (options.download_dir.empty() ? settings.cache : fs::path(options.download_dir)) / cache_folder_name(model_);
  hub_.emplace(std::move(settings), model_);
  open_snapshot(options.revision, first_file);
}

void ModelFolder::open_snapshot(const std::string& revision, const std::string& first_file) {
  const fs::path ref = repository_ / "refs" / revision;
  commit_ = revision;
  if (!is_hex_digest(commit_, 40)) std::ifstream(ref) >> commit_;
  path_ = repository_ / "snapshots" / commit_;
  was_cached_ = is_hex_digest(commit_, 40) && fs::exists(path_);
  if (was_cached_) return fetch(first_file);

  refuse_if_unanswered(first_file);
  const std::optional<HubFile> file = hub_->describe(revision, first_file);
  if (!file) fail("{}: no such folder, and the hub has no {} under that name at {}", model_, first_file, revision);
  commit_ = file->commit;
  path_ = repository_ / "snapshots" / commit_;
  store(*file);
  if (commit_ != revision) write_ref(ref, commit_);
}

bool ModelFolder::fetch_if_present(const std::string& name) {
  if (fs::exists(path_ / name)) return true;
  const fs::path absence_marker = repository_ / ".no_exist" / commit_ / name;
  if (!hub_ || !hub_failure_.empty() || fs::exists(absence_marker)) return false;

  std::optional<HubFile> file;
  try {
    file = hub_->describe(commit_, name);
  } catch (const Error& error) {
    if (!was_cached_) throw;
    hub_failure_ = error.what();
    log_warning("{}; using the cached files", hub_failure_);
    return false;
  }
  if (file) {
    store(*file);
  } else {
    leave_marker(absence_marker);
  }
  return file.has_value();
}

void ModelFolder::fetch(const std::string& name) {
  if (!hub_ || fetch_if_present(name)) return;
  refuse_if_unanswered(name);
  fail("{}: the hub has no {} at commit {}", model_, name, commit_);
}

void ModelFolder::refuse_if_unanswered(const std::string& wanted) const {
  if (!hub_failure_.empty())
    fail("{}: {} is not cached in {}, and {}", model_, wanted, repository_.string(), hub_failure_);
}

void ModelFolder::store(const HubFile& file) {
  const fs::path blob = repository_ / "blobs" / file.etag;
  download_blob(*hub_, file, blob,
                repository_.parent_path() / ".locks" / repository_.filename() / (file.etag + ".lock"));
  const fs::path link = path_ / file.name;
  const fs::path staging = staging_path(link);
  fs::create_symlink(blob.lexically_relative(link.parent_path()), staging);
  fs::rename(staging, link);
}

}  // namespace talus
