/*
 * Where an interpreter keeps its frames, as numbers that the BPF program can follow, and what that
 * program reports. Both the BPF program and the daemon include this.
 */
#pragma once

#include <linux/types.h>

/* In place of an offset: the runtime has no such thing. */
#define CHAIN_NONE 0xffff

#define CHAIN_FRAMES_MAX 640
#define CHAIN_WORDS 4
#define CHAIN_TEXTS 3

/* Offsets within a frame or a code object are less than this. */
#define CHAIN_OBJECT_BYTES 256

/* A string that a code object points to. Its length and its end go into the fingerprint. */
struct chain_text {
    __u16 pointer; /* in the code object, or CHAIN_NONE */
    __u16 length, data;
    /* If the byte at `form` lacks the bits of `narrow_mask`, the data is at `wide_data`. */
    __u16 form, narrow_mask, wide_data;
};

struct chain_layout {
    /*
     * The address of a pointer to the first of a list of interpreters, each with a list of threads.
     * If `thread_id` is CHAIN_NONE, it is the address of the only thread's state.
     */
    __u64 root;
    __u16 interpreter_next, interpreter_threads;
    __u16 thread_next, thread_id; /* the id is pthread_self() */
    __u16 thread_frame;
    __u16 thread_frame_link; /* a second pointer to follow from there, or CHAIN_NONE */

    __u16 frame_bytes; /* how much of a frame is read */
    __u16 frame_previous, frame_code, frame_position;
    __u16 frame_flags; /* of one byte */
    /* A frame with these flags is in the chain, but has no code. */
    __u8 marker_mask, marker_flags;
    __u64 code_mask; /* of the address, in the word at `frame_code` */

    /* What tells a code object from an earlier one at its address. It must never change. */
    __u16 code_bytes;              /* how much of one is read */
    __u16 code_words[CHAIN_WORDS]; /* of four bytes each, or CHAIN_NONE */
    struct chain_text texts[CHAIN_TEXTS];
};

struct chain_frame {
    __u64 code;        /* 0 for a marker */
    __u64 fingerprint; /* 0 if the code object was not in memory */
    __u32 position;    /* the low half of the word at `frame_position` */
    __u32 flags;
};
