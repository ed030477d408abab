#include "ranks/launch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "ranks/job.h"
#include "ranks/rank.h"

namespace talus {
namespace {

constexpr const char* kRankCommand = "internal-rank";
constexpr const char* kLeaderVariable = "TALUS_LEADER_SOCKET";  // in a front that the leading rank started
constexpr int kInheritedChannel = 3;

// Ranks on one host need neither a remote shell nor a network, nor the right to read each other's memory.
// Open MPI 4 and 5 name some settings differently. Each ignores the other's variables, but would refuse its flags.
constexpr const char* kOneHostSettings[] = {
    "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader",
    // A deep pipeline moves a long message in few polls, between which its sender may sleep.
    "OMPI_MCA_pml_ob1_send_pipeline_depth=64",
    // Version 4.
    "OMPI_MCA_plm=isolated", "OMPI_MCA_btl_vader_single_copy_mechanism=none", "OMPI_MCA_orte_execute_quiet=1",
    // Version 5, which has no isolated launcher, and runs no ssh for ranks on its own host.
    "PRTE_MCA_plm=ssh", "OMPI_MCA_smsc=^cma"};

// In a session of its own, out of reach of signals to this process's group. Variables already set are kept.
// A front gets `channel` and this process's input; no other descriptor but the two outputs is passed on.
pid_t spawn_apart(std::vector<std::string> command, std::vector<std::string> added_variables, const Channel* channel) {
  std::vector<char*> words;
  std::vector<char*> variables;
  for (std::string& word : command) words.push_back(word.data());
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  for (std::string& variable : added_variables) {
    if (std::getenv(variable.substr(0, variable.find('=')).c_str()) == nullptr) variables.push_back(variable.data());
  }
  words.push_back(nullptr);
  variables.push_back(nullptr);

  posix_spawnattr_t attributes;
  posix_spawn_file_actions_t actions;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_init(&actions);
  if (channel != nullptr) {
    posix_spawn_file_actions_adddup2(&actions, channel->descriptor(), kInheritedChannel);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, kInheritedChannel + (channel != nullptr ? 1 : 0));
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), variables.data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error == ENOENT && command[0] == "mpirun") {
    fail("more than one rank needs Open MPI's mpirun on the PATH; on Debian, run: sudo apt-get install openmpi-bin");
  }
  if (error != 0) fail("cannot start {}: {}", command[0], std::strerror(error));
  return child;
}

Channel reach_leader(int ranks, pid_t& mpirun) {
  if (std::getenv(kLeaderVariable) != nullptr) {
    std::signal(SIGPIPE, SIG_IGN);  // the launcher reads this process's log, and may go first
    fcntl(kInheritedChannel, F_SETFD, FD_CLOEXEC);
    return Channel(kInheritedChannel);
  }
  find_mpi_module();
  const Channel listener = Channel::listen();
  mpirun = spawn_apart({"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n",
                        std::to_string(ranks), own_program(), kRankCommand, listener.name(), std::to_string(ranks)},
                       {std::begin(kOneHostSettings), std::end(kOneHostSettings)}, nullptr);
  constexpr int kCheckEveryMs = 50;
  while (waitpid(mpirun, nullptr, WNOHANG) == 0) {
    if (!listener.readable(kCheckEveryMs)) continue;
    if (std::optional<Channel> leader = listener.accept()) return std::move(*leader);
  }
  fail("mpirun could not start {} ranks; it must be that of the Open MPI 4 or 5 that talus loads", ranks);
}

// Once the leading rank is gone, mpirun ends the others within about two seconds. One that is stuck itself must not
// keep this process alive; ranks that lose it exit.
void end_mpirun(pid_t mpirun) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (waitpid(mpirun, nullptr, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) kill(mpirun, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Channel start_front(std::vector<std::string> arguments) {
  int ends[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
  Channel own(ends[0]);
  const Channel inherited(ends[1]);
  arguments.insert(arguments.begin(), own_program());
  spawn_apart(std::move(arguments), {fmt::format("{}={}", kLeaderVariable, kInheritedChannel)}, &inherited);
  return own;
}

// An mpirun from another prefix, such as a conda environment's, works only with the library of that prefix. Open MPI 4
// and 5 give theirs one name and interface, so once that is loaded, the MPI module takes it in place of the system's.
void prefer_library_of_mpirun() {
  const char* const search_path = std::getenv("PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path mpirun = std::filesystem::path(folder) / "mpirun";
    if (access(mpirun.c_str(), X_OK) != 0) continue;
    dlopen((canonical(mpirun).parent_path() / "../lib/libmpi.so.40").c_str(), RTLD_NOW | RTLD_GLOBAL);
    return;
  }
}

// As Open MPI, MPICH and Slurm announce it.
int launched_job_size() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* const size = std::getenv(name)) return std::atoi(size);
  }
  return 1;
}

}  // namespace

RankConnection::RankConnection(int ranks) : leader(reach_leader(ranks, mpirun)) {}

RankConnection::~RankConnection() {
  leader.hang_up();
  if (mpirun != 0) end_mpirun(mpirun);
}

bool ranks_came_from_a_launcher() { return std::getenv(kLeaderVariable) != nullptr; }

bool run_as_own_rank(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3 || arguments[0] != kRankCommand) return false;
  prefer_library_of_mpirun();
  run_rank(std::stoi(arguments[2]), [&] { return Channel::connect(arguments[1]); });
  return true;
}

bool run_as_launched_rank(const std::vector<std::string>& arguments, const ParallelLayout& layout) {
  const int size = launched_job_size();
  if (layout.ranks() == 1 || size <= 1 || std::getenv(kLeaderVariable) != nullptr) return false;
  if (size != layout.ranks()) {
    fail("the launcher started {} processes, but the parallel sizes multiply to {}", size, layout.ranks());
  }
  run_rank(size, [&] { return start_front(arguments); });
  return true;
}

}  // namespace talus
