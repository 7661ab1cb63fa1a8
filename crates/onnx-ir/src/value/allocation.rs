//! Limits on the size of tensors.

use std::fmt::Display;

use crate::element::{ElementType, Text};
use crate::error::{Error, Result};

/// The maximum number of elements in one tensor.
pub const MAX_ELEMENTS: usize = 1 << 31;

/// Smaller allocations are assumed to succeed.
const MIN_CHECKED_BYTES: usize = 64 << 20;

/// Returns the number of elements in `shape`. Fails if it exceeds [`MAX_ELEMENTS`].
///
/// The limit ignores axes of size 0, so that no product of a tensor's dimensions overflows.
#[inline]
pub fn count_elements(shape: &[usize]) -> Result<usize> {
    let nonzero_product = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size.max(1)));
    if nonzero_product > MAX_ELEMENTS {
        return Err(Error::unsupported(format_args!(
            "a tensor of shape {shape:?} exceeds the limit of {MAX_ELEMENTS} elements"
        )));
    }
    Ok(if shape.contains(&0) { 0 } else { nonzero_product })
}

/// Checks that a tensor of `element_type` and `shape` can be allocated, and returns its [`count_elements`].
#[inline]
pub fn check_allocation(element_type: ElementType, shape: &[usize]) -> Result<usize> {
    let count = count_elements(shape)?;
    let element_size =
        if element_type == ElementType::String { size_of::<Text>() } else { element_type.bit_width().div_ceil(8) };
    check_buffer_allocation(count, element_size, format_args!("a tensor of {element_type}{shape:?}"))?;
    Ok(count)
}

/// Checks that `item_count` items of `item_size` bytes can be allocated. `description` names them in the error.
#[inline]
pub fn check_buffer_allocation(item_count: usize, item_size: usize, description: impl Display) -> Result<()> {
    let byte_count = item_count.saturating_mul(item_size);
    if byte_count < MIN_CHECKED_BYTES { Ok(()) } else { try_allocation(byte_count, &description) }
}

/// Allocates and frees `byte_count` bytes fallibly, since an ordinary allocation aborts the process if it fails.
#[cold]
fn try_allocation(byte_count: usize, description: &dyn Display) -> Result<()> {
    let make_error = |detail: &dyn Display| {
        let mebibytes = byte_count >> 20;
        Error::unsupported(format_args!("there is no memory for {description}, which requires {mebibytes} MiB{detail}"))
    };
    if let Some(available_bytes) = veronnx_system::read_available_bytes()
        && available_bytes < byte_count as u64
    {
        return Err(make_error(&format_args!(": the cgroup memory limit leaves {} MiB", available_bytes >> 20)));
    }

    let mut buffer = Vec::<u8>::new();
    let reservation = buffer.try_reserve_exact(byte_count);
    std::hint::black_box(buffer);
    reservation.map_err(|_| make_error(&""))
}
