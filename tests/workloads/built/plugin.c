// A library whose time goes to a static function, which follows two exported ones that never run.
// With -DHOST, a program that loads each library that it is given in turn, runs it for 100 ms and unloads it.
#include "../common.h"

#ifdef HOST
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        require(library != NULL, argv[i]);
        ((void (*)(void))dlsym(library, "run"))();
        dlclose(library);
    }
    return 0;
}
#else
#ifndef HOT
#define HOT hot
#endif

FRAME void cold_export(void) { churn(1); }

__asm__(".text\n.globl sizeless_export\n.type sizeless_export, @function\nsizeless_export: ret\n");

FRAME static void HOT(void) { burn(100 * MS); }

void run(void) {
    HOT();
    KEEP_FRAME();
}
#endif
