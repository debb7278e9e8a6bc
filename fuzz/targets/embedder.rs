//! Fuzzes [`superslm_tests::fuzz::embedder`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_tests::fuzz::embedder(input);
});
