//! Maps a sequence on several threads, and consumes the results in order.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::thread;

use veronnx_onnx_ir::{Error, Result};

/// Calls `map` on each of `items` on `thread_count` threads, and `consume` on each result on this thread.
///
/// About two results per thread exist at a time, so memory does not grow with the number of items.
pub(super) fn map_in_order<I: Send, T: Send>(
    items: impl Iterator<Item = I> + Send,
    thread_count: usize,
    map: impl Fn(I) -> T + Sync,
    consume: impl FnMut(T) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if thread_count <= 1 {
        return consume_all(items.map(map), consume);
    }
    let (sender, receiver) = mpsc::sync_channel(2 * thread_count);
    // Each result has a channel of its own, which is queued while the lock keeps the items in order.
    let queue: Mutex<(_, Option<SyncSender<Receiver<T>>>)> = Mutex::new((items, Some(sender)));
    let take_item = || {
        let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
        let (items, open_sender) = &mut *queue;
        // Unless it is put back, dropping the sender ends the sequence, even if `next` panics.
        let sender = open_sender.take()?;
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        sender.send(result_receiver).ok()?;
        let item = items.next()?;
        *open_sender = Some(sender);
        Some((item, result_sender))
    };
    let work = || std::iter::from_fn(take_item).for_each(|(item, sender)| _ = sender.send(map(item)));
    thread::scope(|scope| {
        let receiver = receiver;
        for _ in 0..thread_count {
            thread::Builder::new().spawn_scoped(scope, work).map_err(Error::backend)?;
        }
        // A channel closes without a result after the last item, or after a panic, which the scope then propagates.
        consume_all(receiver.into_iter().map_while(|result| result.recv().ok()), consume)
    })
}

fn consume_all<T>(
    results: impl Iterator<Item = T>,
    mut consume: impl FnMut(T) -> Result<ControlFlow<()>>,
) -> Result<()> {
    for result in results {
        if consume(result)?.is_break() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_order_and_stop_on_break() {
        for thread_count in [1, 2, 7] {
            let mut results = Vec::new();
            let consume = |square| {
                results.push(square);
                Ok(if results.len() == 1000 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            };
            map_in_order(0u64.., thread_count, |number| number * number, consume).unwrap();
            assert_eq!(results, Vec::from_iter((0..1000).map(|number| number * number)));
        }
    }
}
