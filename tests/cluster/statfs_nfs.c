/* Preloaded, it makes every path with "/nfs" in it seem to be on NFS. */
#define _GNU_SOURCE
#include <linux/magic.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int statfs64(const char *path, struct statfs64 *found) {
  int result = syscall(SYS_statfs, path, found);
  if (result == 0 && strstr(path, "/nfs")) found->f_type = NFS_SUPER_MAGIC;
  return result;
}
