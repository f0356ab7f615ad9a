// What CUPTI tells a callback of a CUDA call.
#pragma once

#include <stdint.h>

enum { DRIVER_DOMAIN = 1, RUNTIME_DOMAIN = 2 };

typedef struct {  // CUpti_CallbackData
    uint32_t is_exit;
    const char *call_name;
    void *const *parameters;
    const void *result;
    const char *symbol;
    const void *context;
    uint32_t context_id;
    uint64_t *kept;  // ours to use, from the call's entry to its exit
    uint32_t correlation;
} Site;
