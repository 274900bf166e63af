/*
 * Where an interpreter keeps its frames, as numbers that the BPF program can follow, and what that
 * program reports. Both the BPF program and the daemon include this.
 */
#pragma once

#include <stdint.h>

/* In place of an offset: the runtime has no such thing. */
#define CHAIN_NONE 0xffff

#define CHAIN_FRAMES_MAX 640
#define CHAIN_WORDS 4
#define CHAIN_TEXTS 3

/* Offsets within a frame or a code object are less than this. */
#define CHAIN_OBJECT_BYTES 256

/* A string that a code object points to. Its length and its end go into the fingerprint. */
struct chain_text {
    uint16_t pointer; /* in the code object; CHAIN_NONE ends the list */
    uint16_t length, data;
    /* If the byte at `form` lacks the bits of `narrow_mask`, the data is at `wide_data`. */
    uint16_t form, narrow_mask, wide_data;
};

struct chain_layout {
    /*
     * The address of a pointer to the first of a list of interpreters, each with a list of threads.
     * If `thread_id` is CHAIN_NONE, it is the address of the only thread's state.
     */
    uint64_t root;
    uint16_t interpreter_next, interpreter_threads;
    uint16_t thread_next, thread_id; /* the id is pthread_self() */
    uint16_t thread_frame;
    uint16_t thread_frame_link; /* a second pointer to follow from there, or CHAIN_NONE */

    uint16_t frame_bytes; /* how much of a frame is read */
    uint16_t frame_previous, frame_code, frame_position;
    uint16_t frame_flags; /* of one byte */
    /* A frame with these flags is in the chain, but has no code. */
    uint8_t marker_mask, marker_flags;
    uint64_t code_mask; /* of the address, in the word at `frame_code` */

    /* What tells a code object from an earlier one at its address. It must never change. */
    uint16_t code_bytes;              /* how much of one is read */
    uint16_t code_words[CHAIN_WORDS]; /* of four bytes each */
    struct chain_text texts[CHAIN_TEXTS];
};

struct chain_frame {
    uint64_t code;        /* 0 for a marker */
    uint64_t fingerprint; /* 0 if the code object was not in memory */
    uint32_t position;    /* the low half of the word at `frame_position` */
    uint32_t flags;
};

/* The frames of one sample, innermost first. Only `count` of them are present. */
struct chain_capture {
    uint64_t image; /* the serial that the process was entered with */
    uint32_t count;
    uint32_t is_cut;
    struct chain_frame frames[CHAIN_FRAMES_MAX];
};

#define CHAIN_CAPTURE_HEAD_BYTES __builtin_offsetof(struct chain_capture, frames)

/* Precedes a capture in the ring. It stands where a sample has its tid, which it cannot be. */
#define CHAIN_CAPTURE_MARK 0xfffffffe

struct chain_target {
    uint64_t image;
    uint64_t found_ns; /* a process that began later has only taken over the pid */
    struct chain_layout layout;
};

/* A code object that the program has not met lately. It may soon be freed. */
struct chain_question {
    uint64_t image, code, fingerprint;
};

#define CHAIN_TARGETS_MAX 4096
#define CHAIN_QUESTIONS_BYTES (256 * 1024)
#define CHAIN_ASKED_SLOTS (256 * 1024)

/* The questions that have been put, by their hash. One that is pushed out is put again. */
struct chain_asked {
    uint32_t keys[CHAIN_ASKED_SLOTS];
};

#define CHAIN_SLOT_BITS 29
#define CHAIN_SLOT_MASK ((1U << CHAIN_SLOT_BITS) - 1)

/* What one attachment of the program does. It is the attachment's cookie. */
union chain_cookie {
    uint64_t bits;
    struct {
        uint32_t slot : CHAIN_SLOT_BITS, reads_frames : 1, keeps_process : 1, drops_cgroups : 1;
        uint32_t selection; /* that process, or the number of that set of cgroups */
    };
};

/* Of all sets together. Beyond this the least used are forgotten, until a worker meets them. */
#define CHAIN_DROPPED_CGROUPS_MAX 8192

struct chain_dropped_cgroup {
    uint64_t id, set;
};
