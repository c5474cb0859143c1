//! The code that a target runs in place of its vDSO's clock functions. It asks the real ones, and
//! shifts their answer as the [page](crate::arch::clock_page) says, until the page's deadline.

/// Where the address of the page goes, and then the page's token.
pub const PAGE_AND_TOKEN: usize = 0;
/// Where the instructions go that the jumps at the functions' entries have displaced.
pub const REAL_CLOCK_GETTIME: usize = 16;
pub const REAL_GETTIMEOFDAY: usize = REAL_CLOCK_GETTIME + 12;
/// Each begins with room for an instruction that undoes what came before the jump.
pub const GETTIMEOFDAY: usize = REAL_GETTIMEOFDAY + 12;
pub const CLOCK_GETTIME: usize = GETTIMEOFDAY + 76;
pub const SIZE: usize = 496;

#[cfg(target_arch = "aarch64")]
pub fn code() -> [u8; SIZE] {
    assembly::LANDFALL_CLOCK_STUB
}

#[cfg(target_arch = "aarch64")]
#[expect(unsafe_code, reason = "assembly, which the agent only copies")]
mod assembly {
    use super::*;
    use crate::arch::clock_page as page;

    // SAFETY: the assembly below defines it, with just this size.
    unsafe extern "C" {
        pub safe static LANDFALL_CLOCK_STUB: [u8; SIZE];
    }

