//! Fuzzes the loader.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::load(bytes));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    veronnx_fuzz::mutate(&mut bytes[..most.max(size)], size, seed)
        .filter(|&size| size <= most)
        .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(bytes, size, most))
});
