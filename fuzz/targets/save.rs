//! Fuzzes [`superslm_fuzz::save`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::save(input);
});
