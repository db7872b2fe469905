# Each example is one file in check_PROGRAMS, and needs no flags of its own.
