// The wheels are built for glibc 2.28, which has no waits on the steady clock. There libstdc++ converts each
// deadline to the system clock, and a distant one overflows. Included first, this header has it wait that
// way.
#pragma once

#include <version>

#undef _GLIBCXX_USE_PTHREAD_COND_CLOCKWAIT
