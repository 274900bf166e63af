/* odd_names NAME...: for each NAME in turn, a thread of that name spins in an oddly named function.
 */
#include "spin.h"

#include <pthread.h>
#include <sys/prctl.h>

/* The quotes make the assembler take the name as it is. */
static void odd_leaf(void) __asm__("\"</script><b>a;b&\033[31m 7\"");

FRAME static void odd_leaf(void)
{
    spin(0.06);
}

FRAME static void *odd_thread(void *name)
{
    prctl(PR_SET_NAME, name);
    odd_leaf();
    return NULL;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        pthread_t thread;

        if (pthread_create(&thread, NULL, odd_thread, argv[i]) != 0)
            return 1;
        pthread_join(thread, NULL);
    }
    return 0;
}
