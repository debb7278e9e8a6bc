//! Fuzzes [`superslm_fuzz::adapter`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::adapter(input);
});
