#include "ranks/job.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/installation.h"

namespace talus {

std::filesystem::path own_program() { return canonical(helper_program()); }

std::filesystem::path find_mpi_module() {
  if (const auto module = find_companion("libtalus_mpi.so")) return *module;
  fail(
      "more than one rank needs libtalus_mpi.so, which is built only where libopenmpi-dev is installed; "
      "in talus's source folder, run: make ranks");
}

Job& join_job() {
  void* const module = dlopen(find_mpi_module().c_str(), RTLD_NOW | RTLD_GLOBAL);  // MPI's plug-ins need its symbols
  void* const entry = module != nullptr ? dlsym(module, "talus_join_job") : nullptr;
  if (entry == nullptr) fail("cannot load MPI: {}", dlerror());
  Job* const job = reinterpret_cast<decltype(&talus_join_job)>(entry)();
  if (job == nullptr) fail("this MPI library lacks MPI_THREAD_SERIALIZED");
  return *job;
}

}  // namespace talus
