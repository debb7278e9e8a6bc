//! Fuzzes [`superslm_fuzz::model`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::model(input);
});
