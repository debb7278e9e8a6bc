//! Fuzzes [`superslm_fuzz::schema`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::schema(input);
});
