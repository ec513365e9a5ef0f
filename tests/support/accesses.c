/* A QEMU plugin that writes each memory access to the file FILE_NAME: the instruction's address, the
 * address accessed and its size, as three 32-bit words. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const void *instruction);
unsigned qemu_plugin_mem_size_shift(uint32_t access);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_mem_cb(void *instruction, void (*callback)(unsigned, uint32_t, uint64_t, void *),
                                      int flags, int kinds, void *data);

int qemu_plugin_version = PLUGIN_VERSION;

enum { READS_AND_WRITES = 3 };
static FILE *file;

static void on_access(unsigned cpu, uint32_t access, uint64_t address, void *instruction)
{
    const uint32_t record[] = {(uintptr_t)instruction, address, 1u << qemu_plugin_mem_size_shift(access)};
    fwrite(record, sizeof record, 1, file);
}

static void on_translate(uint64_t id, void *block)
{
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        void *instruction = qemu_plugin_tb_get_insn(block, i);
        void *address = (void *)(uintptr_t)qemu_plugin_insn_vaddr(instruction);
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, 0, READS_AND_WRITES, address);
    }
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    file = fopen(FILE_NAME, "wb");
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return file == NULL;
}