    // It uses only what the first arm64 CPUs have, which is no atomic addition.
    std::arch::global_asm!(
        r#"
        .pushsection .rodata.landfall_clock_stub, "a"
        .balign 8
        .globl LANDFALL_CLOCK_STUB
        .hidden LANDFALL_CLOCK_STUB
    LANDFALL_CLOCK_STUB:
    .Lpage:
        .org .Lpage + {REAL_CLOCK_GETTIME}
    .Lreal_clock_gettime:
        .org .Lpage + {REAL_GETTIMEOFDAY}
    .Lreal_gettimeofday:

        .org .Lpage + {GETTIMEOFDAY}
        nop
        stp x29, x30, [sp, #-48]!
        mov x29, sp
        str x0, [sp, #32]
        mov x0, #0
        cbz x1, .Lzone_done
        bl .Lreal_gettimeofday
    .Lzone_done:
        ldr x1, [sp, #32]
        cbz x1, .Lday_done
        mov w0, #0
        add x1, sp, #16
        bl .Lclock_gettime
        ldp x2, x3, [sp, #16]
        mov x4, #1000
        udiv x3, x3, x4
        ldr x1, [sp, #32]
        stp x2, x3, [x1]
    .Lday_done:
        ldp x29, x30, [sp], #48
        ret

        .org .Lpage + {CLOCK_GETTIME}
        nop
    .Lclock_gettime:
        cmp w0, #{CLOCK_IDS}
        b.hs .Lreal_clock_gettime
        ldr x2, .Lpage
        ldr w3, [x2, #{WRONG}]
        lsr w3, w3, w0
        tbz w3, #0, .Lreal_clock_gettime
        stp x29, x30, [sp, #-64]!
        mov x29, sp
        stp x0, x1, [sp, #32]
        str x2, [sp, #48]
        bl .Lreal_clock_gettime
        cbnz w0, .Lreturn
        mov w0, #{MONOTONIC}
        add x1, sp, #16
        bl .Lreal_clock_gettime
        ldp x12, x13, [sp, #32]             // the clock, and the caller's timespec
        ldr x14, [sp, #48]                  // the page
        mov w15, #0xca00
        movk w15, #0x3b9a, lsl #16          // a second
        ldp x0, x1, [sp, #16]
        madd x6, x0, x15, x1                // now
        ldp x0, x1, [x13]
        madd x8, x0, x15, x1                // the true answer
        mov w11, #{MONOTONIC_CLOCKS}
        lsr w11, w11, w12
        and w11, w11, #1                    // 1 for a monotonic clock
        mov x10, #0                         // where to note the shift: so far, nowhere

        ldr x7, [x14, #{DEADLINE}]
        cmp x6, x7
        csel x5, x7, x6, hi
        ldr x0, [x14, #{START}]
        subs x5, x5, x0                     // for how long it has been wrong
        b.lo .Lunshifted
        ldr x0, [x14, #{DRIFT}]
        mul x1, x0, x5
        smulh x2, x0, x5
        extr x9, x2, x1, #32
        ldr x0, [x14, #{OFFSET}]
        add x9, x9, x0                      // the shift
        subs x6, x6, x7
        b.lo .Llive
        subs x9, x9, x6, lsr #1             // past the deadline, a lead is lost at half speed
        b.gt .Lover
    .Lunshifted:
        mov x9, #0
    .Lover:
        cbz w11, .Lsuccess
        b .Lshift

    .Llive:
        lsr x0, x29, #14                    // each stack has its counters, or threads would contend
        mov w1, #0x79b1
        movk w1, #0x9e37, lsl #16
        mul w0, w0, w1
        lsr w0, w0, #(32 - {STRIPE_BITS})
        add x6, x14, x0, lsl #{STRIPE_SHIFT}
        ldr x0, [x14, #{PHASE}]
        udiv x5, x5, x0                     // which is 0 without a strobe
        add x1, x6, #({STRIPES} + {LANDED})
        tbz x5, #0, .Lcount
        add x1, x6, #({STRIPES} + {SPARED})
    .Lcount:
        ldxr x2, [x1]
        add x2, x2, #1
        stxr w3, x2, [x1]
        cbnz w3, .Lcount
        tbnz x5, #0, .Lsuccess
        add x10, x6, x11, lsl #3
        add x10, x10, #({STRIPES} + {SHIFTS})

    .Lshift:
        add x5, x8, x9                      // the answer
        ldr w0, [x14, #{RATCHETED}]
        lsr w0, w0, w12
        tbz w0, #0, .Lanswer
        cbz x10, .Lexact
        and x5, x5, #-1024                  // or threads would contend for the latest at every read
    .Lexact:
        add x1, x14, w12, uxtw #3
        add x1, x1, #{LATEST}
    .Lratchet:
        ldaxr x0, [x1]
        cmp x0, x5
        csel x5, x0, x5, gt
        b.ge .Lanswer
        stlxr w3, x5, [x1]
        cbnz w3, .Lratchet
    .Lanswer:
        cbz x10, .Lnoted
        sub x0, x5, x8
        str x0, [x10]
    .Lnoted:
        udiv x0, x5, x15
        msub x1, x0, x15, x5
        stp x0, x1, [x13]
    .Lsuccess:
        mov w0, #0
    .Lreturn:
        ldp x29, x30, [sp], #64
        ret

        .org .Lpage + {SIZE}
        .popsection
        "#,
        REAL_CLOCK_GETTIME = const REAL_CLOCK_GETTIME,
        REAL_GETTIMEOFDAY = const REAL_GETTIMEOFDAY,
        GETTIMEOFDAY = const GETTIMEOFDAY,
        CLOCK_GETTIME = const CLOCK_GETTIME,
        SIZE = const SIZE,
        MONOTONIC = const libc::CLOCK_MONOTONIC,
        MONOTONIC_CLOCKS = const page::MONOTONIC_CLOCKS,
        CLOCK_IDS = const page::CLOCK_IDS,
        WRONG = const page::WRONG,
        RATCHETED = const page::RATCHETED,
        START = const page::START,
        DEADLINE = const page::DEADLINE,
        OFFSET = const page::OFFSET,
        DRIFT = const page::DRIFT,
        PHASE = const page::PHASE,
        LATEST = const page::LATEST,
        STRIPES = const page::STRIPES,
        STRIPE_BITS = const page::STRIPE_BITS,
        STRIPE_SHIFT = const page::STRIPE_SIZE.ilog2(),
        LANDED = const page::LANDED,
        SPARED = const page::SPARED,
        SHIFTS = const page::SHIFTS,
    );
}
