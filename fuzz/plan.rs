#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| landfall::fuzz_plan(bytes));
