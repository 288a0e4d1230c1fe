#include "textflag.h"

#define SYS_clock_gettime 228

// int shifted(clockid_t clock, struct timespec *now), as C calls it.
TEXT shifted<>(SB), NOSPLIT|NOFRAME, $0
	MOVL    $SYS_clock_gettime, AX
	SYSCALL
	TESTL   DI, DI // CLOCK_REALTIME is 0
	JNZ     done
	MOVQ    ·shift(SB), CX
	ADDQ    CX, (SI)

done:
	RET

TEXT ·install(SB), NOSPLIT, $0
	LEAQ shifted<>(SB), AX
	MOVQ AX, runtime·vdsoClockgettimeSym(SB)
	RET
