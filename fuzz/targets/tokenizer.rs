//! Fuzzes [`superslm_fuzz::tokenizer`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    superslm_fuzz::tokenizer(input);
});
