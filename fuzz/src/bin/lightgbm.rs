//! Fuzzes the reader of LightGBM's text.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::fuzz_reader(bytes, veronnx_convert::Format::LightGbm));
