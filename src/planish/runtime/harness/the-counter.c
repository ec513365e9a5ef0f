/* A plugin for qemu-aarch64 that counts instructions. Distributions ship no header for the plugin
 * interface, so the few functions used are declared here. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

struct block;
typedef void syscall_callback(uint64_t id, unsigned cpu, int64_t number, uint64_t file, uint64_t, uint64_t,
                              uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
size_t qemu_plugin_tb_n_insns(const struct block *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*callback)(unsigned, void *), int flags,
                                          void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, syscall_callback *callback);

int qemu_plugin_version = PLUGIN_VERSION;

enum { AARCH64_PREAD = 67 };
static uint64_t count;

static void on_execute(unsigned cpu, void *length) { count += (uintptr_t)length; }

static void on_translate(uint64_t id, struct block *block)
{
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_execute, 0, (void *)qemu_plugin_tb_n_insns(block));
}

/* The program's file descriptors are the emulator's own, so it reads what is written here. */
static void on_syscall(uint64_t id, unsigned cpu, int64_t number, uint64_t file, uint64_t a2, uint64_t a3,
                       uint64_t a4, uint64_t a5, uint64_t a6, uint64_t a7, uint64_t a8)
{
    if (number == AARCH64_PREAD && pwrite((int)file, &count, sizeof count, 0) != sizeof count) _exit(1);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return 0;
}
