//! The code that a target runs in place of its vDSO's clock functions. It asks the real ones, and
//! shifts their answer as the [page](crate::arch::clock_page) says, until the page's deadline.

/// Where the address of the page goes, and then the page's token.
pub const PAGE_AND_TOKEN: usize = 0;
/// Where the instructions go that the jumps at two functions' entries have displaced.
pub const REAL_CLOCK_GETTIME: usize = 16;
pub const REAL_GETTIMEOFDAY: usize = REAL_CLOCK_GETTIME + DISPLACED_ROOM;
pub const DISPLACED_ROOM: usize = 40;
pub const TIME: usize = REAL_GETTIMEOFDAY + DISPLACED_ROOM;
pub const GETTIMEOFDAY: usize = TIME + 48;
pub const CLOCK_GETTIME: usize = GETTIMEOFDAY + 96;
pub const SIZE: usize = 656;

pub fn code() -> [u8; SIZE] {
    assembly::LANDFALL_CLOCK_STUB
}

#[expect(unsafe_code, reason = "assembly, which the agent only copies")]
mod assembly {
    use super::*;
    use crate::arch::clock_page as page;

    // SAFETY: the assembly below defines it, with just this size.
    unsafe extern "C" {
        pub safe static LANDFALL_CLOCK_STUB: [u8; SIZE];
    }

    std::arch::global_asm!(
        r#"
        .pushsection .rodata.landfall_clock_stub, "a"
        .globl LANDFALL_CLOCK_STUB
        .hidden LANDFALL_CLOCK_STUB
    LANDFALL_CLOCK_STUB:
    .Lpage:
        .org .Lpage + {REAL_CLOCK_GETTIME}
    .Lreal_clock_gettime:
        .org .Lpage + {REAL_GETTIMEOFDAY}
    .Lreal_gettimeofday:

        .org .Lpage + {TIME}
        push rdi
        sub rsp, 16
        mov edi, {COARSE}
        mov rsi, rsp
        call .Lclock_gettime
        pop rax
        pop rcx
        pop rdi
        test rdi, rdi
        jz .Ltime_done
        mov [rdi], rax
    .Ltime_done:
        ret

        .org .Lpage + {GETTIMEOFDAY}
        push rbx
        sub rsp, 16
        mov rbx, rdi
        xor eax, eax
        test rsi, rsi
        jz .Lzone_done
        xor edi, edi
        call .Lreal_gettimeofday
    .Lzone_done:
        test rbx, rbx
        jz .Lday_done
        xor edi, edi
        mov rsi, rsp
        call .Lclock_gettime
        mov rcx, [rsp]
        mov [rbx], rcx
        imul rcx, [rsp + 8], 274877907      # 2^38 / 1000
        shr rcx, 38
        mov [rbx + 8], rcx
    .Lday_done:
        add rsp, 16
        pop rbx
        ret

        .org .Lpage + {CLOCK_GETTIME}
    .Lclock_gettime:
        cmp edi, {CLOCK_IDS}
        jae .Lreal_clock_gettime
        mov rax, [rip + .Lpage]
        mov ecx, [rax + {WRONG}]
        bt ecx, edi
        jnc .Lreal_clock_gettime
        push rbx
        push r12
        push r13
        sub rsp, 16
        mov rbx, rax                        # the page
        mov r12d, edi                       # the clock
        mov r13, rsi                        # the caller's timespec
        call .Lreal_clock_gettime
        test eax, eax
        jnz .Lreturn
        mov edi, {MONOTONIC}
        mov rsi, rsp
        call .Lreal_clock_gettime
        imul rsi, [rsp], 1000000000
        add rsi, [rsp + 8]                  # now
        imul r8, [r13], 1000000000
        add r8, [r13 + 8]                   # the true answer
        mov r11d, {MONOTONIC_CLOCKS}
        bt r11d, r12d
        setc r11b
        movzx r11d, r11b                    # 1 for a monotonic clock
        mov r10, rsp                        # where to note the shift: so far, nowhere

        mov rdi, [rbx + {DEADLINE}]
        mov rcx, rsi
        cmp rcx, rdi
        cmova rcx, rdi
        sub rcx, [rbx + {START}]            # for how long it has been wrong
        jb .Lunshifted
        mov rax, [rbx + {DRIFT}]
        imul rcx
        shrd rax, rdx, 32
        add rax, [rbx + {OFFSET}]
        mov r9, rax                         # the shift
        sub rsi, rdi
        jb .Llive
        shr rsi, 1                          # past the deadline, a lead is lost at half speed
        sub r9, rsi
        jg .Lover
    .Lunshifted:
        xor r9d, r9d
    .Lover:
        test r11d, r11d
        jz .Lsuccess
        jmp .Lshift

    .Llive:
        mov rsi, rsp                        # each stack has its counters, or threads would contend
        shr rsi, 14
        imul esi, esi, -1640531535
        shr esi, 32 - {STRIPE_BITS}
        imul esi, esi, {STRIPE_SIZE}
        lea rsi, [rbx + rsi + {STRIPES}]
        mov rdi, [rbx + {PHASE}]
        test rdi, rdi
        jz .Lhit
        mov rax, rcx
        xor edx, edx
        div rdi
        test al, 1
        jz .Lhit
        lock inc qword ptr [rsi + {SPARED}]
        jmp .Lsuccess
    .Lhit:
        lock inc qword ptr [rsi + {LANDED}]
        lea r10, [rsi + r11 * 8 + {SHIFTS}]

    .Lshift:
        lea rcx, [r8 + r9]                  # the answer
        mov eax, [rbx + {RATCHETED}]
        bt eax, r12d
        jnc .Lanswer
        cmp r10, rsp
        je .Lexact
        and rcx, -1024                      # or threads would contend for the latest at every read
    .Lexact:
        mov rax, [rbx + r12 * 8 + {LATEST}]
    .Lratchet:
        cmp rax, rcx
        cmovg rcx, rax
        jge .Lanswer
        lock cmpxchg [rbx + r12 * 8 + {LATEST}], rcx
        jne .Lratchet
    .Lanswer:
        mov rax, rcx
        sub rax, r8
        mov [r10], rax
        mov rdx, rcx
        shr rdx, 9
        movabs rax, 0x44b82fa09b5a53        # 2^84 / 10^9
        mul rdx
        shr rdx, 11
        mov [r13], rdx
        imul rdx, rdx, 1000000000
        sub rcx, rdx
        mov [r13 + 8], rcx
    .Lsuccess:
        xor eax, eax
    .Lreturn:
        add rsp, 16
        pop r13
        pop r12
        pop rbx
        ret

        .org .Lpage + {SIZE}
        .popsection
        "#,
        REAL_CLOCK_GETTIME = const REAL_CLOCK_GETTIME,
        REAL_GETTIMEOFDAY = const REAL_GETTIMEOFDAY,
        TIME = const TIME,
        GETTIMEOFDAY = const GETTIMEOFDAY,
        CLOCK_GETTIME = const CLOCK_GETTIME,
        SIZE = const SIZE,
        COARSE = const libc::CLOCK_REALTIME_COARSE,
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
        STRIPE_SIZE = const page::STRIPE_SIZE,
        LANDED = const page::LANDED,
        SPARED = const page::SPARED,
        SHIFTS = const page::SHIFTS,
    );
}
