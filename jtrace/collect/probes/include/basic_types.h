/* Stands in for the few kernel headers that BCC's own include. */
#pragma once

#define CONFIG_BPF_SYSCALL 1
#define KERNEL_VERSION(major, minor, patch) (((major) << 16) + ((minor) << 8) + ((patch) > 255 ? 255 : (patch)))

typedef unsigned char u8, __u8, uint8_t;
typedef unsigned short u16, __u16, uint16_t, __be16, __le16, __sum16, umode_t;
typedef unsigned int u32, __u32, uint32_t, __be32, __le32, __wsum, uid_t, gid_t, dev_t, gfp_t;
typedef unsigned long long u64, __u64, uint64_t, __be64, __le64, sector_t;
typedef signed char s8, __s8, int8_t;
typedef short s16, __s16, int16_t;
typedef int s32, __s32, int32_t, pid_t, clockid_t;
typedef long long s64, __s64, int64_t, loff_t;
typedef unsigned long size_t, uintptr_t, ino_t;
typedef long ssize_t, off_t;
typedef _Bool bool;
enum { false, true };

#define NULL ((void *)0)
#define __aligned_u64 __u64 __attribute__((aligned(8)))
#define __always_inline inline __attribute__((always_inline))
#define __user
#define offsetof(type, member) __builtin_offsetof(type, member)

struct task_struct;

/* The registers that a kprobe or a uprobe is handed. They are part of the kernel's ABI. */
#if defined(__x86_64__)
struct pt_regs {
	unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	unsigned long orig_ax, ip, cs, flags, sp, ss;
};
#else
struct pt_regs {
	u64 regs[31], sp, pc, pstate;
};
#endif
