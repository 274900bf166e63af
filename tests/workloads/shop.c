/*
 * shop: a small service with a fault to find. It serves made-up requests at a steady pace. For 20 s
 * after SIGUSR1 it also rebuilds its search index, and compiles a pattern for every product.
 */
#include "spin.h"

#include <fcntl.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRODUCTS 1500
#define SPIKE_SECONDS 20

struct product {
    char title[48];
    long price;
};

static struct product catalog[PRODUCTS];

static double wall_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

FRAME static int by_price(const void *a, const void *b)
{
    return (int)(((const struct product *)a)->price - ((const struct product *)b)->price);
}

FRAME static void find_products(struct product *found)
{
    memcpy(found, catalog, sizeof(catalog));
    qsort(found, PRODUCTS, sizeof(*found), by_price);
}

FRAME static void render_page(FILE *page, const struct product *found)
{
    for (size_t i = 0; i < PRODUCTS; i++)
        fprintf(page, "<li>%s: %ld</li>\n", found[i].title, found[i].price);
}

FRAME static void new_session_key(void)
{
    static char key[65536];
    int fd = open("/dev/urandom", O_RDONLY);

    if (fd < 0 || read(fd, key, sizeof(key)) < 0)
        abort();
    close(fd);
}

FRAME static void handle_request(FILE *page)
{
    static struct product found[PRODUCTS];

    new_session_key();
    find_products(found);
    render_page(page, found);
}

FRAME static void *serve(void *unused)
{
    FILE *page = fopen("/dev/null", "w");

    pthread_setname_np(pthread_self(), "http");
    while (page) {
        handle_request(page);
        usleep(5000);
    }
    return unused;
}

FRAME static int match_category(const char *title)
{
    regex_t pattern;
    int result;

    if (regcomp(&pattern, "^(red|green|blue) [a-z]+ no\\. [0-9]{1,4}$", REG_EXTENDED) != 0)
        abort();
    result = regexec(&pattern, title, 0, NULL, 0);
    regfree(&pattern);
    return result;
}

FRAME static void rebuild_index(void)
{
    double end = wall_seconds() + SPIKE_SECONDS;

    for (size_t i = 0; wall_seconds() < end; i++)
        if (match_category(catalog[i % PRODUCTS].title) != 0)
            abort();
}

FRAME int main(void)
{
    pthread_t server;
    sigset_t signals;
    int received;

    for (long i = 0; i < PRODUCTS; i++) {
        snprintf(catalog[i].title, sizeof(catalog[i].title), "blue teapot no. %ld", i);
        catalog[i].price = i * 7919 % 10007;
    }
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_create(&server, NULL, serve, NULL);
    for (;;) {
        puts("ready");
        fflush(stdout);
        sigwait(&signals, &received);
        rebuild_index();
    }
}
