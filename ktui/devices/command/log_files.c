/* Preloaded into a command's processes, this logs the files, programs and variables that they use.
 *
 * A record is a process id, a space, a letter for its kind, a name and a zero byte. Records are
 * appended to the file that $KTUI_FILE_LOG names, and `file_log.py` reads them.
 *
 * A runner preloads this too, and names its log in $KTUI_RUNNER_LOG. There each record is followed
 * by the path of the library that made the call, and another zero byte.
 *
 * A process logs each record once, so a call in a timed loop costs one look into a table. Nothing
 * here allocates memory or calls a wrapped function, because it runs inside allocators, in signal
 * handlers and after vfork.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
/* The C library's own fcntl.h, stdlib.h and unistd.h declare the functions that are wrapped here,
 * differently in each version. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

long syscall(long, ...);
int on_exit(void (*)(int, void *), void *);
extern char **environ;

/* The kinds of record. `Kind` in file_log.py says what each means. */
enum {
    READ = 'R', WRITE = 'W', APPEND = 'A', UPDATE = 'U', LOOK = 'L', MISS = 'M', LIST = 'D',
    START = 'X', STARTED = 'P', NAME = 'N', FAILED = 'F', VARIABLE = 'V', CONNECT = 'C',
};
enum { PATH_BYTES = 4096, NUMBER_BYTES = 24, HASH_SLOTS = 1 << 16 };

int ktui_log_is_paused; /* Set by a runner, in `compiled_log.py`. */
long ktui_log_program_pid; /* Likewise, since a runner is a fork that counts as a program. */
static char log_path[PATH_BYTES];
static int logs_callers;
static uint64_t logged_hashes[HASH_SLOTS];
/* The address from which this thread last called a wrapped function. */
static __thread uintptr_t caller __attribute__((tls_model("initial-exec")));
#define REMEMBER_CALLER() (caller = (uintptr_t)__builtin_return_address(0))

/* Writing the log */

static char *find_variable(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++) {
        if ((*entry)[0] != name[0]) continue;
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') {
            return *entry + length + 1;
        }
    }
    return NULL;
}

/* The id of the process that started this program. A forked copy, such as a subshell, keeps it. */
static long program_pid(void) {
    if (!ktui_log_program_pid) ktui_log_program_pid = syscall(SYS_getpid);
    return ktui_log_program_pid;
}

/* Writes a number in decimal, with no zero byte after it. Returns the count of digits. */
static int write_number(char *text, unsigned long number) {
    int count = 1;
    for (unsigned long rest = number / 10; rest; rest /= 10) count++;
    for (int place = count - 1; place >= 0; place--) {
        text[place] = '0' + number % 10;
        number /= 10;
    }
    return count;
}

/* Whether this process logs the record for the first time, by its FNV-1a hash. */
static int is_new(char kind, const char *name) {
    const uint64_t prime = 1099511628211u;
    uint64_t hash = (14695981039346656037u ^ kind) * prime;
    if (logs_callers) hash = (hash ^ caller) * prime;
    for (const char *byte = name; *byte; byte++) hash = (hash ^ (unsigned char)*byte) * prime;
    uint64_t *slot = &logged_hashes[hash % HASH_SLOTS];
    if (*slot == hash) return 0;
    *slot = hash;
    return 1;
}

/* The path is copied, so that the log goes on after a program has cleared its environment. */
static int find_log(void) {
    if (log_path[0]) return 1;
    const char *path = find_variable("KTUI_FILE_LOG");
    logs_callers = !path;
    if (logs_callers) path = find_variable("KTUI_RUNNER_LOG");
    if (!path || !path[0] || strlen(path) >= PATH_BYTES) return 0;
    strcpy(log_path, path);
    return 1;
}

