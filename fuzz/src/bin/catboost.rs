//! Fuzzes the reader of CatBoost's `.cbm` and JSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::fuzz_reader(bytes, veronnx_convert::Format::CatBoost));
