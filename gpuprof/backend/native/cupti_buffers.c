// What CUPTI calls back: for its buffers, and around each CUDA call that we trace.
//
// CUPTI calls these while the driver holds a lock. A Python callback would wait there for the GIL,
// and so deadlock with any thread that calls CUDA while it holds the GIL. These only write to
// memory, which buffers.py visits when it likes.

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "callback_site.h"
#include "export.h"
#include "local_memory.h"

// buffers.py repeats these numbers and the exported layouts. The tests hold the two together.
enum { BUFFER_BYTES = 1 << 20, EMPTY_SLOTS = 256, FULL_SLOTS = 1024 };

// Two rings. A null address marks a slot with no buffer in it.
EXPORT struct {
    _Atomic uint64_t requested, completed;
    uint8_t *_Atomic empty[EMPTY_SLOTS];
    struct {
        uint8_t *_Atomic address;
        uint64_t used_bytes;
    } full[FULL_SLOTS];
    _Atomic uint64_t is_closed;
    _Atomic uint64_t halvings;  // of the next buffer's size. Each request takes one away.
} table;

// With a null address, CUPTI drops records.
EXPORT void request(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = NULL;
    if (!table.is_closed) {
        size_t slot = atomic_fetch_add(&table.requested, 1) % EMPTY_SLOTS;
        *buffer = atomic_exchange(&table.empty[slot], NULL);
    }
    uint64_t halvings = table.halvings;
    if (halvings) table.halvings = halvings - 1;
    *size = BUFFER_BYTES >> halvings;
    *most_records = 0;  // as many as fit
}

// The slot is free, since Python never has more than FULL_SLOTS buffers out.
EXPORT void complete(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    size_t slot = atomic_fetch_add(&table.completed, 1) % FULL_SLOTS;
    table.full[slot].used_bytes = used;
    // The address goes last, since it tells Python that the slot is filled.
    atomic_store_explicit(&table.full[slot].address, buffer, memory_order_release);
}

// CUPTI can record calls itself, but that slows every CUDA call, also those that we leave out. So
// we write the same records from a callback, into buffers from the same table.

enum { DRIVER_KIND = 4, RUNTIME_KIND = 5 };
enum { CANARY = 259, RECENT_CALLS = 1 << 16 };

typedef struct {  // CUpti_ActivityAPI
    uint32_t kind, call;
    uint64_t start, end;
    uint32_t process, thread, correlation, status;
} Record;

EXPORT struct {
    int (*get_timestamp)(uint64_t *now);
    int (*finalize)(void);
    unsigned long (*thread_id)(void);
    _Atomic uint64_t since;              // calls that began earlier are left out
    _Atomic uint64_t finalising_thread;  // becomes 0 once that thread has finalised CUPTI
    _Atomic uint64_t dropped;
    uint64_t spare_bytes;  // after each record, where CUPTI's are longer than ours
    // The buffer that is being filled.
    _Atomic uint64_t is_locked;
    uint8_t *buffer;
    uint64_t used_bytes;
} calls;

// A driver call that the runtime makes has the correlation id of the runtime's call.
static _Atomic uint32_t runtime_correlations[RECENT_CALLS];

static void lock(void) {
    while (atomic_exchange_explicit(&calls.is_locked, 1, memory_order_acquire)) {
        while (atomic_load_explicit(&calls.is_locked, memory_order_relaxed)) {
        }
    }
}

static void unlock(void) { atomic_store_explicit(&calls.is_locked, 0, memory_order_release); }

static void complete_calls(void) {
    if (calls.buffer) complete(NULL, 0, calls.buffer, BUFFER_BYTES, calls.used_bytes);
    calls.buffer = NULL;
    calls.used_bytes = 0;
}

EXPORT void flush_calls(void) {
    lock();
    complete_calls();
    unlock();
}

static void append(Record record) {
    size_t unused, size = sizeof record + calls.spare_bytes;
    lock();
    if (calls.used_bytes + size > BUFFER_BYTES) complete_calls();
    if (!calls.buffer) request(&calls.buffer, &unused, &unused);
    if (calls.buffer) {
        *(Record *)(calls.buffer + calls.used_bytes) = record;
        calls.used_bytes += size;
    } else {
        calls.dropped++;
    }
    unlock();
}

static void enter(uint32_t domain, const Site *site) {
    _Atomic uint32_t *recent = &runtime_correlations[site->correlation % RECENT_CALLS];
    *site->kept = 0;
    if (domain == RUNTIME_DOMAIN) {
        atomic_store_explicit(recent, site->correlation, memory_order_relaxed);
    } else if (atomic_load_explicit(recent, memory_order_relaxed) == site->correlation) {
        return;  // the runtime's record covers it
    }
    calls.get_timestamp(site->kept);
}

static void record_call(uint32_t domain, uint32_t call, const Site *site) {
    if (*site->kept < calls.since) return;
    uint64_t end = 0;
    calls.get_timestamp(&end);
    append((Record){
        .kind = domain == RUNTIME_DOMAIN ? RUNTIME_KIND : DRIVER_KIND,
        .call = call,
        .start = *site->kept,
        .end = end,
        .thread = (uint32_t)calls.thread_id(),
        .correlation = site->correlation,
    });
}

EXPORT void on_call(void *user, uint32_t domain, uint32_t call, const Site *site) {
    if (domain == DRIVER_DOMAIN && call == CANARY) {
        if (site->is_exit && calls.finalising_thread == calls.thread_id() && !calls.finalize()) {
            calls.finalising_thread = 0;
        }
    } else if (!site->is_exit) {
        enter(domain, site);
    } else {
        if (domain == RUNTIME_DOMAIN) {
            // The ids start anew after CUPTI is finalised, so none may stay behind.
            uint32_t ours = site->correlation;
            atomic_compare_exchange_strong(&runtime_correlations[ours % RECENT_CALLS], &ours, 0);
        }
        record_call(domain, call, site);
        if (domain == DRIVER_DOMAIN) note_launch(call, site->parameters, site->symbol);
    }
}
