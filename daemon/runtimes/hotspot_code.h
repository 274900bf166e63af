/*
 * A JVM's code cache on x86-64: which blob of code is at an address, how its frame is built, and
 * which methods run at each place in it. For one thread at a time.
 */
#pragma once

#include "runtimes/hotspot_methods.h"

#define HOTSPOT_HEAPS_MAX 4
#define NO_SCOPE UINT32_MAX

enum blob_kind {
    BLOB_COMPILED,  /* a Java method */
    BLOB_WRAPPER,   /* what calls a native method */
    BLOB_STUB,      /* the JVM's own code */
    BLOB_FRAMELESS, /* a stub that only chooses where to jump */
    BLOB_LEAF,      /* one without a frame that native code calls */
    BLOB_ADAPTER,   /* moves arguments between interpreted and compiled code */
    BLOB_DEOPT,     /* replaces a compiled frame with interpreted ones */
    BLOB_UNWIND,    /* hands an exception to the caller of a method that has dropped its frame */
    BLOB_UPCALL,    /* by which native code calls Java without JNI */
};

/* Instructions during which a method's frame is not whole. Offsets are from the blob's start. */
struct blob_span {
    uint32_t start, end;
    uint32_t depth; /* of the return address. Only at 8 is the caller's frame pointer saved */
};

/* A place that the compiler has described: a return address, or a safepoint. */
struct blob_site {
    uint32_t offset, scope;
};

/* A method at one of its bytecodes, perhaps inlined into another. */
struct blob_scope {
    union {
        uint64_t address; /* of its Method */
        uint64_t frame;   /* once it is named */
    };
    uint32_t caller; /* less than its own index, or NO_SCOPE */
    uint16_t bci;
    bool is_named;
};

struct hotspot_blob {
    uint64_t start;
    uint64_t identity;         /* tells it from another at its address */
    uint64_t since_ns;         /* whatever ran here from then on was this blob */
    uint64_t methods_since_ns; /* the latest of those of its methods, as far as they are named */
    uint64_t loaded_ns;        /* it was here from then... */
    uint64_t checked_ns;       /* ...to then */
    uint64_t method;           /* the address of the Method that it was compiled from */
    uint64_t function;         /* from runtime_function() */
    uint32_t size, frame_bytes;
    uint32_t stubs, deopt_handlers[2]; /* offsets */
    uint32_t original_pc;              /* where in a deoptimised frame its return address went */
    uint32_t span_count, site_count, scope_count;
    uint8_t kind;
    bool has_prologue;   /* it was found, so the spans are complete */
    bool is_provisional; /* it was read before it was known to have run */
    /* The scopes, sites and spans follow. */
    struct blob_scope scopes[];
};

/* Places in the interpreter at which the frame pointer is not that of a whole, running frame. */
struct interpreter_span {
    uint64_t start, end;
    enum {
        INTERPRETER_ENTERING, /* a method's entry, up to where the frame pointer is set */
        INTERPRETER_BUILDING, /* the rest of it */
        INTERPRETER_LEFT,     /* after a return has dropped the frame */
        INTERPRETER_POPPED,   /* and has popped the return address */
    } kind;
};

struct hotspot_code {
    struct hotspot_methods *methods;
    struct {
        uint64_t start, end, segment_map;
        unsigned segment_shift;
    } heaps[HOTSPOT_HEAPS_MAX];
    size_t heap_count;
    uint64_t interpreter_start, interpreter_end, call_stub_return;
    ARRAY(struct interpreter_span) interpreter_spans;
    ARRAY(struct hotspot_blob *) blobs; /* by address */
    uint64_t churn_until_ns;            /* code has been seen to be replaced soon after it ran */
    bool keeps_frame_pointers;
    size_t bytes;
};

/* False if the JVM makes no sense. CODE needs hotspot_code_done either way. */
bool hotspot_code_init(struct hotspot_code *code, struct hotspot_methods *methods);
void hotspot_code_done(struct hotspot_code *code);

bool hotspot_code_holds(const struct hotspot_code *code, uint64_t address);

/* What was last found at ADDRESS, without reading; may be NULL. */
struct hotspot_blob *hotspot_code_known(const struct hotspot_code *code, uint64_t address);
/* What has been at ADDRESS at or after TIME_NS, or NULL. It lasts until the next call. */
struct hotspot_blob *hotspot_code_read(struct hotspot_code *code, uint64_t address,
                                       uint64_t time_ns);

/* The first site at or after OFFSET, or NULL. */
const struct blob_site *hotspot_blob_site(const struct hotspot_blob *blob, uint32_t offset);
/* The first span that ends after OFFSET, or NULL. */
const struct blob_span *hotspot_blob_span(const struct hotspot_blob *blob, uint32_t offset);

/* Reads the scope's method, if need be. False if it is no longer there. */
bool hotspot_code_name_scope(struct hotspot_code *code, struct hotspot_blob *blob,
                             struct blob_scope *scope);
