/* Prints the domain of a block that libc allocated, or "absent" if epochalloc is not loaded. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  int (*domain_of)(const void*) = NULL;
  *(void**)&domain_of = dlsym(dlopen(NULL, RTLD_LAZY), "epochalloc_domain_of");
  if (domain_of == NULL) {
    puts("absent");
  } else {
    printf("%d\n", domain_of(getcwd(NULL, 0)));
  }
  return 0;
}
