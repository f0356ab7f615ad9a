// Makes other threads wait with freeing memory while a checkpoint of it exists. Restoring a
// checkpoint whose memory is gone destroys the context.
//
// This cannot be Python. A thread often frees with its allocator's lock taken, and would then wait
// for the GIL, whose holder may be waiting for that lock.

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "callback_site.h"
#include "export.h"

enum { MOST_CALL_IDS = 1200, NAP_US = 1000 };

// frees.py repeats this layout.
EXPORT struct {
    void (*other_callback)(void *user, uint32_t domain, uint32_t call, const Site *site);
    unsigned long (*thread_id)(void);
    void *(*own_thread_state)(void);
    void *(*running_thread_state)(void);
    void *(*release_gil)(void);
    void (*take_gil)(void *thread_state);
    int (*acquire)(void *lock, long long microseconds, int is_interruptible);
    void *taken_lock;  // trying for it is a sleep that every platform has
    uint64_t most_naps;
    _Atomic uint64_t round;   // marks the calls that `under_way` counts
    _Atomic uint64_t holder;  // the thread that has the checkpoint, or 0
    _Atomic uint64_t beats;   // rises while the holder gets on
    _Atomic uint64_t under_way, has_slipped;
    uint8_t is_free[MOST_CALL_IDS];
} frees;

// Gives up if the holder is stuck. It may need the GIL from a thread that waits for this one.
static void wait_for_holder(void) {
    void *state = frees.own_thread_state();
    state = state && state == frees.running_thread_state() ? frees.release_gil() : NULL;
    uint64_t beats = frees.beats, naps = 0;
    while (frees.holder && !frees.has_slipped && naps < frees.most_naps) {
        frees.acquire(frees.taken_lock, NAP_US, 0);
        naps = beats == frees.beats ? naps + 1 : 0;
        beats = frees.beats;
    }
    if (naps == frees.most_naps) frees.has_slipped = 1;  // before the holder can run again
    if (state) frees.take_gil(state);
}

static void enter(void) {
    // Counting comes before looking, and `hold` does the reverse. So one of the two sees the other.
    frees.under_way++;
    while (frees.holder && !frees.has_slipped) {
        frees.under_way--;
        wait_for_holder();
        frees.under_way++;
    }
}

EXPORT void hold(void) {
    frees.has_slipped = 0;
    frees.holder = frees.thread_id();
}

EXPORT void on_call(void *user, uint32_t domain, uint32_t call, const Site *site) {
    if (domain != DRIVER_DOMAIN || call >= MOST_CALL_IDS || !frees.is_free[call]) {
        frees.other_callback(user, domain, call, site);
    } else if (site->is_exit) {
        if (*site->kept == frees.round) frees.under_way--;
        *site->kept = 0;
    } else if (frees.holder == frees.thread_id()) {
        *site->kept = 0;
    } else {
        *site->kept = frees.round;
        enter();
    }
}
