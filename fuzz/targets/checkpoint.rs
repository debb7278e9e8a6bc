//! Fuzzes [`superslm_fuzz::checkpoint`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::checkpoint(input);
});