static int match_caller(struct dl_phdr_info *library, size_t size, void *found) {
    for (int index = 0; index < library->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[index];
        uintptr_t offset = caller - (library->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz) {
            *(const char **)found = library->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* The path of the library that holds `caller`: empty for the main program, and "/" if unknown. */
static const char *calling_library(void) {
    const char *found = "/";
    /* In a forked copy, the loader's lock may be held by a thread that no longer exists. */
    if (syscall(SYS_getpid) == program_pid()) dl_iterate_phdr(match_caller, &found);
    return found;
}

static void log_name(char kind, const char *name) {
    if (ktui_log_is_paused || !name || !find_log() || !is_new(kind, name)) return;
    int saved_errno = errno;
    if (kind == READ || kind == LOOK) {
        int exists = syscall(SYS_faccessat, AT_FDCWD, name, 0) == 0;
        if (!exists) kind = MISS;
    }
    char prefix[NUMBER_BYTES];
    int length = write_number(prefix, program_pid());
    prefix[length++] = ' ';
    prefix[length++] = kind;
    struct iovec record[3] = {{prefix, length}, {(void *)name, strlen(name) + 1}};
    if (logs_callers) {
        const char *library = calling_library();
        record[2] = (struct iovec){(void *)library, strlen(library) + 1};
    }
    long log = syscall(SYS_openat, AT_FDCWD, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log >= 0) {
        syscall(SYS_writev, log, record, 3);
        syscall(SYS_close, log);
    }
    errno = saved_errno;
}

/* Writes the path of an open folder, or of the working one. Returns its length, or -1. */
static long folder_path(int folder, char *path) {
    if (folder == AT_FDCWD) {
        if (syscall(SYS_getcwd, path, PATH_BYTES) <= 0) return -1;
        return strlen(path);
    }
    char link[2 * NUMBER_BYTES] = "/proc/self/fd/";
    write_number(link + strlen(link), (unsigned)folder);
    return syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_BYTES);
}

/* Logs a file by its absolute path. A relative path is joined to `folder` by "/./", which shows
 * that it was relative. */
static void log_file(char kind, int folder, const char *path) {
    if (ktui_log_is_paused || !path || !path[0]) return;
    if (path[0] == '/') {
        log_name(kind, path);
        return;
    }
    char absolute[PATH_BYTES];
    int saved_errno = errno;
    long length = folder_path(folder, absolute);
    errno = saved_errno;
    if (length < 0 || length + strlen("/./") + strlen(path) >= PATH_BYTES) return;
    strcpy(absolute + length, "/./");
    strcat(absolute, path);
    log_name(kind, absolute);
}

/* Wrapping the C library's functions */

#if defined __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#error "only x86-64 and AArch64 are supported"
#endif

/* Every wrapped function takes only pointers and integers. So on these machines, six registers pass
 * any call on as it came. */
typedef long (*Function)(long, long, long, long, long, long);

static Function find_original(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    /* Some, such as __xstat, are kept only for old programs. */
    if (!found) found = dlvsym(RTLD_NEXT, name, FIRST_GLIBC);
    return (Function)found;
}

/* Defines `name` to run `logging` and then the original. Its arguments are named a to f. */
#define WRAP(name, logging)                                                 \
    long wrapped_##name(long, long, long, long, long, long) __asm__(#name); \
    long wrapped_##name(long a, long b, long c, long d, long e, long f) {   \
        static Function original;                                           \
        if (!original) original = find_original(#name);                     \
        REMEMBER_CALLER();                                                  \
        logging;                                                            \
        if (original) return original(a, b, c, d, e, f);                    \
        errno = ENOSYS;                                                     \
        return -1;                                                          \
    }
#define WRAP_WITH_64(name, logging) WRAP(name, logging) WRAP(name##64, logging)
#define TEXT(argument) ((const char *)(argument))
#define LOG(kind, path) log_file(kind, AT_FDCWD, TEXT(path))
#define LOG_AT(kind, folder, path) log_file(kind, folder, TEXT(path))

/* Files */

static char kind_by_flags(int flags) {
    if (flags & O_DIRECTORY) return LIST;
    if (flags & O_PATH) return LOOK;
    if ((flags & O_ACCMODE) == O_RDONLY) return READ;
    if (flags & (O_TRUNC | O_EXCL)) return WRITE;
    if ((flags & O_ACCMODE) == O_RDWR) return UPDATE;
    if (flags & O_APPEND) return APPEND;
    return WRITE;
}

static char kind_by_mode(const char *mode) {
    if (mode[0] == 'w') return WRITE;
    if (strchr(mode, '+')) return UPDATE;
    if (mode[0] == 'a') return APPEND;
    return READ;
}

WRAP_WITH_64(open, LOG(kind_by_flags(b), a))
WRAP(__open_2, LOG(kind_by_flags(b), a))
WRAP(__open64_2, LOG(kind_by_flags(b), a))
WRAP_WITH_64(openat, LOG_AT(kind_by_flags(c), a, b))
WRAP(__openat_2, LOG_AT(kind_by_flags(c), a, b))
WRAP(__openat64_2, LOG_AT(kind_by_flags(c), a, b))
WRAP_WITH_64(fopen, LOG(kind_by_mode(TEXT(b)), a))
WRAP_WITH_64(freopen, LOG(kind_by_mode(TEXT(b)), a))
WRAP_WITH_64(creat, LOG(WRITE, a))
WRAP(rename, LOG(READ, a); LOG(WRITE, b))
WRAP(renameat, LOG_AT(READ, a, b); LOG_AT(WRITE, c, d))
WRAP(renameat2, LOG_AT(READ, a, b); LOG_AT(WRITE, c, d))
WRAP(link, LOG(READ, a); LOG(WRITE, b))
WRAP(linkat, LOG_AT(READ, a, b); LOG_AT(WRITE, c, d))
WRAP(symlink, LOG(WRITE, b))
WRAP(symlinkat, LOG_AT(WRITE, b, c))
WRAP(opendir, LOG(LIST, a))

WRAP_WITH_64(stat, LOG(LOOK, a))
WRAP_WITH_64(__xstat, LOG(LOOK, b))
WRAP_WITH_64(fstatat, LOG_AT(LOOK, a, b))
WRAP(statx, LOG_AT(LOOK, a, b))
WRAP(access, LOG(LOOK, a))
WRAP(eaccess, LOG(LOOK, a))
WRAP(faccessat, LOG_AT(LOOK, a, b))

/* Libraries. The loader opens them by itself, and a wrapped dlopen would look for them in the wrong
 * caller's folders. So the loaded ones are listed at the start, at the end, and before a dlclose. */

static int log_library(struct dl_phdr_info *library, size_t size, void *unused) {
    if (library->dlpi_name && strchr(library->dlpi_name, '/')) LOG(READ, library->dlpi_name);
    return 0;
}

__attribute__((destructor)) static void log_libraries(void) { dl_iterate_phdr(log_library, NULL); }

WRAP(dlclose, log_libraries())

/* Variables. Allocators ask for them before dlsym can run, so this call is not passed on. */

char *getenv(const char *name) {
    REMEMBER_CALLER();
    log_name(VARIABLE, name);
    return find_variable(name);
}

/* Servers */

static void log_connection(const struct sockaddr *address) {
    if (!address) return;
    int is_network = address->sa_family == AF_INET || address->sa_family == AF_INET6;
    log_name(CONNECT, is_network ? "network" : "local");
}

WRAP(connect, log_connection((const struct sockaddr *)b))

/* Programs. One with a START record and no STARTED record did not load this library. */

static void log_start(const char *program) {
    int is_found_by_path = !strchr(program, '/');
    if (is_found_by_path) log_name(START, program);
    else LOG(START, program);
}

WRAP(execve, log_start(TEXT(a)))
WRAP(execv, log_start(TEXT(a)))
WRAP(execvp, log_start(TEXT(a)))
WRAP(execvpe, log_start(TEXT(a)))
WRAP(posix_spawn, log_start(TEXT(b)))
WRAP(posix_spawnp, log_start(TEXT(b)))

static void log_exit(int status, void *unused) {
    int is_forked_copy = syscall(SYS_getpid) != program_pid();
    if (status != 0 && !is_forked_copy) log_name(FAILED, "");
}

WRAP(_exit, log_exit(a, NULL))

__attribute__((constructor)) static void log_program(int count, char **arguments) {
    program_pid(); /* Fixed now, since a runner's log starts later. */
    LOG(STARTED, getauxval(AT_EXECFN));
    if (count > 0) log_name(NAME, arguments[0]);
    log_libraries();
    on_exit(log_exit, NULL);
}
