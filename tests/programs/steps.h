/* Programs whose arguments are steps, which every rank takes in turn. These are common to them:
 *
 *     sh COMMAND          run it in bash, and exit if it fails
 *     say TEXT            print a line
 *     exit STATUS         without finalizing
 *     die                 of SIGKILL
 *     pause               until killed
 *     on RANK [ STEPS ]   only that rank takes them
 *     repeat N [ STEPS ]
 *
 * A spawn is `spawn` and one or more of `COUNT KEY=VALUE... [ STEPS ]`. The children run this same
 * program with those steps, unless the key `program` names another. */
#include <ctype.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST 8

struct app {
    int count, key_count;
    char *keys[MOST], *values[MOST], **argv;
};

extern char **environ;
static char *self;
static int rank;

/* Takes a step of the program's own, and returns the words after it. */
static char **own_step(const char *name, char **words);

static bool is(const char *word, const char *name) { return word && strcmp(word, name) == 0; }

/* Copies what is between the brackets, with a free place before it, and moves past them. */
static char **bracketed(char ***words) {
    char **first = ++*words;
    for (int depth = 1; depth > 0; ++*words) {
        depth += is(**words, "[") - is(**words, "]");
    }
    size_t count = *words - first - 1;
    char **copy = calloc(count + 2, sizeof *copy);
    return memcpy(copy + 1, first, count * sizeof *copy);
}

static int read_apps(char ***words, struct app apps[MOST]) {
    int count = 0;
    while (**words && isdigit(***words)) {
        struct app *app = &apps[count++];
        char *program = self;
        *app = (struct app){.count = atoi(*(*words)++)};
        while (!is(**words, "[")) {
            char *value = strdup(*(*words)++), *key = strsep(&value, "=");
            if (is(key, "program")) {
                program = value;
            } else {
                app->keys[app->key_count] = key;
                app->values[app->key_count++] = value;
            }
        }
        app->argv = bracketed(words) - 1;
        app->argv[0] = program;
    }
    return count;
}

static void shell(char *command) {
    pid_t pid;
    int status;
    if (posix_spawnp(&pid, "bash", NULL, NULL, (char *[]){"bash", "-c", command, NULL}, environ) != 0 ||
        waitpid(pid, &status, 0) != pid || status != 0) {
        fprintf(stderr, "failed: %s\n", command);
        exit(98);
    }
}

static void take_steps(char **words) {
    while (*words) {
        char *name = *words++;
        if (is(name, "sh")) {
            shell(*words++);
        } else if (is(name, "say")) {
            puts(*words++);
        } else if (is(name, "exit")) {
            exit(atoi(*words));
        } else if (is(name, "die")) {
            raise(SIGKILL);
        } else if (is(name, "pause")) {
            for (;;) {
                pause();
            }
        } else if (is(name, "on") || is(name, "repeat")) {
            int number = atoi(*words++), times = is(name, "on") ? number == rank : number;
            for (char **steps = bracketed(&words); times > 0; times--) {
                take_steps(steps);
            }
        } else if (!(words = own_step(name, words))) {
            fprintf(stderr, "no such step: %s\n", name);
            exit(97);
        }
    }
}

static void take_all_steps(char **argv) {
    self = realpath("/proc/self/exe", NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    take_steps(argv + 1);
}
