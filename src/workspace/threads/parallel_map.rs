//! Mapping a slice on two threads. That speeds up a start, which reads every plan twice.

/// With fewer items than this, starting a thread costs more than it saves.
const MANY: usize = 200;

/// `work`'s result for each item, in their order.
pub(in crate::workspace) fn map<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let each = |items: &[T]| items.iter().map(&work).collect::<Vec<_>>();
    let (first, second) = items.split_at(items.len() / 2);
    std::thread::scope(|scope| {
        let spawn = || std::thread::Builder::new().spawn_scoped(scope, || each(second)).ok();
        let other = (items.len() >= MANY).then(spawn).flatten();
        let mut done = each(first);
        done.extend(other.and_then(|it| it.join().ok()).unwrap_or_else(|| each(second)));
        done
    })
}
