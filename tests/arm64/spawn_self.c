/* The agent starts a copy of itself to read the hardware. The kernel cannot run an ARM64 program unless the host's
 * binfmt settings are changed, so this, preloaded into the agent, starts that copy through $SELF instead. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <dlfcn.h>

int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    __typeof__(posix_spawnp) *real = dlsym(RTLD_NEXT, "posix_spawnp");
    return real(pid, strcmp(file, "/proc/self/exe") ? file : getenv("SELF"), actions, attributes, arguments, environment);
}
