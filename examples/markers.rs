//! jtrace's markers in Rust, with no dependency. Copy the module into your program.
//!
//!     rustc -O markers.rs && sudo jtrace run -- ./markers

mod jtrace {
    use std::arch::asm;
    use std::cell::Cell;
    use std::marker::PhantomData;

    /// Rust's x86-64 assembler names a register without the `%` that an SDT note needs.
    #[cfg(target_arch = "x86_64")]
    macro_rules! operand { ($number:literal) => { concat!("8@%{", $number, "} ") }; }
    #[cfg(target_arch = "aarch64")]
    macro_rules! operand { ($number:literal) => { concat!("8@{", $number, "} ") }; }

    /// A no-op, and the SDT note that tells a tracer where it is.
    macro_rules! probe {
        ($name:literal, $($number:literal: $value:expr),+) => {
            unsafe {
                asm!(
                    "770: nop",
                    ".pushsection .note.stapsdt, \"\", %note",
                    ".balign 4",
                    ".4byte 8, 772f - 771f, 3",
                    ".asciz \"stapsdt\"",
                    "771: .8byte 770b, 0, 0",
                    concat!(".asciz \"jtrace\", \"", $name, "\", \"", $(operand!($number)),+, "\""),
                    "772: .balign 4",
                    ".popsection",
                    $(in(reg) $value as u64),+,
                    options(nostack, preserves_flags),
                )
            }
        };
    }

    /// The name ends in a NUL. Use `phase!`.
    pub fn begin_phase(name: &str) {
        probe!("phase", 0: name.as_ptr());
    }

    /// Ends when it is dropped. It stays on its thread, so do not hold it across an `await`.
    pub struct Zone {
        token: u64,
        bytes: u64,
        not_send: PhantomData<*const ()>,
    }

    /// Both texts end in a NUL. Use `zone!`.
    pub fn begin_zone(name: &str, site: &str, bytes: usize) -> Zone {
        // Odd tokens may end in any order.
        thread_local!(static NEXT_TOKEN: Cell<u64> = Cell::new(1));
        let token = NEXT_TOKEN.with(|next| next.replace(next.get() + 2));
        probe!("zone_begin", 0: name.as_ptr(), 1: site.as_ptr(), 2: token);
        Zone { token, bytes: bytes as u64, not_send: PhantomData }
    }

    impl Drop for Zone {
        fn drop(&mut self) {
            probe!("zone_end", 0: self.token, 1: self.bytes);
        }
    }

    #[macro_export]
    macro_rules! phase {
        ($name:literal) => { $crate::jtrace::begin_phase(concat!($name, "\0")) };
    }

    #[macro_export]
    macro_rules! zone {
        ($name:literal) => { zone!($name, 0) };
        ($name:literal, $bytes:expr) => {
            $crate::jtrace::begin_zone(concat!($name, "\0"), concat!(file!(), ":", line!(), "\0"), $bytes)
        };
    }
}

fn main() {
    phase!("generate");
    let filling = zone!("fill");
    let numbers: Vec<u64> = (0..500_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    drop(filling);

    phase!("sort");
    for _ in 0..8 {
        let _pass = zone!("pass");
        let mut copy = numbers.clone();
        let _sort = zone!("sort", 8 * copy.len());
        copy.sort();
        assert!(copy[0] <= copy[1]);
    }
}
