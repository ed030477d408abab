#include "base/host.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "support/files.h"

namespace talus {
namespace {

constexpr size_t kHostAvailable = size_t{8} << 30;

class HostTest : public testing::Test {
 protected:
  HostTest() { put("proc/meminfo", "MemTotal: 16777216 kB\nMemFree: 1024 kB\nMemAvailable:  8388608 kB\n"); }

  void put(const std::string& name, std::string_view contents) const {
    create_directories((root_.path() / name).parent_path());
    root_.write(name, contents);
  }

  void join_v2(const std::string& group) const {
    put("proc/self/cgroup", "0::" + group + "\n");
    put("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  // As Docker does it: the container's own group is mounted as the hierarchy's root.
  void join_v1() const {
    put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc/job\n0::/\n");
    put("proc/self/mountinfo",
        "31 22 0:27 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 22 0:28 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  }

  int cores(int affinity) const { return usable_cores_under(root_.path(), affinity); }
  size_t memory() const { return available_memory_under(root_.path()); }

  test::TemporaryFolder root_;
};

TEST_F(HostTest, WithoutLimitsTheHostDecides) {
  EXPECT_EQ(cores(8), 8);
  join_v2("/pod");
  put("sys/fs/cgroup/pod/cpu.max", "max 100000\n");
  put("sys/fs/cgroup/pod/memory.max", "max\n");
  EXPECT_EQ(cores(8), 8);
  EXPECT_EQ(memory(), kHostAvailable);
}

TEST_F(HostTest, QuotaRoundsDownButNotToZero) {
  join_v2("/");
  put("sys/fs/cgroup/cpu.max", "390000 100000\n");
  EXPECT_EQ(cores(8), 3);
  EXPECT_EQ(cores(2), 2);
  put("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(cores(8), 1);
}

TEST_F(HostTest, TheTightestAncestorWins) {
  join_v2("/pods/pod/container");
  put("sys/fs/cgroup/pods/cpu.max", "200000 100000\n");
  put("sys/fs/cgroup/pods/pod/container/cpu.max", "600000 100000\n");
  put("sys/fs/cgroup/pods/pod/memory.max", "5000\n");
  put("sys/fs/cgroup/pods/pod/memory.current", "4000\n");
  put("sys/fs/cgroup/pods/pod/container/memory.max", "3000\n");
  put("sys/fs/cgroup/pods/pod/container/memory.current", "100\n");
  EXPECT_EQ(cores(8), 2);
  EXPECT_EQ(memory(), 1000);
}

TEST_F(HostTest, PageCacheIsNotUsedMemoryButSharedMemoryIs) {
  join_v2("/");
  put("sys/fs/cgroup/memory.max", "10000\n");
  put("sys/fs/cgroup/memory.current", "9000\n");
  put("sys/fs/cgroup/memory.stat", "anon 1000\nfile 8000\nshmem 2000\ninactive_file 4000\nactive_file 2000\n");
  EXPECT_EQ(memory(), 7000);
  put("sys/fs/cgroup/memory.current", "20000\n");
  EXPECT_EQ(memory(), 0);
}

TEST_F(HostTest, TheLowerOfMemoryHighAndMaxWins) {
  join_v2("/");
  put("sys/fs/cgroup/memory.current", "1000\n");
  put("sys/fs/cgroup/memory.max", "max\n");
  put("sys/fs/cgroup/memory.high", "5000\n");
  EXPECT_EQ(memory(), 4000);
  put("sys/fs/cgroup/memory.max", "3000\n");
  EXPECT_EQ(memory(), 2000);
  put("sys/fs/cgroup/memory.high", "max\n");
  EXPECT_EQ(memory(), 2000);
}

TEST_F(HostTest, LimitsOnMappingLeaveRoomToSpare) {
  constexpr size_t kGiB = size_t{1} << 30;
  const auto set_limits = [&](const std::string& data, const std::string& address_space) {
    put("proc/self/limits", "Max data size     " + data +
                                "  unlimited  bytes\nMax stack size    8388608  unlimited  bytes\n" +
                                "Max address space " + address_space + "  unlimited  bytes\n");
  };
  put("proc/self/status", "VmSize:\t 2097152 kB\nVmData:\t 1048576 kB\n");
  set_limits("unlimited", "unlimited");
  EXPECT_EQ(memory(), kHostAvailable);
  set_limits("unlimited", std::to_string(7 * kGiB));
  EXPECT_EQ(memory(), 2 * kGiB);
  set_limits(std::to_string(4 * kGiB), std::to_string(7 * kGiB));
  EXPECT_EQ(memory(), kGiB);
  set_limits("unlimited", std::to_string(kGiB));
  EXPECT_EQ(memory(), 0);

  set_limits("unlimited", "unlimited");
  put("proc/meminfo", "MemAvailable: 8388608 kB\nCommitLimit: 8388608 kB\nCommitted_AS: 1048576 kB\n");
  put("proc/sys/vm/overcommit_memory", "0\n");
  EXPECT_EQ(memory(), kHostAvailable);
  put("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(memory(), 3 * kGiB);
}

TEST_F(HostTest, ReadsVersionOneControllers) {
  join_v1();
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(cores(8), 8);
  EXPECT_EQ(memory(), kHostAvailable);

  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "3000\n");
  put("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 1500\ntotal_active_file 500\n");
  EXPECT_EQ(cores(8), 4);
  EXPECT_EQ(memory(), 3096);
}

TEST_F(HostTest, ThisMachineGivesPlausibleAnswers) {
  EXPECT_GE(usable_cores(), 1);
  EXPECT_LE(usable_cores(), std::thread::hardware_concurrency());
  EXPECT_GT(available_memory(), 0);
  EXPECT_LE(available_memory(), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace
}  // namespace talus
