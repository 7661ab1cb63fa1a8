//! Fuzzes the runtime.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::run(bytes));
