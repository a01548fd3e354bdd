/* Carries one model's state over three runs, and runs another from several threads at once, with and without a pool. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "picture/model.h"
#include "sums/model.h"

enum { THREADS = 4, RUNS = 20, POOL_THREADS = 3 };

typedef struct {
    strop_pool pool;
    int calls, differences;
} Caller;

static signed char image[48 * 48 * 8], expected[48 * 48 * 16];

static void backwards(strop_pool *pool, strop_task task, void *context, int64_t parts) {
    ((Caller *)pool)->calls++;
    while (parts--) task(context, parts, parts % pool->threads);
}

/* The workspace starts dirty and unaligned, and the bytes around it must stay as they are. */
static int run_picture(signed char *result, strop_pool *pool) {
    size_t bytes = (size_t)picture_workspace_bytes(NULL, pool ? pool->threads : 1);
    unsigned char *memory = memset(malloc(bytes + 2), 0xA5, bytes + 2);
    const void *inputs[] = {image};
    void *outputs[] = {result};
    int failed = picture_run(NULL, inputs, outputs, memory + 1, pool) || memory[0] != 0xA5 || memory[bytes + 1] != 0xA5;
    free(memory);
    return failed;
}

static void *repeat(void *argument) {
    Caller *caller = argument;
    signed char result[sizeof expected];
    for (int run = 0; run < RUNS; run++) {
        memset(result, 0, sizeof result);
        int failed = run_picture(result, run % 2 ? &caller->pool : NULL);
        caller->differences += failed || memcmp(result, expected, sizeof result);
    }
    return NULL;
}

static float sum_of_three_ones(void) {
    float x[4] = {1, 1, 1, 1}, y[4], states[2][4];
    void *workspace = malloc((size_t)sums_workspace_bytes(NULL, 1));
    memcpy(states[0], sums_initial_state(0), (size_t)sums_input_bytes(NULL, SUMS_INPUTS, NULL));
    for (int run = 0; run < 3; run++) {
        const void *inputs[] = {x, states[run % 2]};
        void *outputs[] = {y, states[1 - run % 2]};
        if (sums_run(NULL, inputs, outputs, workspace, NULL) != STROP_OK) exit(1);
    }
    free(workspace);
    return y[0];
}

int main(void) {
    pthread_t threads[THREADS];
    Caller callers[THREADS];
    strop_shape shape;
    int differences = 0;
    for (size_t i = 0; i < sizeof image; i++) image[i] = (signed char)(rand() % 256 - 128);
    if (picture_output_bytes(NULL, 0, &shape) != sizeof expected || run_picture(expected, NULL)) return 1;
    for (int i = 0; i < THREADS; i++) {
        callers[i] = (Caller){{backwards, POOL_THREADS}, 0, 0};
        pthread_create(threads + i, NULL, repeat, callers + i);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        differences += callers[i].differences;
    }
    printf("sum %g, shape %d:", sum_of_three_ones(), (int)shape.rank);
    for (int i = 0; i < shape.rank; i++) printf(" %d", (int)shape.sizes[i]);
    printf(", %d runs differ, the pool was %s\n", differences, callers[0].calls ? "used" : "idle");
    return 0;
}
