/* Prints the commonest words of its input. It knows nothing of ldmark. It has direct calls, recursion, tail calls, a
 * callback from libc and a signal handler. With the argument `overwrite` it damages a return address. */
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

struct word {
    struct word *before, *after;
    int count;
    char text[32];
};

static size_t distinct;
static volatile sig_atomic_t wants_total;
static void *return_address_of_insert;

static APART struct word *new_word(const char *text) {
    struct word *word = calloc(1, sizeof *word);
    if (!word) abort();
    strcpy(word->text, text);
    distinct++;
    return word;
}

static APART struct word *insert(struct word *tree, const char *text) {
    return_address_of_insert = __builtin_return_address(0);
    if (!tree) tree = new_word(text);
    int order = strcmp(text, tree->text);
    if (order < 0) tree->before = insert(tree->before, text);
    else if (order > 0) tree->after = insert(tree->after, text);
    else tree->count++;
    return tree;
}

static APART struct word **flatten(struct word *tree, struct word **out) {
    if (!tree) return out;
    out = flatten(tree->before, out);
    *out = tree;
    return flatten(tree->after, out + 1);
}

static int by_count(const void *left, const void *right) {
    const struct word *one = *(struct word *const *)left, *other = *(struct word *const *)right;
    return one->count != other->count ? other->count - one->count : strcmp(one->text, other->text);
}

static void ask_for_total(int number) { wants_total = number; }

/* The new value is a real return address, so a check for "any return address" would let it pass. */
static APART void overwrite(void) {
    void *volatile *frame = __builtin_frame_address(0);
    frame[1] = return_address_of_insert;
}

int main(int count, char **arguments) {
    struct word *tree = NULL;
    char text[sizeof tree->text];
    size_t length = 0;
    signal(SIGUSR1, ask_for_total);
    for (int letter = 0; letter != EOF;) {
        letter = getchar();
        if (isalpha(letter) && length < sizeof text - 1) {
            text[length++] = (char)tolower(letter);
        } else if (length) {
            text[length] = 0;
            length = 0;
            tree = insert(tree, text);
        }
    }
    if (count > 1 && strcmp(arguments[1], "overwrite") == 0) overwrite();

    struct word **words = calloc(distinct + 1, sizeof *words);
    if (!words) abort();
    flatten(tree, words);
    qsort(words, distinct, sizeof *words, by_count);
    for (size_t i = 0; i < distinct && i < 3; i++) printf("%4d %s\n", words[i]->count, words[i]->text);
    raise(SIGUSR1);
    if (wants_total) printf("%4zu different words\n", distinct);
    return 0;
}
