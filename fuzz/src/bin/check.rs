//! Fuzzes the checker.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| veronnx_fuzz::fuzz_checker(bytes));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    veronnx_fuzz::mutate_model(&mut bytes[..max_size.max(size)], size, seed)
        .filter(|&size| size <= max_size)
        .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(bytes, size, max_size))
});
