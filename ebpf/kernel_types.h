/* The kernel fields that the ledger reads. libbpf finds their offsets in the running kernel's BTF. */
#pragma once

#include "records.h"

#define TASK_DEAD 0x80
#define PF_EXITING 0x4
#define MAX_URETPROBE_DEPTH 64
enum { MM_FILEPAGES = 0, MM_ANONPAGES = 1, MM_SHMEMPAGES = 3 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct { int counter; } atomic_t;
struct list_head { struct list_head *next; };

struct kernfs_node { const char *name; u64 id; };
struct cgroup_root { int hierarchy_id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup {
	struct cgroup_subsys_state self;
	int level;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};
struct css_set { struct cgroup *dfl_cgrp; struct list_head cgrp_links; };
struct cgrp_cset_link { struct cgroup *cgrp; struct list_head cgrp_link; };

struct ns_common { unsigned int inum; };
struct net { struct ns_common ns; };
struct nsproxy { struct net *net_ns; };

struct percpu_counter { s64 count; };
struct mm_struct {
	unsigned long hiwater_rss;
	unsigned long exec_vm;
	struct percpu_counter rss_stat[4];
};
/* Before Linux 6.2, "mm: convert mm's rss stats into percpu_counter". */
struct mm_rss_stat { s64 count[4]; };
struct mm_struct___atomic_rss { struct mm_rss_stat rss_stat; };

struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct sched_entity { u64 sum_exec_runtime; };
struct task_io_accounting { u64 read_bytes; u64 write_bytes; };
struct signal_struct { atomic_t live; unsigned long maxrss; };

struct uprobe_task { unsigned int depth; };
struct task_rss_stat { int count[4]; };

struct task_struct {
	unsigned int __state;
	unsigned int flags;
	struct sched_entity se;
	struct mm_struct *mm;
	struct task_rss_stat rss_stat; /* before 6.2: not yet added to the mm's */
	int exit_state;
	int pid;
	int tgid;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct completion *vfork_done;
	u64 utime;
	u64 stime;
	unsigned long nvcsw;
	unsigned long nivcsw;
	u64 start_time;
	u64 start_boottime;
	u64 self_exec_id;
	unsigned long min_flt;
	unsigned long maj_flt;
	char comm[COMM_BYTES];
	struct signal_struct *signal;
	struct task_io_accounting ioac;
	struct css_set *cgroups;
	struct nsproxy *nsproxy;
	struct uprobe_task *utask;
	struct bpf_local_storage *bpf_storage;
};

#pragma clang attribute pop

/* Each type that an access begins at costs the load a search of all the kernel's. These are ABI. */
struct iterator_meta { void *output; };
struct task_iterator { struct iterator_meta *meta; struct task_struct *task; };
