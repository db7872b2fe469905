/* For the path of a small message, where calls and taken branches are most of the cost. */
#pragma once

/* Inlines the file's own helpers. */
#define ON_HOT_PATH __attribute__((flatten))
/* Keeps a rarer case from costing its caller registers. */
#define NOT_INLINED __attribute__((noinline))
/* After a dozen checks a compiler takes what follows for rare, and makes it small rather than fast. */
#define usually(condition) __builtin_expect(!!(condition), 1)
