/* The C interface of epochalloc. Every function is safe to call from any thread. */
#ifndef EPOCHALLOC_EPOCHALLOC_H
#define EPOCHALLOC_EPOCHALLOC_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define EPOCHALLOC_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define EPOCHALLOC_NOEXCEPT noexcept
extern "C" {
#else
#define EPOCHALLOC_NOEXCEPT
#endif

/* Process */

/* The release, such as "0.2.0". */
EPOCHALLOC_API const char* epochalloc_version(void) EPOCHALLOC_NOEXCEPT;

/* 0 under EPOCHALLOC_DISABLE=1, when every allocation goes to the system's malloc. */
EPOCHALLOC_API int epochalloc_enabled(void) EPOCHALLOC_NOEXCEPT;

/* 1 if a call to this process's malloc returns a block of epochalloc's. */
EPOCHALLOC_API int epochalloc_serves_malloc(void) EPOCHALLOC_NOEXCEPT;

/* Checks the EPOCHALLOC_ variables of the environment without applying them or printing. Writes
 * one line per fault to `text`, cut to `capacity` and terminated. Returns the number of faults. */
EPOCHALLOC_API int epochalloc_check_settings(char* text, size_t capacity) EPOCHALLOC_NOEXCEPT;

/* Blocks. A failed call returns null and sets errno: ENOMEM, or EINVAL for a bad argument. */

typedef enum epochalloc_domain {
  EPOCHALLOC_DOMAIN_FOREIGN = -1, /* not epochalloc's memory */
  EPOCHALLOC_DOMAIN_MALLOC = 0,
  EPOCHALLOC_DOMAIN_PYTHON = 1,
  EPOCHALLOC_DOMAIN_TORCH = 2
} epochalloc_domain;

EPOCHALLOC_API void* epochalloc_malloc(size_t size) EPOCHALLOC_NOEXCEPT;
EPOCHALLOC_API void* epochalloc_calloc(size_t count, size_t size) EPOCHALLOC_NOEXCEPT;

/* A block counted under `domain`. `alignment` is a power of two. */
EPOCHALLOC_API void* epochalloc_allocate(epochalloc_domain domain, size_t size,
                                         size_t alignment) EPOCHALLOC_NOEXCEPT;

/* These three also take null, and blocks of the system's malloc. As in glibc, resizing to zero
 * frees the block and returns null. */
EPOCHALLOC_API void* epochalloc_realloc(void* block, size_t size) EPOCHALLOC_NOEXCEPT;
EPOCHALLOC_API void epochalloc_free(void* block) EPOCHALLOC_NOEXCEPT;
EPOCHALLOC_API size_t epochalloc_usable_size(void* block) EPOCHALLOC_NOEXCEPT;

/* The domain that a live block counts under. */
EPOCHALLOC_API epochalloc_domain epochalloc_domain_of(const void* block) EPOCHALLOC_NOEXCEPT;

/* Epochs. An epoch is a label and a moment to release memory; ending one invalidates nothing. */

/* A label, interned for the life of the process. 0 is "no label". */
typedef uint32_t epochalloc_label;

/* Interns UTF-8 text, cut to 63 bytes. Once 255 labels exist, new ones all become "(other)". */
EPOCHALLOC_API epochalloc_label epochalloc_label_of(const char* text,
                                                    size_t length) EPOCHALLOC_NOEXCEPT;
EPOCHALLOC_API const char* epochalloc_label_text(epochalloc_label label) EPOCHALLOC_NOEXCEPT;

/* A handle. All zeros is an epoch that is not open. */
typedef struct epochalloc_epoch {
  uint64_t opaque[2];
} epochalloc_epoch;

EPOCHALLOC_API epochalloc_epoch epochalloc_epoch_begin(epochalloc_label label) EPOCHALLOC_NOEXCEPT;

#define EPOCHALLOC_LIMIT_NONE UINT64_MAX
#define EPOCHALLOC_LIMIT_AUTO (UINT64_MAX - 1) /* whatever room the container has left */

/* Begins an epoch that may raise live memory by at most `limit_bytes`. Past that, the calling
 * thread's requests for 256 KiB or more fail. 0 applies EPOCHALLOC_MESSAGE_LIMIT, as
 * epochalloc_epoch_begin does. */
EPOCHALLOC_API epochalloc_epoch
epochalloc_epoch_begin_limited(epochalloc_label label, uint64_t limit_bytes) EPOCHALLOC_NOEXCEPT;

/* Ends the epoch, from any thread and in any order, and zeroes the handle. A handle that is null
 * or not open is ignored. */
EPOCHALLOC_API void epochalloc_epoch_end(epochalloc_epoch* epoch) EPOCHALLOC_NOEXCEPT;

/* Releases everything that is cached, and returns the bytes released. */
EPOCHALLOC_API size_t epochalloc_purge(void) EPOCHALLOC_NOEXCEPT;

/* The ledger. Later releases only append fields. */

typedef struct epochalloc_stats {
  uint64_t size;             /* set to sizeof(epochalloc_stats) by the caller */
  uint64_t live_bytes;       /* in blocks not yet freed, at their usable size */
  uint64_t cached_bytes;     /* free, resident, and releasable now */
  uint64_t fragmented_bytes; /* free, but on a page that a block pins */
  uint64_t metadata_bytes;   /* the allocator's own records */
  uint64_t resident_bytes;   /* the sum of those four */
  uint64_t outside_bytes;    /* anonymous resident memory that is not epochalloc's; an estimate */
  uint64_t domain_live_bytes[3]; /* indexed by epochalloc_domain */
  uint64_t peak_live_bytes;
  uint64_t peak_resident_bytes;
  uint64_t budget_bytes; /* what may stay cached at the end of an epoch */
  uint64_t epochs_ended;
  uint64_t purge_calls; /* system calls that released memory */
  uint64_t purged_bytes;
  uint64_t purge_nanoseconds;
  uint64_t longest_pause_nanoseconds; /* the longest that a call has spent on releasing */
  uint64_t limit_bytes;               /* the cgroup's limit, or EPOCHALLOC_LIMIT; 0 if none */
  /* Estimates for the allocator that serves malloc, if it is not epochalloc. They are part of
   * outside_bytes, and of no other figure. */
  uint64_t other_malloc_live_bytes;
  uint64_t other_malloc_cached_bytes;
  uint64_t refaulted_bytes;     /* released, and then needed again */
  uint64_t refault_nanoseconds; /* what faulting those in cost; an estimate */
  /* The runs of CPython's cycle collector that epochalloc has started. */
  uint64_t collections;
  uint64_t collection_nanoseconds;
  uint64_t longest_collection_nanoseconds;
  uint64_t collected_bytes; /* how far live bytes fell during them */
  /* Of all the process's resident memory, files included: what no other process maps (USS), and
   * that with its share of the rest (PSS). Estimates above 512 MiB. */
  uint64_t private_bytes;
  uint64_t proportional_bytes;
} epochalloc_stats;

/* Fills the first `stats->size` bytes. Returns 0, or EINVAL if `stats` or its size is unset. */
EPOCHALLOC_API int epochalloc_get_stats(epochalloc_stats* stats) EPOCHALLOC_NOEXCEPT;

/* Diagnosis: whether memory is growing, and why. Later releases only append to
 * epochalloc_diagnosis, and may add verdicts. */

typedef enum epochalloc_verdict {
  EPOCHALLOC_VERDICT_UNKNOWN = 0, /* too little history */
  EPOCHALLOC_VERDICT_STEADY = 1,
  EPOCHALLOC_VERDICT_LEAK = 2,          /* live memory keeps growing */
  EPOCHALLOC_VERDICT_FRAGMENTATION = 3, /* a few survivors pin much free memory */
  EPOCHALLOC_VERDICT_CACHE = 4,         /* most of the heap is free, and kept for reuse */
  EPOCHALLOC_VERDICT_OUTSIDE = 5,  /* memory that is not epochalloc's keeps growing, or is most */
  EPOCHALLOC_VERDICT_FILLING = 6,  /* live memory grows, but ever more slowly or to a known bound */
  EPOCHALLOC_VERDICT_SAWTOOTH = 7, /* live memory climbs over many messages, and falls at once */
  EPOCHALLOC_VERDICT_COPIED = 8    /* a forked child has copied memory that it inherited */
} epochalloc_verdict;

/* A place in the program that allocates. Its figures are estimates from samples. */
typedef struct epochalloc_site {
  char file[256];     /* a Python source file, or a native module */
  char function[256]; /* empty if unknown; a native name is mangled */
  char label[64];     /* of the epochs that it mostly allocated in */
  uint32_t line;      /* 0 in a native module */
  uint32_t offset;    /* into a native module, as addr2line takes it */
  uint64_t live_bytes;
  uint64_t growth_bytes;    /* 0 unless the verdict is of growth, or of copying */
  uint64_t domain_bytes[3]; /* splits the growth, or without any the live bytes */
} epochalloc_site;

typedef struct epochalloc_diagnosis {
  uint64_t size; /* set to sizeof(epochalloc_diagnosis) by the caller */
  epochalloc_verdict verdict;
  uint32_t site_count;
  double growth_bytes_per_message; /* 0 if no epochs are marked */
  double growth_bytes_per_minute;
  epochalloc_site sites[8]; /* the likeliest first */
  char text[8192];          /* all of it in plain words, with what to do next */
} epochalloc_diagnosis;

/* Fills the first `diagnosis->size` bytes. Returns 0, ENOMEM, or EINVAL if `diagnosis` or its size
 * is unset. */
EPOCHALLOC_API int epochalloc_diagnose(epochalloc_diagnosis* diagnosis) EPOCHALLOC_NOEXCEPT;

/* What the messages of one label have cost. A message's peak is how far live memory rose above its
 * level at the message's start. */
typedef struct epochalloc_cost {
  char label[64];
  uint64_t count;
  uint64_t median_peak_bytes;
  uint64_t p99_peak_bytes;
  uint64_t max_peak_bytes;
  uint64_t approximate_count; /* of messages that overlapped others */
  uint64_t failed_count;      /* of messages that passed their limit */
  uint32_t site_count;
  epochalloc_site sites[3]; /* that allocated the worst message's peak */
} epochalloc_cost;

/* Fills up to `capacity` entries, the costliest first. Returns the number of labels that have had
 * a message, which is at most 256. */
EPOCHALLOC_API size_t epochalloc_get_costs(epochalloc_cost* costs,
                                           size_t capacity) EPOCHALLOC_NOEXCEPT;

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
