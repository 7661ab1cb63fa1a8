//! A pool of large output buffers. Page faults on newly allocated memory cost more than most kernels.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Mutex;

use veronnx_onnx_ir::{Element, ElementType, Tensor};

/// The minimum length of a pooled buffer. The allocator reuses smaller blocks efficiently.
const MIN_POOLED_FLOATS: usize = 40 << 10;

/// The limits on the memory that the pool retains between runs.
const MAX_POOLED_BLOCKS: usize = 16;
const MAX_POOLED_FLOATS: usize = 32 << 20;

/// The free list, most recently freed first.
/// No caller blocks on the lock, because its holder may not exist after a fork.
#[derive(Default)]
pub(crate) struct BufferPool(Mutex<VecDeque<Vec<f32>>>);

impl BufferPool {
    /// Returns a buffer of `len` elements with unspecified values.
    pub fn take<T: Element>(&self, len: usize) -> Vec<T> {
        self.take_pooled(len).unwrap_or_else(|| vec![T::default(); len])
    }

    /// Returns a pooled buffer of `len` elements, or `None` if no block fits. Only `f32` buffers are pooled.
    pub fn take_pooled<T: Element>(&self, len: usize) -> Option<Vec<T>> {
        let mut buffer = Vec::new();
        let floats = (&mut buffer as &mut dyn Any).downcast_mut::<Vec<f32>>().filter(|_| len >= MIN_POOLED_FLOATS)?;
        let mut free_list = self.0.try_lock().ok()?;
        let block_index = free_list.iter().position(|block| (len..2 * len).contains(&block.capacity()))?;
        *floats = free_list.remove(block_index)?;
        floats.resize(len, 0.0);
        Some(buffer)
    }

    /// Adds the buffer of `tensor` to the pool if it is large and not shared.
    pub fn recycle(&self, tensor: Tensor) {
        if tensor.element_type() == ElementType::F32 && tensor.len() >= MIN_POOLED_FLOATS {
            self.recycle_vec(tensor.into_buffer::<f32>().unwrap_or_default());
        }
    }

    /// Adds `buffer` to the pool if its length is within the limits.
    pub fn recycle_vec<T: Element>(&self, mut buffer: Vec<T>) {
        if (MIN_POOLED_FLOATS..=MAX_POOLED_FLOATS).contains(&buffer.len())
            && let Some(block) = (&mut buffer as &mut dyn Any).downcast_mut().map(std::mem::take)
            && let Ok(mut free_list) = self.0.try_lock()
        {
            free_list.push_front(block);
            while free_list.len() > MAX_POOLED_BLOCKS
                || free_list.iter().map(Vec::capacity).sum::<usize>() > MAX_POOLED_FLOATS
            {
                free_list.pop_back();
            }
        }
    }
}
