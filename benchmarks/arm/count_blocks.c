// A QEMU plug-in that counts how often each basic block runs. It needs the plug-in interface of QEMU 6 to 8.
//
// The guest makes the system call START to clear the counts, and STOP to append them to the file given as `out=FILE`:
// a line of "count address bytes" for each block that ran, and then an empty line.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { START = 9998, STOP = 9999 };

// Distributions do not install qemu-plugin.h.
size_t qemu_plugin_tb_n_insns(const void* block);
uint64_t qemu_plugin_tb_vaddr(const void* block);
void* qemu_plugin_tb_get_insn(const void* block, size_t index);
const void* qemu_plugin_insn_data(const void* instruction);
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int add, void* counter, uint64_t amount);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void*));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*callback)(uint64_t, unsigned, int64_t));

int qemu_plugin_version = 1;

static struct Block {
    struct Block* next;
    uint64_t count, address;
    size_t size;
    unsigned char bytes[];
}* blocks;
static char* path;

static void translated(uint64_t id, void* source) {
    size_t length = qemu_plugin_tb_n_insns(source);
    struct Block* block = calloc(1, sizeof *block + 4 * length);
    block->address = qemu_plugin_tb_vaddr(source);
    block->size = 4 * length;
    for (size_t i = 0; i < length; ++i) {
        memcpy(block->bytes + 4 * i, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(source, i)), 4);
    }
    block->next = blocks;
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_inline(source, 0, &block->count, 1);
}

static void system_call(uint64_t id, unsigned processor, int64_t number) {
    if (number == START) {
        for (struct Block* block = blocks; block; block = block->next) block->count = 0;
    } else if (number == STOP) {
        FILE* file = fopen(path, "a");
        for (struct Block* block = blocks; block; block = block->next) {
            if (!block->count) continue;
            fprintf(file, "%" PRIu64 " %" PRIu64 " ", block->count, block->address);
            for (size_t i = 0; i < block->size; ++i) fprintf(file, "%02x", block->bytes[i]);
            fputc('\n', file);
        }
        fputc('\n', file);
        fclose(file);
    }
}

int qemu_plugin_install(uint64_t id, const void* info, int count, char** arguments) {
    if (count != 1 || strncmp(arguments[0], "out=", 4)) return 1;
    path = strdup(arguments[0] + 4);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, system_call);
    return 0;
}
