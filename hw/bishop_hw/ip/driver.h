/* The most that a program asks of memory, and where it keeps things. `bishop export` writes one. */
typedef struct {
  uint32_t fingerprint;   /* of the config that it was compiled for */
  uint32_t word_bytes;    /* the memory must be aligned to this */
  uint32_t image_bytes;   /* instructions, weights and scales, at offset 0 */
  uint32_t memory_bytes;  /* the image, the input, the output and the working space */
  uint32_t entries[3];
  uint32_t input_offset, input_bytes, output_offset, output_bytes;
  uint64_t cycle_limit;   /* no input takes this long */
} bishop_program;

typedef enum {
  BISHOP_OK,
  BISHOP_RUNNING,
  BISHOP_ERROR_NO_CORE,      /* nothing, or another instruction set, is at that address */
  BISHOP_ERROR_CONFIG,       /* the program was compiled for another config, or more memory */
  BISHOP_ERROR_ADDRESS,      /* the memory is not aligned, or ends past 4 GiB */
  BISHOP_ERROR_BUSY,         /* an earlier run has not ended */
  BISHOP_ERROR_INSTRUCTION,  /* the image is damaged, or is still in the processor's cache */
  BISHOP_ERROR_RANGE,        /* the program reached outside its memory */
  BISHOP_ERROR_BUS,          /* memory answered with SLVERR or DECERR */
  BISHOP_ERROR_ABORTED,      /* by bishop_abort, or by a reset */
  BISHOP_ERROR_TIMEOUT
} bishop_result;

/* Define these two before including this file, if the registers are not plainly mapped. */
#ifndef BISHOP_READ
#define BISHOP_READ(core, offset) (*(volatile uint32_t *)((core) + (offset)))
#define BISHOP_WRITE(core, offset, value) (*(volatile uint32_t *)((core) + (offset)) = (value))
#endif

/* BISHOP_BEFORE_RUN() must make all that the processor has written visible to the core, and
 * BISHOP_AFTER_RUN() the reverse. Define them before including this file if a cache lies between:
 * the first to write it back, the second to invalidate it. These only keep the accesses in order. */
#ifdef __GNUC__
static inline void bishop_barrier(void) { __sync_synchronize(); }
#else
static inline void bishop_unseen(void) {}
static inline void bishop_barrier(void) {
  void (*volatile unseen)(void) = bishop_unseen; /* a call that may touch any memory */
  unseen();
}
#endif
#ifndef BISHOP_BEFORE_RUN
#define BISHOP_BEFORE_RUN() bishop_barrier()
#endif
#ifndef BISHOP_AFTER_RUN
#define BISHOP_AFTER_RUN() bishop_barrier()
#endif

/* Starts a run on the core whose registers are at `core`. `memory` is the program's address on the
 * core's bus. The image and the input must be there. */
static inline bishop_result bishop_start(uintptr_t core, const bishop_program *program,
                                         uint32_t memory) {
  if (BISHOP_READ(core, BISHOP_IDENTITY) != BISHOP_IDENTITY_VALUE) return BISHOP_ERROR_NO_CORE;
  if (BISHOP_READ(core, BISHOP_STATUS) & BISHOP_STATUS_BUSY) return BISHOP_ERROR_BUSY;
  if (BISHOP_READ(core, BISHOP_FINGERPRINT) != program->fingerprint) return BISHOP_ERROR_CONFIG;
  if (memory % program->word_bytes || program->memory_bytes - 1 > UINT32_MAX - memory)
    return BISHOP_ERROR_ADDRESS;
  BISHOP_WRITE(core, BISHOP_BASE, memory);
  BISHOP_WRITE(core, BISHOP_SIZE, program->memory_bytes);
  if (BISHOP_READ(core, BISHOP_SIZE) != program->memory_bytes) return BISHOP_ERROR_CONFIG;
  BISHOP_WRITE(core, BISHOP_LOAD_ENTRY, program->entries[0]);
  BISHOP_WRITE(core, BISHOP_COMPUTE_ENTRY, program->entries[1]);
  BISHOP_WRITE(core, BISHOP_STORE_ENTRY, program->entries[2]);
  BISHOP_WRITE(core, BISHOP_INTERRUPT, 1);
  BISHOP_BEFORE_RUN();
  BISHOP_WRITE(core, BISHOP_START, 1);
  return BISHOP_OK;
}

/* How the run stands. Once it has ended, this also clears the interrupt. */
static inline bishop_result bishop_poll(uintptr_t core) {
  const uint32_t status = BISHOP_READ(core, BISHOP_STATUS);
  if (status & BISHOP_STATUS_BUSY) return BISHOP_RUNNING;
  BISHOP_AFTER_RUN();
  BISHOP_WRITE(core, BISHOP_INTERRUPT, 1);
  if (status & BISHOP_STATUS_BUS_ERROR) return BISHOP_ERROR_BUS;
  if (status & BISHOP_STATUS_ILLEGAL_INSTRUCTION) return BISHOP_ERROR_INSTRUCTION;
  if (status & BISHOP_STATUS_ADDRESS_OUT_OF_RANGE) return BISHOP_ERROR_RANGE;
  return status == BISHOP_STATUS_DONE ? BISHOP_OK : BISHOP_ERROR_ABORTED;
}

/* Asks the run to stop. The core stays busy until memory has answered all that it asked. */
static inline void bishop_abort(uintptr_t core) { BISHOP_WRITE(core, BISHOP_ABORT, 1); }

/* Polls until the run ends, and aborts one that passes the program's limit of cycles. */
static inline bishop_result bishop_wait(uintptr_t core, const bishop_program *program) {
  uint64_t polls = 0, cycles = 0;
  bishop_result result;
  while ((result = bishop_poll(core)) == BISHOP_RUNNING) {
    /* The counter wraps. After a bus error it is zero, and only the polls measure the time. */
    const uint32_t counted = BISHOP_READ(core, BISHOP_CYCLES);
    if (counted) cycles += (uint32_t)(counted - (uint32_t)cycles);
    if (cycles > program->cycle_limit || ++polls > program->cycle_limit) {
      bishop_abort(core);
      return BISHOP_ERROR_TIMEOUT;
    }
  }
  return result;
}
