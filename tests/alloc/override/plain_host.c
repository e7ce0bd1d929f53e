/* A C program that knows nothing of epochalloc. Its argument says what to do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void* early_block;

static void allocate_early(void) { early_block = strdup("early"); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = allocate_early;

static int print_library(struct dl_phdr_info* info, size_t size, void* context) {
  (void)size;
  (void)context;
  return puts(info->dlpi_name) < 0;
}

static int print_libraries_and_threads(void) {
  char line[256];
  dl_iterate_phdr(print_library, NULL);
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status) != NULL) {
    if (strncmp(line, "Threads", 7) == 0) fputs(line, stdout);
  }
  return fclose(status);
}

static int print_owner(void) {
  int (*domain_of)(void*) = (int (*)(void*))dlsym(RTLD_DEFAULT, "epochalloc_domain_of");
  const char* grown = realloc(early_block, 1000);
  puts(domain_of(malloc(6)) < 0 ? "glibc" : "epochalloc");
  return strcmp(grown, "early");
}

static volatile sig_atomic_t forks;

static void interrupt_soon(void) {
  const struct itimerval soon = {.it_value = {.tv_usec = 200}};
  setitimer(ITIMER_PROF, &soon, NULL);
}

static void fork_and_wait(int number) {
  (void)number;
  if (fork() == 0) _exit(0);
  wait(NULL);
  forks = forks + 1;
  interrupt_soon();
}

static int fork_in_handler(void) {
  const struct sigaction action = {.sa_handler = fork_and_wait};
  sigaction(SIGPROF, &action, NULL);
  interrupt_soon();
  while (forks < 50) free(malloc(40000));
  return 0;
}

int main(int count, char** arguments) {
  if (count != 2) return 2;
  if (strcmp(arguments[1], "libraries") == 0) return print_libraries_and_threads();
  return strcmp(arguments[1], "owner") == 0 ? print_owner() : fork_in_handler();
}
