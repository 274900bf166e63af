/* The native methods of Chains.java. */
#include "../spin.h"

#include <jni.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

JNIEXPORT jint JNICALL Java_Chains_threadId(JNIEnv *java, jclass chains);
JNIEXPORT jlong JNICALL Java_Chains_down(JNIEnv *java, jclass chains, jint rounds);
JNIEXPORT void JNICALL Java_Chains_corrupt(JNIEnv *java, jclass chains, jdouble seconds);
jlong native_work(jlong seed);

JNIEXPORT jint JNICALL Java_Chains_threadId(JNIEnv *java, jclass chains)
{
    (void)java, (void)chains;
    return gettid();
}

__attribute__((noinline)) jlong native_work(jlong seed)
{
    for (volatile int i = 0; i < 2000; i++)
        seed = (jlong)((uint64_t)seed * 31 + (uint64_t)i);
    return seed;
}

JNIEXPORT jlong JNICALL Java_Chains_down(JNIEnv *java, jclass chains, jint rounds)
{
    jmethodID up = (*java)->GetStaticMethodID(java, chains, "up", "(J)J");
    jlong seed = 0;

    for (jint i = 0; i < rounds; i++)
        seed = (*java)->CallStaticLongMethod(java, chains, up, native_work(seed));
    return seed;
}

/* Damages the generated code with its headers, and bends the callers' frames. It cannot return. */
JNIEXPORT void JNICALL Java_Chains_corrupt(JNIEnv *java, jclass chains, jdouble seconds)
{
    uint64_t *volatile frame = __builtin_frame_address(0), *code[8], sizes[8], start, end;
    uint64_t original[256];
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    size_t count = 0;

    (void)java, (void)chains;
    while (count < 8 && fgets(line, sizeof(line), maps))
        if (strstr(line, " rwxp ")) {
            char *rest;

            start = strtoull(line, &rest, 16);
            end = strtoull(rest + 1, NULL, 16);
            code[count] = (uint64_t *)start;
            sizes[count++] = (end - start) / 8;
        }
    memcpy(original, frame + 2, sizeof(original));
    for (int round = 0; round < 500; round++) {
        memcpy(frame + 2, original, sizeof(original));
        for (int i = 0; i < 8; i++) {
            uint64_t *word = frame + 2 + random() % 256;
            size_t heap = (size_t)random() % count;
            uint64_t choices[] = {(uint64_t)word, original[random() % 256], UINT64_MAX,
                                  (uint64_t)(code[heap] + random() % 20000)};

            *word = choices[random() % 4];
            for (int j = 0; j < 20; j++)
                code[heap][(uint64_t)random() % sizes[heap] % 40000] = choices[random() % 4];
        }
        spin(seconds / 500);
    }
    puts("done");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    _exit(0);
}
