//! Fuzzes the reader of XGBoost's JSON and UBJSON.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::fuzz_reader(bytes, veronnx_convert::Format::XgBoost));
