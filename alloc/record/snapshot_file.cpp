#include "alloc/record/snapshot_file.h"

#include <sys/stat.h>

#include <cerrno>
#include <utility>

#include "alloc/os/files.h"
#include "alloc/os/lines.h"

namespace epochalloc::records {
namespace {

// The default directory keeps the snapshots of only so many processes that have died.
constexpr int kMostDeaths = 32;

// strerror may translate, and so allocate under a lock that this thread could already hold.
std::string_view reason_for(int error) {
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return "there is no such directory";
    case ENOSPC:
    case EDQUOT:
      return "it is full";
    case EFBIG:
      return "the limit on file size is too low";
    case EMFILE:
    case ENFILE:
      return "no descriptor is free";
    default:
      return "it is not writable";
  }
}

// The start time tells apart processes that had the same PID, as those of a container all do.
Path path_of(const Settings& settings, uint64_t pid, uint64_t start_ticks) {
  return Path(snapshot_directory(settings).c_str(), "/epochalloc-", pid, "-", start_ticks,
              ".snapshot");
}

bool remove_file(const Path& path) { return syscall(SYS_unlinkat, AT_FDCWD, path.c_str(), 0) == 0; }

bool read_status(const Path& path, struct stat& status) {
  return syscall(SYS_newfstatat, AT_FDCWD, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
}

// Anyone may have made a directory or a link of that name under /tmp.
bool is_private(const Path& directory) {
  struct stat status {};
  return read_status(directory, status) && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

uint64_t start_ticks_of(uint64_t pid) {
  return read_field(FixedText<40>("/proc/", pid, "/stat").c_str(), kStatStartTicks);
}

bool is_of_dead_process(std::string_view name) {
  if (take_field(name, '-') != "epochalloc") return false;
  const uint64_t pid = parse_count(take_field(name, '-')).value_or(0);
  const std::optional<uint64_t> start_ticks = parse_count(take_field(name, '.'));
  return name == "snapshot" && start_ticks != start_ticks_of(pid);
}

// False once there is room for one more death.
bool remove_oldest_death(const Path& directory) {
  int deaths = 0;
  Path oldest;
  time_t oldest_seconds = 0;
  for_each_entry(directory.c_str(), [&](const char* name) {
    const Path path(directory.c_str(), "/", name);
    struct stat status {};
    if (!is_of_dead_process(name) || !read_status(path, status)) return;
    if (++deaths > 1 && status.st_mtime >= oldest_seconds) return;
    oldest = path;
    oldest_seconds = status.st_mtime;
  });
  return deaths >= kMostDeaths && remove_file(oldest);
}

bool prepare_default(const Path& directory) {
  syscall(SYS_mkdirat, AT_FDCWD, directory.c_str(), S_IRWXU);
  if (!is_private(directory)) return false;
  while (remove_oldest_death(directory)) {
  }
  return true;
}

}  // namespace

Path snapshot_directory(const Settings& settings) {
  return *settings.snapshot_directory != '\0' ? Path(settings.snapshot_directory)
                                              : Path("/tmp/epochalloc-", geteuid());
}

Path snapshot_path(const Settings& settings, pid_t pid) {
  return path_of(settings, pid, start_ticks_of(pid));
}

void SnapshotFile::write(const Settings& settings, const Slot& slot) {
  const int error = with_files([&] { return try_write(settings, slot); });
  if (error == 0 || *settings.snapshot_directory == '\0' || std::exchange(warned_, true)) return;
  warn({"cannot keep a snapshot in EPOCHALLOC_SNAPSHOT_DIR=", settings.snapshot_directory, ": ",
        reason_for(error)});
}

int SnapshotFile::try_write(const Settings& settings, const Slot& slot) {
  if (!may_write_file(kPublishedBytes)) return EFBIG;
  const Path path = path_of(settings, slot.snapshot.pid, slot.snapshot.start_ticks);
  if (writes_ != 0) {
    const Descriptor file(path.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
    // An error that may pass must not cost the snapshot that is there.
    if (!file.is_open() && errno != ENOENT && errno != ELOOP && errno != ENXIO) return errno;
    if (file.is_open() && is_intact(file)) return write_slot(file, slot);
    writes_ = 0;
  }
  const bool is_default = *settings.snapshot_directory == '\0';
  return is_default && !prepare_default(snapshot_directory(settings)) ? EACCES : create(path, slot);
}

// The directory may be shared, so only a file that this process made is written.
bool SnapshotFile::is_intact(const Descriptor& file) const {
  struct stat status {};
  return syscall(SYS_fstat, file.number(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_uid == owner_ && std::cmp_greater_equal(status.st_size, sizeof(Slot));
}

int SnapshotFile::create(const Path& path, const Slot& slot) {
  start_ticks_.set(slot.snapshot.start_ticks);
  remove_file(path);
  const Descriptor file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) return errno;
  struct stat status {};
  const int error =
      syscall(SYS_fstat, file.number(), &status) == 0 ? write_slot(file, slot) : errno;
  owner_ = status.st_uid;
  // A part of a snapshot is of no use, and takes room on a disk that is short of it.
  if (error != 0) remove_file(path);
  return error;
}

// After a failure the same slot is written again, so the other stays whole.
int SnapshotFile::write_slot(const Descriptor& file, const Slot& slot) {
  const long written =
      syscall(SYS_pwrite64, file.number(), &slot, sizeof slot, writes_ % 2 * sizeof slot);
  if (written < 0) return errno;
  if (std::cmp_less(written, sizeof slot)) return ENOSPC;
  ++writes_;
  return 0;
}

void SnapshotFile::remove(const Settings& settings) const {
  uint64_t start_ticks = start_ticks_.get();
  // /proc may be out of reach by now, so it is asked only about a file from before an exec. Every
  // small program comes this way, so one system call first shows whether there can be such a file.
  if (start_ticks == 0 &&
      (*settings.snapshot_directory != '\0' || is_private(snapshot_directory(settings)))) {
    start_ticks = read_field("/proc/self/stat", kStatStartTicks);
  }
  if (start_ticks != 0) remove_file(path_of(settings, getpid(), start_ticks));
}

void SnapshotFile::forget_in_child() {
  writes_ = 0;
  start_ticks_.set(0);
}

}  // namespace epochalloc::records
