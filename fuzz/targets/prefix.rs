//! Fuzzes [`superslm_fuzz::prefix`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::prefix(input);
});
