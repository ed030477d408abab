#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "nn/placement.h"
#include "ranks/channel.h"

// The front stays outside the MPI job, so that it outlives a failed rank. Either it starts the ranks through mpirun, or
// a launcher starts the ranks and the leading one starts it.
namespace talus {

// The front's link to the ranks, which it starts unless they started it. Its destructor waits for those to end.
struct RankConnection {
  explicit RankConnection(int ranks);
  ~RankConnection();

  pid_t mpirun = 0;  // if this process started it
  Channel leader;
};

// If this process is a rank, of the front's own job or of one that mpirun or srun started, runs it to its end and
// returns true. `arguments` are this process's, without the program; the second form needs them for the front.
bool run_as_own_rank(const std::vector<std::string>& arguments);
bool run_as_launched_rank(const std::vector<std::string>& arguments, const ParallelLayout& layout);

// In the front: whether the user's own launcher started the ranks, perhaps on several hosts.
bool ranks_came_from_a_launcher();

}  // namespace talus
