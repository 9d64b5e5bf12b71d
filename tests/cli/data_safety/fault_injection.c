// Preloaded into spotsne, to inject a fault at the call with the index FAULT_STEP that modifies the file system.
// FAULT=kill raises SIGKILL before that call. FAULT=full fails every allocating call from there on with ENOSPC.
// FAULT_NO_LINKS simulates a file system without links.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum kind { FREES, ALLOCATES, LINKS };

static int inject_fault(enum kind kind) {
    static _Atomic int step_count;
    if (kind == LINKS && getenv("FAULT_NO_LINKS")) return errno = EPERM;
    if (strcmp(getenv("FAULT"), "full") == 0) {
        return kind != FREES && step_count++ >= atoi(getenv("FAULT_STEP")) ? errno = ENOSPC : 0;
    }
    return step_count++ == atoi(getenv("FAULT_STEP")) ? raise(SIGKILL) : 0;
}

static int is_output_file(int descriptor) {
    struct stat status;
    return descriptor > STDERR_FILENO && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

#define INTERCEPT(type, name, parameters, arguments, fails) \
    type name parameters { return (fails) ? -1 : ((type(*) parameters)dlsym(RTLD_NEXT, #name)) arguments; }

typedef const char *path;
INTERCEPT(int, rename, (path from, path to), (from, to), inject_fault(FREES))
INTERCEPT(int, unlink, (path file), (file), inject_fault(FREES))
INTERCEPT(int, unlinkat, (int parent, path file, int flags), (parent, file, flags), inject_fault(FREES))
INTERCEPT(int, rmdir, (path file), (file), inject_fault(FREES))
INTERCEPT(int, mkdir, (path file, mode_t mode), (file, mode), access(file, F_OK) && inject_fault(ALLOCATES))
INTERCEPT(int, fdatasync, (int file), (file), inject_fault(ALLOCATES))
INTERCEPT(int, symlink, (path target, path link), (target, link), inject_fault(LINKS))
INTERCEPT(int, linkat, (int a, path from, int b, path to, int flags), (a, from, b, to, flags), inject_fault(LINKS))
INTERCEPT(ssize_t, write, (int file, const void *data, size_t size), (file, data, size),
          is_output_file(file) && inject_fault(ALLOCATES))
